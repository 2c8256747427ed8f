/* Running code and shell commands, in both dialects. */
#include "dialects/executions.h"
#include "core/error.h"
#include "dialects/azure/azure.h"
#include "http/long_poll.h"

enum {
    DEFAULT_TIMEOUT_MS = 220000,
    MAX_ID_BYTES = 128,
};

/* How the client wants its answer. */
typedef struct {
    gboolean is_shell;
    gboolean is_asynchronous;
    gboolean value_as_text;
    double max_stream_chars;
} AnswerFormat;

typedef struct {
    Job *job;
    AnswerFormat format;
} ExecuteParams;

void azure_free_execution(void *execution)
{
    job_unref(((ExecuteParams *)execution)->job);
    g_free(execution);
}

/* `*index` is that of the field's value among the NULL-terminated `names`, in any letter case. */
static gboolean read_choice(const json_t *body, const char *field, const char *const *names,
                            int *index, GError **error)
{
    const char *value = names[0];

    if (!json_read_string(body, field, &value, error))
        return FALSE;
    for (*index = 0; names[*index]; ++*index) {
        if (g_ascii_strcasecmp(value, names[*index]) == 0)
            return TRUE;
    }
    g_autofree char *list = g_strjoinv(", ", (char **)names);
    return error_set(error, ERROR_INVALID, "'%s' must be one of %s", field, list);
}

static gboolean read_code(Job *job, const json_t *body, GError **error)
{
    enum {
        INLINE,
        INLINE_TEXT,
        INLINE_BASE64
    };
    static const char *const types[] = { "Inline", "InlineText", "InlineBase64", NULL };
    int type;

    if (!read_choice(body, "codeInputType", types, &type, error) ||
        !json_read_bytes(body, "code", &job->code, error))
        return FALSE;
    if (!job->code || type != INLINE_BASE64)
        return TRUE;
    g_autoptr(GBytes) text = job->code;
    job->code = base64_decode(g_bytes_get_data(text, NULL), g_bytes_get_size(text));
    return job->code || error_set(error, ERROR_INVALID, "'code' must be base64");
}

static gboolean read_job(Job *job, const json_t *body, GError **error)
{
    const char *line = NULL;

    if (!read_code(job, body, error) || !json_read_string(body, "shellCommand", &line, error) ||
        !json_read_strings(body, "execCommandAndArgs", &job->command, error) ||
        !json_read_bytes(body, "stdin", &job->stdin_data, error) ||
        !json_read_seconds(body, "timeoutInSeconds", &job->timeout_ms, error))
        return FALSE;
    if (job->command && !*job->command)
        g_clear_pointer(&job->command, g_strfreev);
    if (!!job->code + !!line + !!job->command != 1)
        return error_set(error, ERROR_INVALID,
                         "give one of 'code', 'shellCommand' and 'execCommandAndArgs'");
    if (line)
        job->command = g_strdupv((char *[]){ "bash", "-c", (char *)line, NULL });
    return TRUE;
}

static gboolean read_format(AnswerFormat *format, const json_t *body, GError **error)
{
    static const char *const types[] = { "Synchronous", "Asynchronous", NULL };

    format->max_stream_chars = G_MAXINT;
    return read_choice(body, "executionType", types, &format->is_asynchronous, error) &&
           json_read_boolean(body, "returnJupyterFormatExecutionResult", &format->value_as_text,
                             error) &&
           json_read_number(body, "outputStreamsMaxLength", &format->max_stream_chars, error) &&
           (format->max_stream_chars >= 0 ||
            error_set(error, ERROR_INVALID, "'outputStreamsMaxLength' may not be negative"));
}

void *azure_decode_execution(const Request *request, GError **error)
{
    static const char *const fields[] = {
        "code",
        "codeInputType",
        "executionType",
        "timeoutInSeconds",
        "shellCommand",
        "execCommandAndArgs",
        "stdin",
        "outputStreamsMaxLength",
        "returnJupyterFormatExecutionResult",
        "identifier", /* Semantic Kernel repeats the query's */
        NULL,
    };
    const json_t *body = json_object_get(request->json, "properties") ?: request->json;
    g_autoptr(Job) job = job_new();
    ExecuteParams params = { NULL };

    if (!translate_check_fields(body, fields, error) || !read_job(job, body, error) ||
        !read_format(&params.format, body, error) ||
        !translate_check_job(job, DEFAULT_TIMEOUT_MS, request, error))
        return NULL;
    params.format.is_shell = job->command != NULL;
    params.job = g_steal_pointer(&job);
    return g_memdup2(&params, sizeof params);
}

static json_t *encode_stream(const Result *result, Stream stream, const AnswerFormat *format)
{
    json_t *string = translate_stream(result, stream);
    const char *text = json_string_value(string), *end = text;
    gsize size = json_string_length(string);

    if (size <= format->max_stream_chars)
        return string;
    for (gsize left = (gsize)format->max_stream_chars; left && end < text + size; left--)
        end = g_utf8_next_char(end);
    json_string_setn_nocheck(string, text, end - text);
    return string;
}

static json_t *encode_outcome(const Result *result, const AnswerFormat *format,
                              const char *value_field)
{
    return json_pack("{so so so sI}", "stdout", encode_stream(result, STREAM_STDOUT, format),
                     "stderr", encode_stream(result, STREAM_STDERR, format), value_field,
                     azure_value(result, format->value_as_text), "executionTimeInMilliseconds",
                     (json_int_t)result->wall_ms);
}

static json_t *encode_legacy(const Result *result, const Request *request)
{
    json_t *properties =
        encode_outcome(result, &((ExecuteParams *)request->input)->format, "result");

    json_object_set_new(properties, "status",
                        json_string(result->status == STATUS_OK ? "Success" : "Failure"));
    return json_pack("{so}", "properties", properties);
}

void azure_execute_legacy(Request *request)
{
    const ExecuteParams *params = request->input;

    if (params->format.is_asynchronous) {
        request_fail_with(request, 400, "invalid_request",
                          "code/execute is synchronous; post to executions instead");
        return;
    }
    const Session *session = azure_use_session(request, params->format.is_shell);
    if (session)
        translate_run(request, session->sandbox, params->job, encode_legacy);
}

static json_t *encode_status(const Result *result, const AnswerFormat *format)
{
    if (!result)
        return json_string("Running");
    if (format->is_shell)
        return json_sprintf("%d", result->exit_status);
    return json_string(result->status == STATUS_OK ? "Succeeded" : "Failed");
}

static void reply_execution(Request *request, const Execution *execution)
{
    const Result *result = execution->result;
    const AnswerFormat *format = execution->data;
    json_t *error = result && result->error && !format->is_shell
                        ? json_pack("{s{ss ss}}", "error", "code", status_names[result->status],
                                    "message", result->error)
                        : NULL;

    request_add_header(request, "operation-id", execution->id);
    request_reply_json(request, 200,
                       json_pack("{ss ss ss so so* so*}", "id", execution->id, "identifier",
                                 request_query(request, "identifier"), "executionType",
                                 format->is_asynchronous ? "Asynchronous" : "Synchronous", "status",
                                 encode_status(result, format), "result",
                                 result ? encode_outcome(result, format, "executionResult") : NULL,
                                 "error", error));
}

static gboolean attempt_reply(Request *request, gboolean expired)
{
    const Execution *execution = request->data;

    if (execution->result && !translate_fail_if_unavailable(request, execution->result))
        reply_execution(request, execution);
    return execution->result != NULL;
}

/* Relative to the request's own URL, which a proxy may have changed. */
static void add_location(Request *request, const char *id)
{
    g_autofree char *name = g_uri_escape_string(id, NULL, FALSE);
    g_autofree char *identifier =
        g_uri_escape_string(request_query(request, "identifier"), NULL, FALSE);
    g_autofree char *location = g_strdup_printf("executions/%s?api-version=%s&identifier=%s", name,
                                                request_query(request, "api-version"), identifier);

    request_add_header(request, "Operation-Location", location);
}

/* A later session with the same identifier must not find this one's executions. */
static char *owner_new(const Session *session)
{
    /* The table of executions keeps many thousands of these, and a pool's path can be long. */
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, session->id, -1);

    return g_strdup_printf("%s %" G_GINT64_FORMAT, digest, session->created_us);
}

static void on_session_ended(Session *session)
{
    g_autofree char *owner = owner_new(session);

    executions_forget_owner(session->data, owner);
}

static gboolean was_turned_away(const Execution *execution)
{
    const Result *result = execution->result;

    return result && (result->refusal == REFUSAL_BUSY || result->refusal == REFUSAL_NOT_SENT);
}

/* A repeated `operation-id` gets the first request's execution, unless that never started. */
static Execution *start_once(Request *request, Session *session, GError **error)
{
    const ExecuteParams *params = request->input;
    g_autofree char *owner = owner_new(session);
    g_autofree char *id =
        g_strdup(request_header(request, "operation-id")) ?: g_uuid_string_random();

    if (!*id || strlen(id) > MAX_ID_BYTES) {
        error_set(error, ERROR_INVALID, "'operation-id' must have 1 to %d bytes", MAX_ID_BYTES);
        return NULL;
    }
    Execution *execution = executions_find(request->state, owner, id, error);
    if (execution && was_turned_away(execution))
        executions_forget(request->state, execution);
    else if (!g_error_matches(*error, CINDERBOX_ERROR, ERROR_NOT_FOUND))
        return execution;
    g_clear_error(error);
    ExecutionOptions spec = { owner, id, .reservation = request_reserve(request, error),
                              .free_data = g_free };

    if (!spec.reservation)
        return NULL;
    spec.data = g_memdup2(&params->format, sizeof(AnswerFormat));
    /* Here, because a session that has outlasted a restart is not opened again. */
    session_adopt(session, &(SessionSpec){ .data = request->state, .ended = on_session_ended });
    return executions_start(request->state, &spec, session, params->job);
}

void azure_execute(Request *request)
{
    const ExecuteParams *params = request->input;
    Session *session = azure_use_session(request, params->format.is_shell);
    g_autoptr(GError) error = NULL;

    if (!session)
        return;
    Execution *execution = start_once(request, session, &error);
    if (!execution) {
        request_fail(request, error);
        return;
    }
    add_location(request, execution->id);
    if (params->format.is_asynchronous)
        reply_execution(request, execution);
    else
        waiters_add(&execution_attach(execution, request)->waiters, request, WAIT_FOREVER,
                    attempt_reply);
}

void azure_show_execution(Request *request)
{
    const Session *session = azure_find_session(request);
    g_autoptr(GError) error = NULL;

    if (!session)
        return;
    g_autofree char *owner = owner_new(session);
    const Execution *execution =
        executions_find(request->state, owner, request_param(request, "id"), &error);

    if (execution)
        reply_execution(request, execution);
    else
        request_fail(request, error);
}
