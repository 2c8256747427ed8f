#include "launcher/template.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "core/embed.h"
#include "filter_stamp.h"
#include "launcher/root.h"
#include "launcher/util.h"

EMBED(filter_program, "launcher/filter.bpf");

enum {
    TEMPLATE_SCRATCH_BYTES = 256 << 20,
};

/*
 * The module takes over as the hook for an uncaught exception. By then this code has ended, so no
 * frame of ours lies beneath a program's.
 */
static const char bootstrap[] = "import sys, _imp, _frozen_importlib as lib\n"
                                "spec = lib.ModuleSpec('_cinderbox', None, origin=sys.argv[1])\n"
                                "sys.excepthook = _imp.create_dynamic(spec).serve\n"
                                "raise Exception\n";

/* Python sets up its standard streams once, so they must be pipes here as they are in a guest. */
static void arrange_descriptors(const Realm *realm, int socket, int diagnostics)
{
    int self = must("open /proc/self", openat(realm->host_proc_fd, "self", O_PATH));
    int input[2];

    must("make a pipe", pipe(input));
    const int wanted[] = { input[0], diagnostics, diagnostics, socket, self };
    int moved[COUNT(wanted)];

    for (size_t fd = 0; fd < COUNT(wanted); fd++)
        moved[fd] = must("move a descriptor", fcntl(wanted[fd], F_DUPFD, (int)COUNT(wanted)));
    for (size_t fd = 0; fd < COUNT(wanted); fd++)
        must("move a descriptor", dup2(moved[fd], fd));
    must("close descriptors", close_range(COUNT(wanted), ~0U, 0));
}

/* The kernel takes a limit of one byte to mean no core dump, even to a pipe. */
static int forbid_core_dumps(void)
{
    return setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 }) == 0
               ? 0
               : setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
}

static int filter_load(void)
{
    struct sock_fprog program = { EMBEDDED_SIZE(filter_program) / sizeof(struct sock_filter),
                                  (void *)filter_program };

    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
}

void template_exec(const Realm *realm, const Packet *request)
{
    const char *argv[] = { realm->python,
                           "-c",
                           bootstrap,
                           GUEST_MODULE_PATH,
                           request->message.template.warm ? "warm" : "cold",
                           request->text,
                           NULL };
    sigset_t none;

    arrange_descriptors(realm, request->fds[0], request->fds[1]);
    root_mount_scratch(TEMPLATE_SCRATCH_BYTES);
    /* When the host runs out of memory, guests go first. */
    must("open /proc/self", prctl(PR_SET_DUMPABLE, 1));
    must("raise the OOM score", file_printf(PROC_SELF_FD, "oom_score_adj", "1000"));
    must("forbid core dumps", forbid_core_dumps());
    /* Else every fork would resolve the same symbols again. The template takes it back out. */
    if (request->message.template.warm)
        setenv("LD_BIND_NOW", "1", 1);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    must("forbid new privileges", prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    must("load the seccomp filter", filter_load());
    execv(realm->python, (char **)argv);
    die("cannot start %s: %s\n", realm->python, strerror(errno));
}
