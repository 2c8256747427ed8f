#include "guest/python.h"

#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/message.h"
#include "guest/channel.h"
#include "guest/helpers.h"
#include "guest/maps.h"
#include "guest/output.h"
#include "guest/parked_files.h"
#include "guest/program.h"

enum {
    /* A file without a name can only be kept as a copy. This is the most for all of them. */
    MAX_COPIED_BYTES = 4 << 20,
    /* Looking for a file's mappings takes about as long as the fork, so small files stay mapped. */
    MIN_UNMAPPED_BYTES = 1 << 20,
    MAPS_BYTES = 16 << 20,
    NAP_US = 200,
};

typedef struct ParkedFile {
    struct ParkedFile *next;
    int fd, flags;
    bool is_inheritable;
    bool is_lost;
    off_t position;
    struct stat info, log;
    struct flock lock; /* that the interpreter held for writing; or else F_UNLCK */
    char *path;        /* NULL if there is no /proc to tell it: the file then stays open */
    char *content;     /* of one that has no name, if it is small enough */
} ParkedFile;

typedef struct ParkedMapping {
    struct ParkedMapping *next;
    Mapping mapping;
} ParkedMapping;

static ParkedFile *files;
static ParkedMapping *mappings;

static char *path_of(int fd)
{
    char link[32], path[PATH_MAX];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t size = readlink(link, path, sizeof path);

    return size > 0 ? strndup(path, size) : NULL;
}

static char *copy_content(int fd, off_t size, off_t *room)
{
    char *content = size <= *room ? malloc(size + 1) : NULL;

    if (content && pread(fd, content, size, 0) == size) {
        *room -= size;
        return content;
    }
    free(content);
    return NULL;
}

/* This process is the interpreter's child, and so has none of its locks. */
static struct flock find_write_lock(int fd)
{
    struct flock lock = { F_RDLCK };

    return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_pid == getppid() ? lock
                                                                     : (struct flock){ F_UNLCK };
}

static bool is_writable(const ParkedFile *file)
{
    return (file->flags & O_ACCMODE) != O_RDONLY;
}

/* DuckDB commits to a log beside its file, and may not have opened it yet. Zeros if absent. */
static struct stat examine_log(const ParkedFile *file)
{
    char path[PATH_MAX];
    struct stat info;

    if (file->lock.l_type != F_WRLCK || !file->path)
        return (struct stat){ 0 };
    snprintf(path, sizeof path, "%s.wal", file->path);
    return stat(path, &info) == 0 ? info : (struct stat){ 0 };
}

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Before Linux 6.13, a second write within one tick of the clock leaves a file's time as it is. */
static void await_tick_after(struct timespec modified)
{
    struct timespec now;

    while (clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0 && is_same_time(now, modified))
        usleep(NAP_US);
}

static void park_file(int fd, const struct stat *info, off_t *room)
{
    ParkedFile *file = malloc(sizeof *file);

    if (!file)
        _exit(1);
    *file = (ParkedFile){ files,
                          fd,
                          .flags = fcntl(fd, F_GETFL),
                          .is_inheritable = fcntl(fd, F_GETFD) == 0,
                          .position = lseek(fd, 0, SEEK_CUR),
                          .info = *info,
                          .lock = find_write_lock(fd),
                          .path = path_of(fd) };
    files = file;
    file->log = examine_log(file);
    if (is_writable(file) && info->st_nlink && !(file->flags & O_APPEND))
        await_tick_after(info->st_mtim);
    if (file->path && !info->st_nlink)
        file->content = copy_content(fd, info->st_size, room);
    if (file->path)
        close(fd);
}

static bool is_mapping_of(const Mapping *mapping, const ParkedFile *file)
{
    return mapping->shared && mapping->inode == file->info.st_ino &&
           mapping->device == file->info.st_dev;
}

/* The addresses stay taken. If the file is gone by then, using them crashes and gives no wrong
 * data. */
static void park_mapping(const Mapping *mapping)
{
    ParkedMapping *parked = malloc(sizeof *parked);

    if (!parked)
        _exit(1);
    *parked = (ParkedMapping){ mappings, *mapping };
    mappings = parked;
    if (mmap(mapping->start, mapping->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
             0) == MAP_FAILED)
        _exit(1);
}

/* Landlock hides them, but there a file that is only mapped counts against no limit. */
static void park_mappings_of(const ParkedFile *file)
{
    auto_fd int fd = open("/proc/self/maps", O_RDONLY);
    void *area = fd < 0 ? NULL : malloc(MAPS_BYTES);
    Maps maps;

    if (area && maps_read(fd, area, MAPS_BYTES, &maps)) {
        for (size_t i = 0; i < maps.count; i++) {
            if (is_mapping_of(&maps.items[i], file))
                park_mapping(&maps.items[i]);
        }
    }
    free(area);
}

void parked_files_close(CutDescriptors *cut, int kept_fd)
{
    struct pollfd all[SETNS_FD];
    off_t room = MAX_COPIED_BYTES;
    struct stat info;

    /* One call finds those that are open. If it fails, each is tried. */
    for (int fd = 0; fd < SETNS_FD; fd++)
        all[fd] = (struct pollfd){ fd };
    poll(all, SETNS_FD, 0);
    for (int fd = 0; fd < SETNS_FD; fd++) {
        if (all[fd].revents & POLLNVAL || fd == kept_fd || (fd >= HANDOVER_FD && fd <= FRAMES_FD) ||
            fstat(fd, &info) < 0)
            continue;
        if (S_ISREG(info.st_mode) || S_ISDIR(info.st_mode))
            park_file(fd, &info, &room);
        else if (S_ISSOCK(info.st_mode) || (S_ISFIFO(info.st_mode) && output_stream_of(&info) < 0))
            copies_cut(cut, fd);
    }
    for (const ParkedFile *file = files; file; file = file->next) {
        if (file->path && !file->content && file->info.st_size >= MIN_UNMAPPED_BYTES)
            park_mappings_of(file);
    }
}

static int open_copy(const ParkedFile *file)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s", program_path());
    auto_fd int fd = open(dirname(path), O_TMPFILE | O_RDWR | (file->flags & O_APPEND), 0600);

    return fd >= 0 && fd_write_all(fd, file->content, file->info.st_size) ? fd_steal(&fd) : -1;
}

/* O_NONBLOCK, because a FIFO may have taken the file's place. */
static int open_again(const ParkedFile *file)
{
    auto_fd int fd = open(file->path, (file->flags & ~(O_TMPFILE & ~O_DIRECTORY)) | O_NONBLOCK);
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0 || info.st_ino != file->info.st_ino ||
        info.st_dev != file->info.st_dev)
        return -1;
    fcntl(fd, F_SETFL, file->flags);
    return fd_steal(&fd);
}

/* Of several descriptors for one file, any will do that allows the access. */
static void map_again(const ParkedFile *file)
{
    for (ParkedMapping *each = mappings; each; each = each->next) {
        Mapping *mapping = &each->mapping;

        if (is_mapping_of(mapping, file) &&
            mmap(mapping->start, mapping->size, mapping->access, MAP_SHARED | MAP_FIXED, file->fd,
                 mapping->offset) != MAP_FAILED)
            mapping->shared = false;
    }
}

static bool reopen(const ParkedFile *file)
{
    int fd = !file->path ? file->fd : file->content ? open_copy(file) : open_again(file);

    if (fd < 0)
        return false;
    if (fd != file->fd) {
        dup2(fd, file->fd);
        close(fd);
    }
    fcntl(file->fd, F_SETFD, file->is_inheritable ? 0 : FD_CLOEXEC);
    lseek(file->fd, file->position, SEEK_SET);
    map_again(file);
    return true;
}

static bool has_changed(const struct stat *then, const struct stat *now)
{
    return now->st_size != then->st_size || !is_same_time(now->st_mtim, then->st_mtim);
}

/*
 * The resumed program's idea of the file, be it a position, a buffer or an index, is from before
 * the lost cell. Appending overwrites nothing, but a lock's holder counts on knowing the content.
 */
static bool could_overwrite_changes(const ParkedFile *file)
{
    struct stat info, log = examine_log(file);

    if (!is_writable(file) || file->content ||
        (file->flags & O_APPEND && file->lock.l_type != F_WRLCK))
        return false;
    return fstat(file->fd, &info) < 0 || has_changed(&file->info, &info) ||
           has_changed(&file->log, &log);
}

/* Reading and writing then fail, and the number stays taken, so that it leads to no other file. */
static void disable(int fd, const char *path)
{
    int inert = open(path, O_PATH | O_CLOEXEC);

    if (inert < 0)
        _exit(1);
    if (inert != fd) {
        dup3(inert, fd, O_CLOEXEC);
        close(inert);
    }
}

static void report_loss(const ParkedFile *file, const char *why, FILE *losses)
{
    for (const ParkedFile *other = files; other != file; other = other->next) {
        if (other->is_lost && other->info.st_ino == file->info.st_ino &&
            other->info.st_dev == file->info.st_dev)
            return;
    }
    if (file->path && file->info.st_nlink)
        fprintf(losses, "the open file '%.100s' (%s)\n", basename(file->path), why);
    else
        fputs(file->info.st_nlink ? "an open file\n" : "an open temporary file\n", losses);
}

void parked_files_reopen(FILE *losses)
{
    for (ParkedFile *file = files; file; file = file->next) {
        bool is_open = reopen(file);

        file->is_lost = !is_open || could_overwrite_changes(file);
        if (!file->is_lost)
            continue;
        /* fstat() must tell the truth: SQLite deletes a journal that seems to be empty. */
        disable(file->fd, is_open && file->path ? file->path : "/dev/null");
        report_loss(file, is_open ? "changed: close it and open it again" : "moved or removed",
                    losses);
    }
    /* Last, because closing any descriptor of a file gives up its locks. */
    for (const ParkedFile *file = files; file; file = file->next) {
        if (file->lock.l_type == F_WRLCK)
            fcntl(file->fd, F_SETLK, &file->lock);
    }
    for (ParkedMapping *each; (each = mappings); free(each))
        mappings = each->next;
}

static bool has_been_appended_to(const ParkedFile *file)
{
    struct stat info;

    return file->flags & O_APPEND && fstat(file->fd, &info) == 0 &&
           info.st_size > file->info.st_size;
}

/* Or else Python would take writes into its buffer, and lose them without a word. */
static void close_objects(int fd)
{
    Py_DecRef(quietly(helper_call("copies", "close_files", "(i)", fd)));
    if (fcntl(fd, F_GETFD) < 0)
        disable(fd, "/dev/null");
}

void parked_files_mend_objects(void)
{
    for (ParkedFile *file; (file = files);) {
        if (file->is_lost)
            close_objects(file->fd);
        else if (has_been_appended_to(file))
            Py_DecRef(quietly(helper_call("copies", "drop_buffers", "(i)", file->fd)));
        files = file->next;
        free(file->path);
        free(file->content);
        free(file);
    }
}
