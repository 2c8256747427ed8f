#include "guest/confine.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "core/beneath.h"
#include "core/must.h"
#include "guest/channel.h"

static int join(int namespace_fd, int kind)
{
    return dup2(namespace_fd, SETNS_FD) < 0 ? -1 : setns(SETNS_FD, kind);
}

int confine_next_fork(const Packet *request)
{
    int result = join(request->fds[GUEST_PID_NS], CLONE_NEWPID), why = errno;

    close(SETNS_FD);
    errno = why;
    return result;
}

static int limit(int resource, rlim_t most)
{
    struct rlimit inherited;

    if (getrlimit(resource, &inherited) == 0 && inherited.rlim_max < most)
        most = inherited.rlim_max;
    return setrlimit(resource, &(struct rlimit){ most, most });
}

static int capabilities_drop(void)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { { 0 } };
    unsigned long capability = 0;

    while (prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0)
        capability++;
    /* EINVAL is the end of the capabilities that this kernel knows. */
    return errno == EINVAL && capability > 0 ? syscall(SYS_capset, &header, none) : -1;
}

/* The seccomp filter and no_new_privs are inherited from the template. */
void confine(const Packet *request)
{
    const CellTerms *terms = &request->message.cell;
    const int *fds = request->fds;

    for (int fd = STDERR_FILENO; fd >= STDIN_FILENO; fd--)
        must("connect the standard streams", dup2(fds[GUEST_STDIN + fd], fd));
    must("start a session", setsid());
    must("join the cell's mounts", join(fds[GUEST_MOUNT_NS], CLONE_NEWNS));
    must("join the cell's network", join(fds[GUEST_NET_NS], CLONE_NEWNET));
    must("enter the work directory", chdir(WORK_DIR));
    if (terms->has_cgroup)
        must("join the cell's cgroup", write(fds[GUEST_CGROUP], "0", 1));
    /* Last of the namespaces, because it ends the right to join others. */
    must("join the cell's user namespace", join(fds[GUEST_USER_NS], CLONE_NEWUSER));
    must("take the guest's group", setresgid(GUEST_ID, GUEST_ID, GUEST_ID));
    must("take the guest's user", setresuid(GUEST_ID, GUEST_ID, GUEST_ID));
    must("drop capabilities", capabilities_drop());
    must("forbid tracing and core dumps", prctl(PR_SET_DUMPABLE, 0, 0, 0, 0));
    must("limit processes", limit(RLIMIT_NPROC, terms->processes));
    must("limit file sizes", limit(RLIMIT_FSIZE, terms->max_file_bytes));
    must("limit descriptors", limit(RLIMIT_NOFILE, SETNS_FD));
    channel_open(fds[GUEST_CHANNEL]);
}
