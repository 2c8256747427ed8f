#include "launcher/lease.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "launcher/util.h"

#define PREFIX "cinderbox-realm-"

enum {
    DIGITS = 16,
    ATTEMPTS = 8,
};

static bool is_lease_name(const char *name)
{
    const char *digits = name + strlen(PREFIX);

    return strncmp(name, PREFIX, strlen(PREFIX)) == 0 && strlen(digits) == DIGITS &&
           strspn(digits, "0123456789abcdef") == DIGITS;
}

static int open_and_lock(int parent_fd, const char *name)
{
    auto_fd int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? -1 : fd_steal(&fd);
}

static void remove_stale(const Lease *lease)
{
    auto_directory DIR *parent = directory_open(lease->parent_fd, ".");

    for (struct dirent *entry; (entry = directory_next(parent));) {
        auto_fd int lock =
            is_lease_name(entry->d_name) ? open_and_lock(lease->parent_fd, entry->d_name) : -1;
        struct stat info;

        /* Root's cgroups keep its group, though it hands them to another user. */
        if (lock >= 0 && fstat(lock, &info) == 0 &&
            (info.st_uid == geteuid() || (geteuid() == 0 && info.st_gid == 0)))
            lease->remove(lease->parent_fd, entry->d_name);
    }
}

Lease lease_take(int parent_fd, void (*remove)(int parent_fd, const char *name))
{
    Lease lease = { -1, parent_fd, .remove = remove };

    remove_stale(&lease);
    /* Until it is locked, another launcher that is starting may take it for a stale one. */
    for (int attempt = 0; lease.fd < 0 && attempt < ATTEMPTS; attempt++) {
        snprintf(lease.name, sizeof lease.name, PREFIX "%016llx", random_number());
        if (mkdirat(parent_fd, lease.name, 0755) < 0)
            break;
        lease.fd = open_and_lock(parent_fd, lease.name);
        if (faccessat(parent_fd, lease.name, F_OK, 0) < 0)
            fd_close(&lease.fd);
    }
    return lease;
}

void lease_end(Lease *lease)
{
    if (lease->fd >= 0)
        lease->remove(lease->parent_fd, lease->name);
    fd_close(&lease->fd);
}
