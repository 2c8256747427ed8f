#include "launcher/cgroup.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "launcher/util.h"

#define PREFIX "cinderbox-"

struct CgroupFiles {
    const char *mount_point;
    const char *controllers; /* as /proc/self/cgroup names the hierarchy */
    const char *join;
    const char *limit;
    const char *swap_limit;
    bool swap_includes_memory;
    const char *events;
};

static const struct CgroupFiles version_1 = {
    "/sys/fs/cgroup/memory",
    ":memory:",
    "tasks",
    "memory.limit_in_bytes",
    "memory.memsw.limit_in_bytes",
    true,
    "memory.oom_control",
};

static int open_own_cgroup(const struct CgroupFiles *files)
{
    char text[4096], path[PATH_MAX];

    if (file_read(AT_FDCWD, "/proc/self/cgroup", text, sizeof text) < 0)
        return -1;
    const char *own = strstr(text, files->controllers);
    if (!own)
        return -1;
    own += strlen(files->controllers);
    snprintf(path, sizeof path, "%s%.*s", files->mount_point, (int)strcspn(own, "\n"), own);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void remove_tree(int parent_fd, const char *name)
{
    auto_directory DIR *directory = directory_open(parent_fd, name);

    for (struct dirent *entry; (entry = directory_next(directory));) {
        if (entry->d_type == DT_DIR)
            unlinkat(dirfd(directory), entry->d_name, AT_REMOVEDIR);
    }
    unlinkat(parent_fd, name, AT_REMOVEDIR);
}

/* A realm's cgroup is locked for as long as its launcher lives. */
static int open_and_lock(int parent_fd, const char *name)
{
    auto_fd int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? -1 : fd_steal(&fd);
}

static void remove_stale(int parent_fd)
{
    auto_directory DIR *parent = directory_open(parent_fd, ".");

    for (struct dirent *entry; (entry = directory_next(parent));) {
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0)
            continue;
        auto_fd int lock = open_and_lock(parent_fd, entry->d_name);
        if (lock >= 0)
            remove_tree(parent_fd, entry->d_name);
    }
}

/* Until it is locked, another launcher that is starting may take it for a stale one. */
static int create_locked(Cgroup *realm)
{
    for (int attempt = 0; attempt < 8; attempt++) {
        unsigned long long random;

        must("read random bytes", getrandom(&random, sizeof random, 0));
        snprintf(realm->name, sizeof realm->name, PREFIX "%016llx", random);
        if (mkdirat(realm->parent_fd, realm->name, 0755) < 0)
            return -1;
        auto_fd int fd = open_and_lock(realm->parent_fd, realm->name);
        if (fd >= 0 && faccessat(fd, realm->files->join, F_OK, 0) == 0)
            return fd_steal(&fd);
    }
    return -1;
}

void cgroup_create(Cgroup *realm, uid_t owner)
{
    realm->files = &version_1;
    realm->parent_fd = open_own_cgroup(realm->files);
    if (realm->parent_fd < 0)
        return;
    remove_stale(realm->parent_fd);
    realm->fd = create_locked(realm);
    /* gVisor accepts limits and enforces none; it has no such file either. */
    if (realm->fd >= 0 && (faccessat(realm->fd, realm->files->events, R_OK, 0) < 0 ||
                           (owner && fchown(realm->fd, owner, owner) < 0))) {
        cgroup_remove(realm);
        fd_close(&realm->fd);
    }
}

void cgroup_remove(const Cgroup *realm)
{
    if (realm->fd >= 0)
        remove_tree(realm->parent_fd, realm->name);
}

static Cgroup cell_of(const Cgroup *realm, unsigned place)
{
    Cgroup cell = { -1, realm->fd, realm->files };

    snprintf(cell.name, sizeof cell.name, "cell-%u", place);
    return cell;
}

Cgroup cgroup_create_cell(const Cgroup *realm, unsigned place, int64_t max_bytes, int *join_fd)
{
    const struct CgroupFiles *files = realm->files;
    Cgroup cell = cell_of(realm, place);

    if (realm->fd < 0)
        return cell;
    must("create a cgroup", mkdirat(realm->fd, cell.name, 0755));
    cell.fd = must("open a cgroup", openat(realm->fd, cell.name, O_PATH | O_CLOEXEC));
    must("limit memory", file_printf(cell.fd, files->limit, "%lld", (long long)max_bytes));

    long long swap_bytes = files->swap_includes_memory ? max_bytes : 0;
    if (file_printf(cell.fd, files->swap_limit, "%lld", swap_bytes) < 0 && errno != ENOENT)
        must("limit swap", -1);
    *join_fd = must("open a cgroup", openat(cell.fd, files->join, O_WRONLY | O_CLOEXEC));
    return cell;
}

void cgroup_remove_cell(const Cgroup *realm, unsigned place)
{
    Cgroup cell = cell_of(realm, place);

    if (realm->fd >= 0)
        unlinkat(realm->fd, cell.name, AT_REMOVEDIR);
}

int64_t cgroup_kills(const Cgroup *cell)
{
    char text[512];

    if (cell->fd < 0 || file_read(cell->fd, cell->files->events, text, sizeof text) < 0)
        return 0;
    return labelled_number(text, "\noom_kill ");
}
