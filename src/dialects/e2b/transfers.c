/* The daemon's downloads and uploads. */
#include <errno.h>
#include <sys/sendfile.h>

#include "base/fd.h"
#include "core/error.h"
#include "core/memfile.h"
#include "dialects/e2b/e2b.h"

static char *resolve(const Request *request, E2bSandbox *sandbox, const char *verb,
                     const char *path, GError **error)
{
    if (!path || !*path) {
        error_set(error, ERROR_INVALID, "'path' is required");
        return NULL;
    }
    return e2b_resolve_path(request, sandbox, verb, path, error);
}

void transfer_download(Request *request)
{
    E2bSandbox *sandbox = e2b_sandbox_enter(request);
    g_autoptr(GError) error = NULL;

    if (!sandbox)
        return;
    g_autofree char *path =
        resolve(request, sandbox, "read", request_query(request, "path"), &error);
    g_auto(Call) call = { CALL_READ, .path = path, .fd = -1 };

    if (path && session_await(sandbox->session, &call, &error))
        request_reply_file(request, fd_steal(&call.fd), call.size, "application/octet-stream",
                           path);
    else
        e2b_fail(request, sandbox, error);
}

/* One part of a form, on its way from the file that holds them all to a file of its own. */
typedef struct {
    int form_fd;
    off_t offset;
    guint64 size;
    int fd;
    int failure; /* an errno, or 0 */
} Part;

static void part_copy(void *data)
{
    Part *part = data;
    off_t offset = part->offset, end = offset + (off_t)part->size;

    part->fd = memfile_new(NULL);
    while (part->fd >= 0 && offset < end) {
        if (sendfile(part->fd, part->form_fd, &offset, end - offset) <= 0)
            break;
    }
    part->failure = part->fd < 0 || offset < end ? errno ?: EIO : 0;
    lseek(part->fd, 0, SEEK_SET);
}

/* Returns what the client is told of the file. */
static json_t *store(const Request *request, E2bSandbox *sandbox, const Upload *upload,
                     GError **error)
{
    const char *name = request_query(request, "path") ?: upload->filename;
    g_autofree char *path = resolve(request, sandbox, "write", name, error);

    if (!path)
        return NULL;
    g_autoptr(Job) command = shell_files_write_job(path);

    command->stdin_fd = upload->fd;
    g_autoptr(Result) result =
        shell_files_write(sandbox->session, &sandbox->home, path, command, error);

    return result ? json_pack("{ss ss ss}", "name", strrchr(path, '/') + 1, "path", path, "type",
                              "file")
                  : NULL;
}

static json_t *store_part(const Request *request, E2bSandbox *sandbox, Upload upload, off_t offset,
                          GError **error)
{
    Part part = { ((Upload *)request->uploads->pdata[0])->fd, offset, upload.size };

    fiber_offload(upload.size, part_copy, &part);
    upload.fd = part.fd;
    if (part.failure)
        error_from_errno(error, part.failure, "cannot store the upload");
    json_t *stored = part.failure ? NULL : store(request, sandbox, &upload, error);

    memfile_close(&part.fd);
    return stored;
}

void transfer_upload(Request *request)
{
    E2bSandbox *sandbox = e2b_sandbox_enter(request);
    g_autoptr(json_t) stored = json_array();
    off_t offset = 0;
    g_autoptr(GError) error = NULL;

    if (!sandbox)
        return;
    /* Stopping when the client leaves would leave half a file. */
    fiber_shield(TRUE);
    request_unpack_upload(request, &error);
    for (guint i = 0; i < request->uploads->len && !error; i++) {
        const Upload *upload = request->uploads->pdata[i];

        if (!*upload->name || g_str_equal(upload->name, "file"))
            json_array_append_new(stored,
                                  request->uploads->len == 1
                                      ? store(request, sandbox, upload, &error)
                                      : store_part(request, sandbox, *upload, offset, &error));
        offset += (off_t)upload->size;
    }
    if (!error)
        request_reply_json(request, 200, g_steal_pointer(&stored));
    else if (error->code == ERROR_TOO_LARGE || g_str_has_suffix(error->message, g_strerror(ENOSPC)))
        request_fail_with(request, 507, "too_large", "%s", error->message);
    else
        e2b_fail(request, sandbox, error);
}
