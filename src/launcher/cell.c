#include "launcher/cell.h"

#include <fcntl.h>
#include <linux/securebits.h>
#include <net/if.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "core/beneath.h"
#include "launcher/init.h"
#include "launcher/util.h"

static int open_own(const Realm *realm, const char *path)
{
    return must("open /proc/self", openat(realm->host_proc_fd, path, O_RDONLY | O_CLOEXEC));
}

static void create_network(void)
{
    must("create a network namespace", unshare(CLONE_NEWNET));
    auto_fd int fd = must("make a socket", socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };

    must("bring up loopback", ioctl(fd, SIOCSIFFLAGS, &loopback));
}

/*
 * Guests get a user namespace of their own, which owns nothing: even with every capability in it
 * they could not touch the cell. It gives them their own count for the process limit. A child makes
 * it, so that the init stays outside.
 */
static int create_guest_namespace(const Realm *realm, uid_t user)
{
    int fd = open_own(realm, "."), status;
    pid_t pid = must("fork", fork_into(CLONE_FILES));

    if (pid == 0) {
        must("take the guest's group", setresgid(user, user, user));
        must("take the guest's user", setresuid(user, user, user));
        must("create a user namespace", unshare(CLONE_NEWUSER));
        must("open /proc/self", prctl(PR_SET_DUMPABLE, 1));
        must("map the guest's user",
             file_printf(realm->host_proc_fd, "self/uid_map", "%d %u 1", GUEST_ID, user));
        must("map the guest's group",
             file_printf(realm->host_proc_fd, "self/gid_map", "%d %u 1", GUEST_ID, user));
        auto_fd int created = open_own(realm, "self/ns/user");
        must("keep the user namespace", dup3(created, fd, O_CLOEXEC));
        fd_close(&created);
        _exit(0);
    }
    if (waitpid(pid, &status, 0) < 0 || status != 0)
        _exit(125);
    return fd;
}

/* What the init creates belongs to the guest, and the init may still read what the guest locks. */
static void act_on_files_as(uid_t user)
{
    must("keep capabilities", prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP));
    setfsgid(user);
    setfsuid(user);
}

static void read_traces(const Cell *cell, Traces *traces)
{
    struct statfs scratch = { 0 };
    char sockets[64] = "";

    *traces = (Traces){ 0 };
    fstatfs(cell->scratch_fds[0], &scratch);
    traces->free_inodes = scratch.f_ffree;
    must("count sockets", pread(cell->sockets_fd, sockets, sizeof sockets - 1, 0));
    traces->sockets = labelled_number(sockets, "sockets: used");
    must("count packets", pread(cell->traffic_fd, traces->traffic, sizeof traces->traffic, 0));
}

bool cell_is_empty(const Cell *cell)
{
    struct statfs scratch;

    unlinkat(cell->scratch_fds[0], MAIN_FILE, 0);
    return fstatfs(cell->scratch_fds[0], &scratch) == 0 &&
           scratch.f_ffree == cell->fresh.free_inodes;
}

bool cell_restore(const Cell *cell)
{
    Traces now;

    read_traces(cell, &now);
    if (memcmp(&now, &cell->fresh, sizeof now) != 0)
        return false;
    for (size_t i = 0; i < N_SCRATCH_DIRS; i++) {
        if (fchmod(cell->scratch_fds[i], scratch_dirs[i].mode) < 0 ||
            futimens(cell->scratch_fds[i], NULL) < 0)
            return false;
    }
    return true;
}

static void open_views(Cell *cell, const Realm *realm)
{
    for (size_t i = 0; i < N_SCRATCH_DIRS; i++)
        cell->scratch_fds[i] = must("open the scratch space",
                                    open(scratch_dirs[i].path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    cell->has_own_proc = realm->has_proc;
    cell->proc_fd = realm->has_proc ? must("open /proc", open("/proc", O_PATH | O_CLOEXEC))
                                    : open_own(realm, ".");
    cell->sockets_fd = open_own(realm, "self/net/sockstat");
    cell->traffic_fd = open_own(realm, "self/net/dev");
    read_traces(cell, &cell->fresh);
}

void cell_main(const Realm *realm, unsigned place, int control_fd, int files_fd)
{
    const int kept[] = { control_fd, files_fd, realm->host_proc_fd, realm->cgroup.fd };
    const Plan *plan = &realm->plan;
    uid_t user = realm->has_own_ids ? place : 0;
    Cell cell = { *plan };
    Packet ready = { { MESSAGE_READY } };
    int *ways = ready.fds;

    prctl(PR_SET_NAME, "cinderbox-init");
    must("close descriptors", close_all_but(kept, COUNT(kept)));
    memset(ready.fds, -1, sizeof ready.fds);
    cell.cgroup =
        cgroup_create_cell(&realm->cgroup, place, plan->memory_bytes, &ways[GUEST_CGROUP]);
    create_network();
    ways[GUEST_USER_NS] = create_guest_namespace(realm, user);
    ways[GUEST_PID_NS] = open_own(realm, "self/ns/pid");
    ways[GUEST_MOUNT_NS] = open_own(realm, "self/ns/mnt");
    ways[GUEST_NET_NS] = open_own(realm, "self/ns/net");
    act_on_files_as(user);
    root_mount_scratch(plan->disk_bytes);
    if (realm->has_proc)
        root_mount_proc();
    open_views(&cell, realm);
    close(realm->host_proc_fd);
    close(realm->cgroup.fd);

    /* Twice the disk, so that filling it fails as a full disk and not as too large a file. */
    ready.message.cell = (CellTerms){ plan->processes, 2 * plan->disk_bytes, cell.cgroup.fd >= 0 };
    ready.fd_count = ready.message.cell.has_cgroup ? GUEST_CGROUP + 1 : GUEST_CGROUP;
    if (message_send(control_fd, &ready.message, NULL, ways + GUEST_PID_NS,
                     ready.fd_count - GUEST_PID_NS) < 0)
        _exit(0);
    packet_close_fds(&ready);
    init_serve(&cell, control_fd, files_fd);
}
