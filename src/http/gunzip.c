/* An upload that came with "Content-Encoding: gzip". */
#include <fcntl.h>
#include <zlib.h>

#include "base/fd.h"
#include "core/dynlib.h"
#include "core/error.h"
#include "core/fiber.h"
#include "core/memfile.h"
#include "core/pace.h"
#include "http/internal.h"
#include "http/syntax.h"

#define ZLIB_FUNCTIONS(X) X(gzdopen) X(gzdirect) X(gzread) X(gzclose)
DYNLIB_DEFINE(zlib, "libz.so.1", ZLIB_FUNCTIONS)

enum {
    BUFFER_BYTES = 64 * 1024,
    MAX_RATIO = 1032, /* of what deflate stands for to its own size */
};

typedef struct {
    int packed_fd;
    int plain_fd; /* -1 to count the bytes and not keep them */
    guint64 max_bytes;
    guint64 size; /* above `max_bytes` if it stopped there */
    GError *error;
} Pass;

static void pass_run(void *data)
{
    Pass *pass = data;
    auto_fd int fd = fcntl(pass->packed_fd, F_DUPFD_CLOEXEC, 0);
    gzFile packed = fd < 0 || lseek(fd, 0, SEEK_SET) < 0 ? NULL : zlib.gzdopen(fd, "r");
    g_autofree char *buffer = g_malloc(BUFFER_BYTES);
    int count = -1;

    if (!packed) {
        error_from_errno(&pass->error, errno, "cannot unpack the upload");
        return;
    }
    fd_steal(&fd);
    while (!pass->error && pass->size <= pass->max_bytes && !zlib.gzdirect(packed) &&
           (count = zlib.gzread(packed, buffer, BUFFER_BYTES)) > 0) {
        pace(pass->size += count, count);
        if (pass->plain_fd >= 0 && !fd_write_all(pass->plain_fd, buffer, count))
            error_from_errno(&pass->error, errno, "cannot store the upload");
    }
    if ((zlib.gzclose(packed) != Z_OK || count < 0) && !pass->error)
        error_set(&pass->error, ERROR_INVALID, "the upload is not gzip, or is cut short");
}

static gboolean inflate_upload(Exchange *exchange, const Upload *upload, int plain_fd,
                               guint64 *size, GError **error)
{
    Pass pass = { upload->fd, plain_fd, exchange->account->settings->limits.max_upload_bytes };

    fiber_offload(upload->size * MAX_RATIO, pass_run, &pass);
    *size = pass.size;
    if (pass.error)
        g_propagate_error(error, pass.error);
    return !pass.error;
}

gboolean request_unpack_upload(Request *request, GError **error)
{
    if (!header_is(request_header(request, "Content-Encoding"), "gzip"))
        return TRUE;
    Exchange *exchange = exchange_of(request);
    Upload *upload = request->uploads->pdata[0];
    guint64 size;

    /* It is measured first, so that it takes no memory until the budget has made room for it. */
    if (!zlib_load(error) || !inflate_upload(exchange, upload, -1, &size, error) ||
        !exchange_make_room(exchange, MAX(size, upload->size), error))
        return FALSE;
    auto_fd int plain_fd = memfile_new(NULL);

    if (plain_fd < 0)
        return error_from_errno(error, errno, "cannot store the upload");
    if (!inflate_upload(exchange, upload, plain_fd, &size, error))
        return FALSE;
    lseek(plain_fd, 0, SEEK_SET);
    memfile_close(&upload->fd);
    upload->fd = fd_steal(&plain_fd);
    upload->size = size;
    return TRUE;
}
