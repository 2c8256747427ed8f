/* The functions of libc that take a path, and need no more than to be given another. */
#include <errno.h>
#include <stddef.h>
#include <sys/syscall.h>

#include "launcher/aliases/aliases.h"

/* Wide enough for each of them. Arguments that one lacks are passed on unread. */
#define PARAMETERS \
    const char *a, const char *b, const char *c, const char *d, const char *e, const char *f
#define ARGUMENTS        \
    (const char *[])     \
    {                    \
        a, b, c, d, e, f \
    }

enum {
    /* Which arguments are paths. */
    FIRST = 1 << 0,
    SECOND = 1 << 1,
    THIRD = 1 << 2,
    FOURTH = 1 << 3,
    /* The call may wait for launcher/referee.h. A signal interrupts that, as no program expects. */
    REFEREED = 1 << 4,
};

static long forward(long (*next)(PARAMETERS), unsigned how, const char **args)
{
    /* Only as much of the stack as is needed: this may be a signal handler's. */
    char real[__builtin_popcount(how & ~REFEREED) * PATH_MAX + 1], *room = real;
    long result;

    for (int i = 0; i < 4; i++) {
        if (how & 1 << i) {
            args[i] = alias_resolve(args[i], room);
            room += PATH_MAX;
        }
    }
    do
        result = next(args[0], args[1], args[2], args[3], args[4], args[5]);
    while (how & REFEREED && (int)result == -1 && errno == EINTR);
    return result;
}

#define WRAP(name, how)                                            \
    EXPORTED long wrap_##name(PARAMETERS) __asm__(#name);          \
    long wrap_##name(PARAMETERS)                                   \
    {                                                              \
        static void *found;                                        \
        return forward(alias_next(&found, #name), how, ARGUMENTS); \
    }
#define WRAP_64(name, how) WRAP(name, how) WRAP(name##64, how)

WRAP(access, FIRST)
WRAP(chdir, FIRST)
WRAP(eaccess, FIRST)
WRAP(euidaccess, FIRST)
WRAP(faccessat, SECOND)
WRAP(link, FIRST | SECOND)
WRAP(linkat, SECOND | FOURTH)
WRAP(mkdir, FIRST)
WRAP(mkdirat, SECOND)
WRAP(mkfifo, FIRST)
WRAP(mkfifoat, SECOND)
WRAP(mknod, FIRST)
WRAP(mknodat, SECOND)
WRAP(opendir, FIRST)
WRAP(pathconf, FIRST)
WRAP(posix_spawn_file_actions_addchdir_np, SECOND)
WRAP(posix_spawn_file_actions_addopen, THIRD)
WRAP(readlink, FIRST)
WRAP(readlinkat, SECOND)
WRAP(remove, FIRST)
WRAP(rename, FIRST | SECOND)
WRAP(renameat, SECOND | FOURTH)
WRAP(renameat2, SECOND | FOURTH)
WRAP(rmdir, FIRST)
WRAP(statx, SECOND)
WRAP(symlink, FIRST | SECOND)
WRAP(symlinkat, FIRST | THIRD)
WRAP(unlink, FIRST)
WRAP(unlinkat, SECOND)
WRAP(canonicalize_file_name, FIRST)
WRAP_64(creat, FIRST)
WRAP_64(fopen, FIRST)
WRAP_64(freopen, FIRST)
WRAP_64(fstatat, SECOND)
WRAP_64(lstat, FIRST)
WRAP_64(open, FIRST)
WRAP_64(openat, SECOND)
WRAP_64(scandir, FIRST)
WRAP_64(stat, FIRST)
WRAP_64(statfs, FIRST)
WRAP_64(statvfs, FIRST)
WRAP_64(truncate, FIRST)

/* What programs call that were built with _FORTIFY_SOURCE, or for an old glibc, as wheels are. */
WRAP(__open_2, FIRST)
WRAP(__open64_2, FIRST)
WRAP(__openat_2, SECOND)
WRAP(__openat64_2, SECOND)
WRAP(__readlink_chk, FIRST)
WRAP(__readlinkat_chk, SECOND)
WRAP(__realpath_chk, FIRST)
WRAP(__xmknod, SECOND)
WRAP(__xmknodat, THIRD)
WRAP_64(__fxstatat, THIRD)
WRAP_64(__lxstat, SECOND)
WRAP_64(__xstat, SECOND)

WRAP(chmod, FIRST | REFEREED)
WRAP(chown, FIRST | REFEREED)
WRAP(fchmod, REFEREED)
WRAP(fchmodat, SECOND | REFEREED)
WRAP(fchown, REFEREED)
WRAP(fchownat, SECOND | REFEREED)
WRAP(futimens, REFEREED)
WRAP(lchmod, FIRST | REFEREED)
WRAP(lchown, FIRST | REFEREED)
WRAP(lutimes, FIRST | REFEREED)
WRAP(raise, REFEREED)
WRAP(sigqueue, REFEREED)
WRAP(utime, FIRST | REFEREED)
WRAP(utimensat, SECOND | REFEREED)
WRAP(utimes, FIRST | REFEREED)

/* Before glibc 2.36, dlsym() would find an old realpath() that cannot allocate its result. */
EXPORTED char *realpath(const char *path, char *resolved);
char *checked_realpath(const char *path, char *resolved, size_t size) __asm__("__realpath_chk");

char *realpath(const char *path, char *resolved)
{
    return checked_realpath(path, resolved, PATH_MAX);
}

/* Node and Rust's libraries make these calls by number. */
EXPORTED long syscall(long number, PARAMETERS);

long syscall(long number, PARAMETERS)
{
    char first[number == SYS_statx || number == SYS_renameat2 ? PATH_MAX : 1];
    char second[number == SYS_renameat2 ? PATH_MAX : 1];

    return NEXT(syscall)(number, a, sizeof first > 1 ? alias_resolve(b, first) : b, c,
                         sizeof second > 1 ? alias_resolve(d, second) : d, e, f);
}

/*
 * dlopen() searches by the rules of the library that it returns to, so ours must jump there and not
 * call. That is why the buffer is not on the stack, and why meson.build has this file optimised.
 */
EXPORTED void *dlopen(const char *path, int flags);

void *dlopen(const char *path, int flags)
{
    static __thread char real[PATH_MAX];

    return NEXT(dlopen)(alias_resolve(path, real), flags);
}
