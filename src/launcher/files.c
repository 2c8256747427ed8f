#include "launcher/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "launcher/changes.h"
#include "launcher/listing.h"
#include "launcher/pack.h"
#include "launcher/paths.h"
#include "launcher/usage.h"
#include "launcher/util.h"

/* A file that replaces another is written under this name first, so a failure destroys nothing. */
#define INCOMING ".cinderbox-incoming"

enum {
    /* A Job's files are not worth a measurement if they are smaller than this in all. */
    NOTABLE_BYTES = 256 << 10,
    /* Files must leave this part of the memory limit, for the next cell to run in. */
    SPARE_MEMORY_SHARE = 16,
    /* Up to here, a read and a write cost less than sendfile(). */
    HEAD_BYTES = 8192,
};

typedef struct {
    const Sandbox *sandbox;
    int64_t *file_bytes;
    int contents_fd;
    bool is_upload; /* a program may be waiting for it, and must not find it half written */
    off_t offset;   /* of the next file's content */
} Placing;

/* With Landlock the file system does not hold the limit. Measuring is slow, so it is done last. */
static bool fits(const Placing *placing, int fd)
{
    const Sandbox *sandbox = placing->sandbox;
    struct stat info;

    if (!sandbox->polls_disk || fstat(fd, &info) < 0)
        return true;
    *placing->file_bytes += info.st_blocks * 512;
    if (*placing->file_bytes > sandbox->plan.disk_bytes)
        *placing->file_bytes = sandbox->kind->file_bytes(sandbox);
    errno = EFBIG;
    return *placing->file_bytes <= sandbox->plan.disk_bytes;
}

/* No request carries a mode, so a file that starts as a program does may be executed. */
static mode_t mode_for_content(const char *start, size_t size)
{
    bool is_program = (size >= 2 && memcmp(start, "#!", 2) == 0) ||
                      (size >= 4 && memcmp(start, "\177ELF", 4) == 0);

    return is_program ? 0777 : 0666;
}

/* Creates the file under its own name where that is safe, else as INCOMING. `*name` says which. */
static int create_file(const Placing *placing, int parent_fd, const char **name, mode_t mode)
{
    int flags = O_RDWR | O_CREAT | O_EXCL | O_NOATIME | O_CLOEXEC;

    if (!placing->is_upload) {
        int fd = openat(parent_fd, *name, flags, mode);

        if (fd >= 0 || errno != EEXIST)
            return fd;
    }
    *name = INCOMING;
    unlinkat(parent_fd, INCOMING, 0);
    return openat(parent_fd, INCOMING, flags, mode);
}

static bool has_room_to_replace(const Sandbox *sandbox, int parent_fd, const struct stat *old,
                                uint64_t size)
{
    int64_t blocks = ((int64_t)size + old->st_blksize - 1) / old->st_blksize;
    int64_t growth_bytes = blocks * old->st_blksize - old->st_blocks * 512;
    struct statvfs disk;

    if (growth_bytes <= 0)
        return true;
    if (sandbox->polls_disk &&
        sandbox->kind->file_bytes(sandbox) + growth_bytes > sandbox->plan.disk_bytes) {
        errno = EFBIG;
        return false;
    }
    errno = ENOSPC;
    return fstatvfs(parent_fd, &disk) == 0 &&
           (uint64_t)growth_bytes <= disk.f_bavail * disk.f_frsize;
}

/* As a shell's ">" does, this keeps the mode and the hard links of a file that is there. */
static int create_or_truncate(const Sandbox *sandbox, int parent_fd, const char *name, mode_t mode,
                              uint64_t size)
{
    struct stat old;
    bool exists = fstatat(parent_fd, name, &old, AT_SYMLINK_NOFOLLOW) == 0;

    /* Checked first, because opening a FIFO and closing it again would end its reader's input. */
    if (exists && !S_ISREG(old.st_mode)) {
        errno = EISDIR;
        return -1;
    }
    if (exists && !has_room_to_replace(sandbox, parent_fd, &old, size))
        return -1;
    return openat(parent_fd, name,
                  O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, mode);
}

static int place_file(const Placing *placing, const char *path, uint64_t size)
{
    const char *leaf = path;
    bool is_at_top = !strchr(path, '/');
    auto_fd int opened = is_at_top ? -1 : paths_open_parent(placing->sandbox, path, true, &leaf);
    int parent = is_at_top ? placing->sandbox->scratch_fds[0] : opened;
    const char *name = leaf;
    char head[HEAD_BYTES];
    ssize_t head_size = parent < 0
                            ? -1
                            : pread(placing->contents_fd, head,
                                    size < sizeof head ? size : sizeof head, placing->offset);

    if (head_size < 0)
        return -1;
    mode_t mode = mode_for_content(head, head_size);
    auto_fd int fd = path[0] == '/' ? create_or_truncate(placing->sandbox, parent, leaf, mode, size)
                                    : create_file(placing, parent, &name, mode);

    if (fd < 0)
        return -1;
    if (!fd_write_all(fd, head, head_size) ||
        file_copy(fd, placing->contents_fd, placing->offset + head_size, size - head_size) < 0 ||
        !fits(placing, fd) || (name != leaf && renameat(parent, name, parent, leaf) < 0)) {
        int why = errno;

        unlinkat(parent, name, 0);
        errno = why;
        return -1;
    }
    if (path[0] != '/')
        changes_note_written(path, fd);
    return 0;
}

/* Files in a tmpfs are memory, and passing that limit would cost a session its variables. */
static bool has_memory_for(const Placing *placing)
{
    const Sandbox *sandbox = placing->sandbox;
    struct stat contents;

    if (sandbox->polls_disk || fstat(placing->contents_fd, &contents) < 0 ||
        (!placing->is_upload && contents.st_size < NOTABLE_BYTES))
        return true;
    return contents.st_size > sandbox->plan.disk_bytes /* which is the better reason */ ||
           usage_has_room(sandbox,
                          contents.st_size + sandbox->plan.memory_bytes / SPARE_MEMORY_SHARE);
}

/* Stops at the first failure. `*placed` counts the files before it. */
static int place_files(Placing placing, int entries_fd, uint32_t *placed)
{
    FILE *entries = fdopen(dup(entries_fd), "r");
    int errnum = !entries ? errno : has_memory_for(&placing) ? 0 : ENOMEM;

    for (Entry entry; !errnum && fread(&entry, sizeof entry, 1, entries) == 1;) {
        char path[PATH_MAX];

        if (entry.path_size >= sizeof path || fread(path, entry.path_size, 1, entries) != 1) {
            errnum = ENAMETOOLONG;
            break;
        }
        path[entry.path_size] = '\0';
        if (path[0] == '/')
            paths_use_guest_rights();
        errnum = place_file(&placing, path, entry.size) < 0 ? errno : 0;
        if (path[0] == '/')
            paths_use_own_rights();
        placing.offset += (off_t)entry.size;
        *placed += !errnum;
    }
    if (entries)
        fclose(entries);
    errno = errnum;
    return errnum ? -1 : 0;
}

static int delete_file(const Sandbox *sandbox, const char *path)
{
    const char *leaf;
    auto_fd int parent = paths_open_parent(sandbox, path, false, &leaf);

    if (parent < 0)
        return -1;
    if (unlinkat(parent, leaf, 0) == 0)
        return 0;
    return errno == EISDIR ? unlinkat(parent, leaf, AT_REMOVEDIR) : -1;
}

static int perform(const Sandbox *sandbox, const Packet *request, Packet *answer,
                   int64_t *file_bytes)
{
    switch (request->message.type) {
    case MESSAGE_LIST:
        answer->fd_count = N_ARCHIVE_FILES;
        return listing_make(sandbox, NULL, answer->fds);
    case MESSAGE_COLLECT:
        answer->fd_count = N_ARCHIVE_FILES;
        return listing_make(sandbox, &request->message.collection, answer->fds);
    case MESSAGE_PLACE:
        return place_files((Placing){ sandbox, file_bytes, request->fds[ARCHIVE_CONTENTS],
                                      request->message.is_upload },
                           request->fds[ARCHIVE_ENTRIES], &answer->message.id);
    case MESSAGE_OPEN:
        answer->fd_count = 1;
        return answer->fds[0] = paths_open_file(sandbox, request->text);
    case MESSAGE_DELETE:
        return delete_file(sandbox, request->text);
    case MESSAGE_PACK:
        answer->fd_count = 1;
        return answer->fds[0] = pack_scratch(sandbox);
    default:
        errno = EPROTO;
        return -1;
    }
}

bool files_serve(const Sandbox *sandbox, int socket, int64_t *file_bytes)
{
    Packet request, answer = { .fds = { -1, -1 } };

    if (packet_receive(socket, &request, 0) < 0)
        return false;
    if (request.text[0] == '/')
        paths_use_guest_rights();
    answer.message.errnum = perform(sandbox, &request, &answer, file_bytes) < 0 ? errno : 0;
    if (request.text[0] == '/')
        paths_use_own_rights();
    answer.message.type = request.message.type;
    packet_close_fds(&request);
    message_send(socket, &answer.message, NULL, answer.fds,
                 answer.message.errnum ? 0 : answer.fd_count);
    packet_close_fds(&answer);
    return true;
}
