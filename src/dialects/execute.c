/*
 * Two protocols share POST /execute, and the body's key tells them apart. `code` is a program for a
 * fresh sandbox. `command` runs among lasting files, which the other routes here reach.
 */
#include "base/fd.h"
#include "core/error.h"
#include "core/path.h"
#include "dialects/translate.h"

#define KIND "execute"
#define OUTPUT_DIR "output"

enum {
    CODE_TIMEOUT_MS = 30000,
    COMMAND_TIMEOUT_MS = 300000,
    /* Kubernetes' limit on a name. It bounds memory too, since expired names are remembered. */
    MAX_NAME_BYTES = 253,
};

/* An expression, so that it leaves no name behind in the program's namespace. */
static const char make_output_dir[] =
    "(lambda os: os.makedirs('" OUTPUT_DIR "', exist_ok=True) or "
    "os.environ.update(OUTPUT_DIR=os.path.abspath('" OUTPUT_DIR "')))(__import__('os'))";

/* Zero or less means the default. */
static gboolean read_timeout(Job *job, const json_t *body, GError **error)
{
    double seconds = 0;

    return json_read_number(body, "timeout_seconds", &seconds, error) &&
           (seconds <= 0 || json_read_seconds(body, "timeout_seconds", &job->timeout_ms, error));
}

/* The protocol keeps only the last part of each name. */
static gboolean read_files(Job *job, json_t *files, GError **error)
{
    g_autoptr(json_t) flat = json_is_object(files) ? json_object() : NULL;
    const char *name;
    json_t *content;

    json_object_foreach (files, name, content) {
        g_autofree char *base = g_path_get_basename(name);

        if (g_str_equal(base, OUTPUT_DIR))
            return error_set(error, ERROR_INVALID,
                             "'files' has one named '%s', which is the directory for output", base);
        if (json_object_get(flat, base))
            return error_set(error, ERROR_INVALID, "'files' has two files named '%s'", base);
        json_object_set(flat, base, content);
    }
    return job_read_files(job, flat ?: files, error);
}

static gboolean read_code(Job *job, const json_t *body, GError **error)
{
    static const char *const fields[] = { "code", "timeout_seconds", "requirements", "files",
                                          NULL };

    if (!json_read_bytes(body, "code", &job->code, error))
        return FALSE;
    if (!job->code || !g_bytes_get_size(job->code))
        return error_set(error, ERROR_INVALID, "either 'code' or 'command' is required");
    job->setup = g_bytes_new_static(make_output_dir, strlen(make_output_dir));
    job->whole_files = TRUE;
    return translate_check_fields(body, fields, error) &&
           json_read_strings(body, "requirements", &job->packages, error) &&
           read_files(job, json_object_get(body, "files"), error);
}

static gboolean read_command(Job *job, const json_t *body, const char *line, GError **error)
{
    static const char *const fields[] = { "command", "timeout_seconds", NULL };
    g_autoptr(GError) cause = NULL;

    return translate_check_fields(body, fields, error) &&
           (g_shell_parse_argv(line, NULL, &job->command, &cause) ||
            error_set(error, ERROR_INVALID, "'command' cannot be split into words: %.200s",
                      cause->message));
}

static void *decode(const Request *request, GError **error)
{
    const json_t *body = request->json;
    const char *line = NULL;
    g_autoptr(Job) job = job_new();

    if (!json_read_string(body, "command", &line, error) ||
        !(line ? read_command(job, body, line, error) : read_code(job, body, error)) ||
        !read_timeout(job, body, error) ||
        !translate_check_job(job, line ? COMMAND_TIMEOUT_MS : CODE_TIMEOUT_MS, request, error))
        return NULL;
    return g_steal_pointer(&job);
}

/* NULL if there are none. */
static json_t *encode_files(const Result *result)
{
    g_autoptr(json_t) files = json_object();

    for (guint i = 0; i < result->files->len; i++) {
        const OutputFile *file = result->files->pdata[i];

        if (file->data && g_str_has_prefix(file->path, OUTPUT_DIR "/"))
            json_object_set_new(files, file->path + sizeof OUTPUT_DIR, json_base64(file->data));
    }
    return json_object_size(files) ? g_steal_pointer(&files) : NULL;
}

static json_t *encode_code(const Result *result, const Request *request)
{
    gboolean exited = result->status == STATUS_OK || result->status == STATUS_ERROR ||
                      result->refusal == REFUSAL_SYNTAX;

    return json_pack(
        "{ss so so si sI so*}", "status", result->status == STATUS_OK ? "success" : "error",
        "stdout", translate_stream(result, STREAM_STDOUT), "stderr",
        translate_stream(result, STREAM_STDERR), "exit_code", exited ? result->exit_status : -1,
        "execution_time_ms", (json_int_t)result->wall_ms, "files_produced", encode_files(result));
}

static json_t *encode_command(const Result *result, const Request *request)
{
    return json_pack("{so so si sb}", "stdout", translate_stream(result, STREAM_STDOUT), "stderr",
                     translate_stream(result, STREAM_STDERR), "exit_code", result->exit_status,
                     "timed_out", result->status == STATUS_TIMEOUT);
}

/*
 * In this protocol a server is one sandbox, and clients name theirs in a header, for a router. Here
 * each such name is a session. Returns NULL if the request has failed.
 */
static Sandbox *use_session(Request *request)
{
    const char *name = request_header(request, "X-Sandbox-ID");
    SessionTable *sessions = request->context->sessions;
    SessionSpec spec = { KIND, name ?: "", .idle_ms = name ? 0 : IDLE_FOREVER,
                         .sandbox.preload = (char *[]){ NULL }, .is_durable = TRUE };
    g_autoptr(GError) error = NULL;

    if (strlen(spec.id) > MAX_NAME_BYTES) {
        request_fail_with(request, 400, "invalid_request", "X-Sandbox-ID is longer than %d bytes",
                          MAX_NAME_BYTES);
        return NULL;
    }
    Session *session = sessions_find(sessions, KIND, spec.id, &error);

    if (g_error_matches(error, CINDERBOX_ERROR, ERROR_NOT_FOUND)) {
        g_clear_error(&error);
        session = sessions_open(sessions, &spec, &error);
    }
    if (session)
        return request_hold(request, session)->sandbox;
    request_fail(request, error);
    return NULL;
}

static void execute(Request *request)
{
    Job *job = request->input;

    if (job->code) {
        translate_run(request, NULL, job, encode_code);
        return;
    }
    Sandbox *sandbox = use_session(request);
    if (sandbox)
        translate_run(request, sandbox, job, encode_command);
}

/* As use_session(), and puts the normalized `name` in the request's `data`. */
static Sandbox *use_path(Request *request, const char *name,
                         char *(*normalize)(const char *name, GError **error))
{
    g_autoptr(GError) error = NULL;

    /* A leading slash stands for the base directory. */
    if (!g_str_has_prefix(name, WORK_DIR "/") && !g_str_equal(name, WORK_DIR))
        name += strspn(name, "/");
    request->data = request_own(request, normalize(name, &error), g_free);
    if (request->data)
        return use_session(request);
    request_fail_with(request, 403, "forbidden", "%s", error->message);
    return NULL;
}

static void on_written(Call *call, void *data)
{
    Request *request = data;

    if (call->error)
        request_fail(request, call->error);
    else
        request_reply_json(request, 200, json_pack("{ss+}", "message", "wrote ", request->data));
}

static void upload(Request *request)
{
    Upload *file = request_upload(request, "file");

    if (!file || !file->filename) {
        request_fail_with(request, 400, "invalid_request",
                          "the form needs a part 'file' with a file name");
        return;
    }
    Sandbox *sandbox = use_path(request, file->filename, path_normalize);
    if (sandbox)
        sandbox_submit(sandbox,
                       &(Call){ CALL_WRITE, .path = request->data, .fd = fd_steal(&file->fd),
                                .answer = on_written, .data = request });
}

static void download(Request *request)
{
    Sandbox *sandbox = use_path(request, request_param(request, "path"), path_normalize);

    if (sandbox)
        translate_send_file(request, sandbox, request->data);
}

static json_t *entry_to_json(const OutputFile *file)
{
    g_autofree char *name = g_path_get_basename(file->path);

    return json_pack("{ss sI ss sf}", "name", name, "size", (json_int_t)file->size, "type",
                     file->is_directory ? "directory" : "file", "mod_time",
                     file->modified_us / 1e6);
}

static void on_listed(Call *call, void *data)
{
    Request *request = data;
    g_autoptr(GError) missing = NULL;
    g_autoptr(GPtrArray) entries =
        call->error ? NULL : listing_select(call->files, request->data, FALSE, &missing);

    if (!entries) {
        request_fail(request, call->error ?: missing);
        return;
    }
    json_t *list = json_array();
    for (guint i = 0; i < entries->len; i++)
        json_array_append_new(list, entry_to_json(entries->pdata[i]));
    request_reply_json(request, 200, list);
}

static void on_searched(Call *call, void *data)
{
    Request *request = data;
    const char *path = request->data;

    if (call->error)
        request_fail(request, call->error);
    else
        request_reply_json(request, 200,
                           json_pack("{ss sb}", "path", request_param(request, "path"), "exists",
                                     !*path || listing_find(call->files, path)));
}

static void look_up(Request *request, AnswerFunc callback)
{
    Sandbox *sandbox = use_path(request, request_param(request, "path"), translate_directory);

    if (sandbox)
        sandbox_submit(sandbox, &(Call){ CALL_LIST, .answer = callback, .data = request });
}

static void list(Request *request)
{
    look_up(request, on_listed);
}

static void exists(Request *request)
{
    look_up(request, on_searched);
}

static void greet(Request *request)
{
    request_reply_json(request, 200,
                       json_pack("{ss ss}", "status", "ok", "message", "cinderbox is running"));
}

/* The code protocol reads `error`, and the command protocol `message`. */
static json_t *error_body(Request *request, guint status, const char *code, const char *message)
{
    return json_pack("{ss ss}", "error", message, "message", message);
}

static const Route routes[] = {
    { "POST", "/execute", execute, BODY_JSON, decode, (GDestroyNotify)job_unref },
    { "POST", "/upload", upload, BODY_FORM },
    { "GET", "/download/{path...}", download },
    { "GET", "/list/{path...}", list },
    { "GET", "/exists/{path...}", exists },
    { "GET", "/", greet },
    { NULL },
};

const Dialect execute_dialect = { KIND, routes, .error_body = error_body };
