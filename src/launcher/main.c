/*
 * Usage: launcher PYTHON [KIND PATH VALUE]...
 *
 * The supervisor starts this program from memory, with a socket as SOCKET_FD and the environment
 * that programs are to have. This first process stays outside the realm, with the caller's rights:
 * it does for the realm what only those rights allow, and cleans up after it, even when the
 * supervisor has been killed.
 */
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "launcher/realm.h"
#include "launcher/root.h"
#include "launcher/util.h"

/* Host ids from here up are left alone by login, container and directory tools. */
static const uint32_t SPARE_IDS_START = 0x70000000, SPARE_IDS_END = 0x7ff00000;

/* The first of REALM_MAX_CHILDREN host ids that root may hand out, or 0 if there are none. */
static uint32_t choose_ids(void)
{
    char map[1024], *next = map;
    uint32_t chosen = 0, random;

    if (geteuid() != 0)
        return 0;
    must("read the user id map", file_read(AT_FDCWD, "/proc/self/uid_map", map, sizeof map));
    must("read random bytes", getrandom(&random, sizeof random, 0));
    while (next[0] && next[1]) {
        uint64_t first = strtoull(next, &next, 10);
        uint64_t outside = strtoull(next, &next, 10);
        uint64_t end = first + strtoull(next, &next, 10);
        uint32_t ranges = (SPARE_IDS_END - SPARE_IDS_START) / REALM_MAX_CHILDREN;

        if (first <= SPARE_IDS_START && end >= SPARE_IDS_END)
            return SPARE_IDS_START + random % ranges * REALM_MAX_CHILDREN;
        /* A container with few ids: stay below "nobody", which is usually its last. */
        if (end - first > 2 * REALM_MAX_CHILDREN)
            chosen = end - 2 * REALM_MAX_CHILDREN;
        else if (first == 0 && outside == 0)
            die("cannot run as root: no other user id is mapped, and programs never run as root\n");
    }
    return chosen;
}

static void map_ids(int process_fd, uint32_t first_id)
{
    unsigned count = first_id ? REALM_MAX_CHILDREN : 1;

    must("deny setgroups", file_printf(process_fd, "setgroups", "deny"));
    must("map user ids",
         file_printf(process_fd, "uid_map", "0 %u %u", first_id ?: geteuid(), count));
    must("map group ids",
         file_printf(process_fd, "gid_map", "0 %u %u", first_id ?: getegid(), count));
}

__attribute__((noreturn)) static void enter_realm(Realm *realm, char **layout, int outside_fd)
{
    /* The hang-up says that our ids are mapped and that every source is waiting in the socket. */
    must("wait for the launcher", poll(&(struct pollfd){ outside_fd }, 1, -1));
    must("take the realm's group", setresgid(0, 0, 0));
    must("take the realm's user", setresuid(0, 0, 0));
    must("name the host", sethostname("cinderbox", strlen("cinderbox")));
    realm->host_proc_fd = must("open /proc", open("/proc", O_PATH | O_CLOEXEC));
    realm->has_proc = root_enter(layout, outside_fd, realm->host_proc_fd);
    close(outside_fd);
    must("forbid tracing", prctl(PR_SET_DUMPABLE, 0));
    realm_serve(realm);
}

static pid_t start_realm(Realm *realm, char **layout, uint32_t first_id)
{
    int namespaces =
        CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
    int pair[2];
    char path[32];

    must("make a socket", socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair));
    pid_t pid = must("create namespaces", fork_into(namespaces));
    close(pair[pid == 0 ? 0 : 1]);
    if (pid == 0)
        enter_realm(realm, layout, pair[1]);

    snprintf(path, sizeof path, "/proc/%d", pid);
    auto_fd int process_fd = must("open /proc", open(path, O_PATH | O_CLOEXEC));
    auto_fd int root_fd = must("open the realm", openat(process_fd, "root", O_PATH | O_CLOEXEC));
    map_ids(process_fd, first_id);
    root_send_sources(layout, root_fd, pair[0]);
    close(pair[0]);
    return pid;
}

int main(int argc, char **argv)
{
    Packet packet;
    int status;

    if (argc < 2 || packet_receive(SOCKET_FD, &packet, 0) < 0)
        return 125;
    uint32_t first_id = choose_ids();
    Realm realm = { packet.message.plan, argv[1], { .fd = -1 }, .has_own_ids = first_id != 0 };

    prctl(PR_SET_NAME, "cinderbox-launch");
    umask(022);
    must("close descriptors", close_range(SOCKET_FD + 1, ~0U, 0));
    must("leave the working directory", chdir("/"));
    if (first_id)
        must("drop supplementary groups", setgroups(0, NULL));
    if (realm.plan.use_cgroup)
        cgroup_create(&realm.cgroup, first_id);
    if (realm.plan.need_cgroup && realm.cgroup.fd < 0)
        die("cannot create a memory cgroup, which --cgroup required demands\n");

    pid_t pid = start_realm(&realm, argv + 2, first_id);
    close(SOCKET_FD);
    must("wait for the realm", TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)));
    cgroup_remove(&realm.cgroup);
    return status != 0;
}
