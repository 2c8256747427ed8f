#include "sandbox/files.h"

#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "core/error.h"
#include "core/fd.h"
#include "core/path.h"

#define LOCK_FOR_SCOPE(cell) \
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&(cell)->lock)

typedef struct {
    Entry entry;
    char path[];
} Listed;

/* Returns -1 with errno set, or else the descriptor that came with the answer, or 0. */
static int ask(Cell *cell, MessageType type, const char *path, Stamp *stamp)
{
    Packet packet;

    if (message_send(cell->files_fd, &(Message){ type }, path, NULL, 0) < 0 ||
        packet_receive(cell->files_fd, &packet, 0) < 0) {
        /* A late answer must not be taken for the answer to the next question. */
        if (errno == EAGAIN)
            shutdown(cell->files_fd, SHUT_RDWR);
        return -1;
    }
    if (stamp)
        *stamp = packet.message.stamp;
    errno = packet.message.errnum;
    return errno ? -1 : MAX(packet.fds[0], 0);
}

static void remember(Cell *cell, const char *path, const Stamp *stamp)
{
    g_hash_table_replace(cell->seen, g_strdup(path), g_memdup2(stamp, sizeof *stamp));
}

static gboolean copy_file(int to, int from)
{
    off_t offset = 0;
    ssize_t copied;

    while ((copied = sendfile(to, from, &offset, 1 << 30)) > 0)
        continue;
    return copied == 0;
}

/* With Landlock the disk is the host's, and a file past the cell's own limit fails with EFBIG. */
static gboolean fail_to_write(const Cell *cell, const char *path, int errnum, GError **error)
{
    if (errnum == ENOSPC && cell_has(&cell->terms, GUEST_LANDLOCK))
        return error_set(error, ERROR_FAILED, "cannot write '%s': the host's disk is full", path);
    return error_from_errno(error, errnum, "cannot write '%s'", path);
}

/* From `data` if that is given, else from `source_fd`. */
static gboolean put(Cell *cell, const char *path, GBytes *data, int source_fd, GError **error)
{
    LOCK_FOR_SCOPE(cell);
    auto_fd int fd = ask(cell, MESSAGE_CREATE, NULL, NULL);
    Stamp stamp;

    if (fd < 0 || !(data ? fd_write_all(fd, g_bytes_get_data(data, NULL), g_bytes_get_size(data))
                         : copy_file(fd, source_fd))) {
        int why = errno;

        ask(cell, MESSAGE_COMMIT, NULL, NULL);
        return fail_to_write(cell, path, why, error);
    }
    if (ask(cell, MESSAGE_COMMIT, path, &stamp) < 0)
        return fail_to_write(cell, path, errno, error);
    remember(cell, path, &stamp);
    return TRUE;
}

gboolean files_place(Cell *cell, const GPtrArray *inputs, GError **error)
{
    for (guint i = 0; i < inputs->len; i++) {
        const InputFile *file = inputs->pdata[i];

        if (!put(cell, file->path, file->data, -1, error))
            return FALSE;
    }
    return TRUE;
}

gboolean files_write(Cell *cell, const char *path, int fd, GError **error)
{
    return put(cell, path, NULL, fd, error);
}

int files_open(Cell *cell, const char *path, GError **error)
{
    LOCK_FOR_SCOPE(cell);
    int fd = ask(cell, MESSAGE_OPEN, path, NULL);

    if (fd < 0)
        error_from_errno(error, errno == ENXIO ? ENOENT : errno, "cannot read '%s'", path);
    return fd;
}

gboolean files_delete(Cell *cell, const char *path, GError **error)
{
    LOCK_FOR_SCOPE(cell);

    return ask(cell, MESSAGE_DELETE, path, NULL) >= 0 ||
           error_from_errno(error, errno, "cannot delete '%s'", path);
}

static int listed_compare(const void *a, const void *b)
{
    return strcmp((*(Listed *const *)a)->path, (*(Listed *const *)b)->path);
}

/* Of Listed, sorted by path. */
static GPtrArray *read_listing(Cell *cell, GError **error)
{
    auto_fd int fd = ask(cell, MESSAGE_LIST, NULL, NULL);
    g_autoptr(GMappedFile) file = fd < 0 ? NULL : g_mapped_file_new_from_fd(fd, FALSE, NULL);

    if (!file) {
        error_set(error, ERROR_FAILED, "cannot list the sandbox's files: %s", g_strerror(errno));
        return NULL;
    }
    GPtrArray *listing = g_ptr_array_new_with_free_func(g_free);
    const char *next = g_mapped_file_get_contents(file);

    for (gsize left = g_mapped_file_get_length(file); left >= sizeof(Entry);) {
        Entry entry;

        memcpy(&entry, next, sizeof entry);
        gsize size = MIN(sizeof entry + entry.path_size, left);

        g_ptr_array_add(listing, memcpy(g_malloc0(size + 1), next, size));
        next += size;
        left -= size;
    }
    g_ptr_array_sort(listing, listed_compare);
    return listing;
}

static OutputFile *listed_to_file(const Listed *listed, GBytes *data)
{
    OutputFile *file = output_file_new(
        listed->path, data ? g_bytes_get_size(data) : listed->entry.stamp.size, data);

    file->modified_us = listed->entry.stamp.modified_ns / 1000;
    file->is_directory = listed->entry.kind == ENTRY_DIRECTORY;
    return file;
}

GPtrArray *files_list(Cell *cell, GError **error)
{
    LOCK_FOR_SCOPE(cell);
    g_autoptr(GPtrArray) listing = read_listing(cell, error);
    GPtrArray *files = listing ? g_ptr_array_new_with_free_func(output_file_free) : NULL;

    for (guint i = 0; listing && i < listing->len; i++) {
        const Listed *listed = listing->pdata[i];

        if (listed->entry.kind <= ENTRY_DIRECTORY && g_utf8_validate(listed->path, -1, NULL))
            g_ptr_array_add(files, listed_to_file(listed, NULL));
    }
    return files;
}

static const char *reason_to_skip(const Listed *listed)
{
    switch (listed->entry.kind) {
    case ENTRY_SPECIAL:
        return "it is not a regular file";
    case ENTRY_TOO_DEEP:
        return "its path is too deep or too long";
    case ENTRY_TOO_MANY:
        return "there are more than 10000 entries, and this and the rest are left out";
    default:
        return g_utf8_validate(listed->path, -1, NULL) ? NULL : "its name is not UTF-8";
    }
}

static GBytes *read_content(Cell *cell, const Listed *listed)
{
    gsize size = listed->entry.stamp.size;

    if (size == 0)
        return g_bytes_new(NULL, 0);
    auto_fd int fd = ask(cell, MESSAGE_OPEN, listed->path, NULL);
    g_autofree char *content = fd < 0 ? NULL : g_try_malloc(size);

    if (!content)
        return NULL;
    errno = ENOENT; /* if it has shrunk */
    if (!fd_read_all(fd, content, size))
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&content), size);
}

/* Whether the program may have caused it: by a file's mode, or by changing files as we read. */
static gboolean is_programs_doing(int errnum)
{
    return errnum == EACCES || errnum == ENOENT || errnum == EISDIR || errnum == ENOTDIR ||
           errnum == ELOOP || errnum == ENXIO;
}

static gboolean collect_one(Cell *cell, const Listed *listed, Allowance *allowance, Result *result,
                            GError **error)
{
    const char *reason = reason_to_skip(listed);
    guint64 size = listed->entry.stamp.size;
    g_autoptr(GBytes) data = NULL;

    if (!reason && allowance->file_bytes &&
        size <= MIN(allowance->file_bytes, allowance->total_bytes)) {
        allowance->total_bytes -= size;
        data = read_content(cell, listed);
        if (!data && !is_programs_doing(errno))
            return error_from_errno(error, errno, "cannot read '%s'", listed->path);
        reason = data ? NULL : "it cannot be read";
    }
    if (reason)
        result_add_skipped(result, listed->path, reason);
    else
        g_ptr_array_add(result->files, listed_to_file(listed, data));
    return TRUE;
}

Allowance files_allowance(const Job *job, gboolean in_session, const Limits *limits)
{
    if (job->whole_files)
        return (Allowance){ limits->disk_bytes, limits->disk_bytes };
    return in_session ? (Allowance){ 0 } : (Allowance){ 16 * MIB, 32 * MIB };
}

gboolean files_collect(Cell *cell, Allowance allowance, Result *result, GError **error)
{
    LOCK_FOR_SCOPE(cell);
    g_autoptr(GPtrArray) listing = read_listing(cell, error);

    if (!listing)
        return FALSE;
    g_autoptr(GHashTable) before = cell->seen;

    cell->seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (guint i = 0; i < listing->len; i++) {
        const Listed *listed = listing->pdata[i];
        const Stamp *stamp = g_hash_table_lookup(before, listed->path);

        if (listed->entry.kind == ENTRY_DIRECTORY)
            continue;
        remember(cell, listed->path, &listed->entry.stamp);
        if ((!stamp || memcmp(stamp, &listed->entry.stamp, sizeof *stamp) != 0) &&
            !collect_one(cell, listed, &allowance, result, error))
            return FALSE;
    }
    return TRUE;
}
