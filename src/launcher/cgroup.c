#include "launcher/cgroup.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "launcher/util.h"

struct CgroupFiles {
    const char *mount_point;
    const char *controllers; /* as /proc/self/cgroup names the hierarchy */
    const char *join;
    const char *limit;
    const char *swap_limit;
    bool swap_includes_memory;
    const char *events;
    const char *peak;
};

static const struct CgroupFiles version_1 = {
    "/sys/fs/cgroup/memory",
    ":memory:",
    "tasks",
    "memory.limit_in_bytes",
    "memory.memsw.limit_in_bytes",
    true,
    "memory.oom_control",
    "memory.max_usage_in_bytes",
};

static int open_own_cgroup(const struct CgroupFiles *files)
{
    char path[PATH_MAX];

    return own_cgroup_path(files->mount_point, files->controllers, path)
               ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
               : -1;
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

void cgroup_create(Cgroup *realm, uid_t owner)
{
    int parent_fd = open_own_cgroup(realm->files = &version_1);

    if (parent_fd < 0)
        return;
    realm->lease = lease_take(parent_fd, remove_tree);
    /* gVisor accepts limits and enforces none; it has no such file either. */
    if (faccessat(realm->lease.fd, realm->files->events, R_OK, 0) < 0 ||
        (owner && fchown(realm->lease.fd, owner, 0) < 0))
        lease_end(&realm->lease);
}

void cgroup_remove(Cgroup *realm)
{
    lease_end(&realm->lease);
}

static Cgroup cell_of(const Cgroup *realm, unsigned place)
{
    Cgroup cell = { { .fd = -1 }, realm->files };

    snprintf(cell.lease.name, sizeof cell.lease.name, "cell-%u", place);
    return cell;
}

Cgroup cgroup_create_cell(const Cgroup *realm, unsigned place, int64_t max_bytes, int *join_fd)
{
    const struct CgroupFiles *files = realm->files;
    Cgroup cell = cell_of(realm, place);

    if (realm->lease.fd < 0)
        return cell;
    /* It exists if a process was still dying in it when its last cell ended. */
    if (mkdirat(realm->lease.fd, cell.lease.name, 0755) < 0 && errno != EEXIST)
        must("create a cgroup", -1);
    int fd = cell.lease.fd =
        must("open a cgroup", openat(realm->lease.fd, cell.lease.name, O_PATH | O_CLOEXEC));
    long long swap_bytes = files->swap_includes_memory ? max_bytes : 0;

    must("limit memory", file_printf(fd, files->limit, "%lld", (long long)max_bytes));
    if (file_printf(fd, files->swap_limit, "%lld", swap_bytes) < 0 && errno != ENOENT)
        must("limit swap", -1);
    *join_fd = must("open a cgroup", openat(fd, files->join, O_WRONLY | O_CLOEXEC));
    return cell;
}

void cgroup_remove_cell(const Cgroup *realm, unsigned place)
{
    Cgroup cell = cell_of(realm, place);

    if (realm->lease.fd >= 0)
        unlinkat(realm->lease.fd, cell.lease.name, AT_REMOVEDIR);
}

int64_t cgroup_kills(const Cgroup *cell)
{
    char text[512];

    if (cell->lease.fd < 0 || file_read(cell->lease.fd, cell->files->events, text, sizeof text) < 0)
        return 0;
    return labelled_number(text, "\noom_kill ");
}

bool cgroup_has_reached(const Cgroup *cell, int64_t max_bytes)
{
    char text[32];

    return file_read(cell->lease.fd, cell->files->peak, text, sizeof text) < 0 ||
           labelled_number(text, "") > max_bytes - max_bytes / 8;
}
