/*
 * A library that the dynamic loader puts into every program in a sandbox. It is no part of the
 * confinement: it only keeps libc from misleading a program about where it is.
 *
 * The kernel reports the host's memory, and DuckDB, the JVM, Node and others size themselves by
 * that and are then killed at the sandbox's limit. Here they are told the limit, which the template
 * has put in RLIMIT_RSS, a resource limit that every process inherits and the kernel ignores.
 *
 * Where there is no /proc, it also stands in for the few files that common libraries insist on.
 */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* glibc's second names for these. dlsym() would allocate, and allocators call them as they start.
 */
long libc_sysconf(int name) __asm__("__sysconf");
int libc_open(const char *path, int flags, ...) __asm__("__open64");

/* The nearest thing to this process's present size that can be had without /proc. */
static unsigned long peak_bytes(void)
{
    struct rusage usage;

    return getrusage(RUSAGE_SELF, &usage) == 0 ? usage.ru_maxrss * 1024UL : 0;
}

int sysinfo(struct sysinfo *info)
{
    struct rlimit limit;

    if (syscall(SYS_sysinfo, info) < 0)
        return -1;
    if (getrlimit(RLIMIT_RSS, &limit) == 0 && limit.rlim_cur / info->mem_unit < info->totalram) {
        unsigned long used = peak_bytes() / info->mem_unit;

        info->totalram = limit.rlim_cur / info->mem_unit;
        info->freeram = used < info->totalram ? info->totalram - used : 0;
        info->sharedram = info->bufferram = info->totalswap = info->freeswap = 0;
    }
    return 0;
}

long sysconf(int name)
{
    struct sysinfo info;

    if ((name != _SC_PHYS_PAGES && name != _SC_AVPHYS_PAGES) || sysinfo(&info) < 0)
        return libc_sysconf(name);
    return (long)((name == _SC_PHYS_PAGES ? info.totalram : info.freeram) * info.mem_unit /
                  getpagesize());
}

/* Set in a branch: see guest/discard.h. False with errno set on failure. */
bool (*cinderbox_before_discard)(void *start, size_t size);
/* Whether a snapshot has to look for memory with that advice, which is slow. */
bool cinderbox_wipes_on_fork;

int madvise(void *start, size_t size, int advice)
{
    if (advice == MADV_WIPEONFORK)
        cinderbox_wipes_on_fork = true;
    if (cinderbox_before_discard && (advice == MADV_DONTNEED || advice == MADV_FREE) &&
        !cinderbox_before_discard(start, size))
        return -1;
    return (int)syscall(SYS_madvise, start, size, advice);
}

/* A nameless file rather than a pipe, because some readers seek. */
__attribute__((format(printf, 2, 3))) static int open_text(int flags, const char *format, ...)
{
    int how = O_TMPFILE | O_RDWR | (flags & O_CLOEXEC), fd = libc_open("/tmp", how, 0400);
    const char *directory = getenv("TMPDIR");
    va_list args;

    if (fd < 0 && (!directory || (fd = libc_open(directory, how, 0400)) < 0))
        return -1;
    va_start(args, format);
    vdprintf(fd, format, args);
    va_end(args);
    lseek(fd, 0, SEEK_SET);
    return fd;
}

static int open_meminfo(int flags)
{
    struct sysinfo info;

    if (sysinfo(&info) < 0)
        return -1;
    unsigned long free_kib = info.freeram * info.mem_unit / 1024;

    return open_text(flags,
                     "MemTotal: %lu kB\nMemFree: %lu kB\nMemAvailable: %lu kB\nBuffers: 0 kB\n"
                     "Cached: 0 kB\nSwapCached: 0 kB\nActive: 0 kB\nInactive: 0 kB\n"
                     "SwapTotal: 0 kB\nSwapFree: 0 kB\nShmem: 0 kB\nSlab: 0 kB\n"
                     "SReclaimable: 0 kB\n",
                     info.totalram * info.mem_unit / 1024, free_kib, free_kib);
}

/* What a cgroup's file says when it sets no limit. joblib parses those for the CPU. */
static const char *without_limit(const char *name)
{
    if (strcmp(name, "cpu.max") == 0)
        return "max 100000";
    if (strcmp(name, "cpu.cfs_period_us") == 0)
        return "100000";
    return strcmp(name, "cpu.cfs_quota_us") == 0 ? "-1" : "";
}

/* For a path that the kernel has just refused to open. Leaves errno alone if it has no answer. */
static int open_without_proc(const char *path, int flags)
{
    static const char *const streams[] = { "/dev/stdin", "/dev/stdout", "/dev/stderr" };
    char own[32];

    for (int fd = 0; fd < 3; fd++) {
        if (strcmp(path, streams[fd]) == 0)
            return fcntl(fd, flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
    }
    /* Under Landlock these seem to exist, and DuckDB does not start if it then cannot read them. */
    if (errno == EACCES && !(flags & (O_ACCMODE | O_DIRECTORY)) &&
        (strcmp(path, "/proc/self/cgroup") == 0 ||
         strncmp(path, "/sys/fs/cgroup/", strlen("/sys/fs/cgroup/")) == 0))
        return open_text(flags, "%s\n", without_limit(strrchr(path, '/') + 1));
    if (strncmp(path, "/proc/", strlen("/proc/")) != 0)
        return -1;
    int size = snprintf(own, sizeof own, "/proc/%d/", getpid());
    unsigned long pages = peak_bytes() / getpagesize();

    if (strncmp(path, own, size) != 0)
        return -1;
    /* joblib's workers watch their own size with psutil. */
    if (strcmp(path + size, "statm") == 0)
        return open_text(flags, "%lu %lu 0 0 0 0 0\n", pages, pages);
    /* To psutil, ENOENT here would mean that the process does not exist. */
    if (strcmp(path + size, "stat") == 0)
        errno = EACCES;
    return -1;
}

/* Through a volatile, because libc's headers promise the compiler that a path is never NULL. */
static bool is_meminfo(const char *volatile path)
{
    return path && strcmp(path, "/proc/meminfo") == 0;
}

int open(const char *path, int flags, ...)
{
    va_list args;

    va_start(args, flags);
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(args, mode_t) : 0;
    va_end(args);
    if (is_meminfo(path) && (flags & O_ACCMODE) == O_RDONLY)
        return open_meminfo(flags);
    int fd = libc_open(path, flags, mode);

    return fd < 0 && (errno == ENOENT || errno == EACCES) ? open_without_proc(path, flags) : fd;
}

static bool leads_into_etc(const char *path)
{
    char real[PATH_MAX];

    return realpath(path, real) && strncmp(real, "/etc/", strlen("/etc/")) == 0;
}

FILE *fopen(const char *path, const char *mode)
{
    static FILE *(*libc_fopen)(const char *, const char *);

    if (is_meminfo(path) && mode[0] == 'r')
        return fdopen(open_meminfo(O_CLOEXEC), "r");
    if (!libc_fopen)
        libc_fopen = dlsym(RTLD_NEXT, "fopen64");
    FILE *file = libc_fopen(path, mode);

    /* Landlock refuses what namespaces leave out, and Node stops at a refused openssl.cnf. */
    if (!file && errno == EACCES && mode[0] == 'r')
        errno = leads_into_etc(path) ? ENOENT : EACCES;
    return file;
}

/* Set by a template while it imports, to learn which variables its libraries read. */
void (*cinderbox_on_getenv)(const char *name);

char *getenv(const char *name)
{
    size_t size = strlen(name);

    if (cinderbox_on_getenv)
        cinderbox_on_getenv(name);
    for (char **entry = environ; size && entry && *entry; entry++) {
        if (strncmp(*entry, name, size) == 0 && (*entry)[size] == '=')
            return *entry + size + 1;
    }
    return NULL;
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
FILE *fopen64(const char *path, const char *mode) __attribute__((alias("fopen")));
