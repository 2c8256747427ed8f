/* Executions: starting one exactly once, waiting for it and killing it. */
#include "core/error.h"
#include "dialects/runloop/runloop.h"
#include "http/long_poll.h"

enum {
    MAX_WAIT_MS = 25000,
    MAX_ID_BYTES = 128,
};

/* What all three ways to execute ask for. Its strings are the request's. */
typedef struct {
    const char *line;
    const char *id;
    gboolean attach_stdin;
} ExecuteParams;

static gboolean read_params(Request *request, ExecuteParams *params, GError **error)
{
    static const char *const fields[] = { "command", "command_id", "optimistic_timeout",
                                          "attach_stdin", NULL };
    const json_t *body = request->json;

    if (!translate_check_fields(body, fields, error) ||
        !translate_require_string(body, "command", &params->line, error) ||
        !json_read_string(body, "command_id", &params->id, error) ||
        !json_read_boolean(body, "attach_stdin", &params->attach_stdin, error))
        return FALSE;
    if (!params->id || !*params->id)
        params->id = request_own(request, runloop_id(request, "exe_"), g_free);
    return strlen(params->id) <= MAX_ID_BYTES ||
           error_set(error, ERROR_INVALID, "'command_id' is longer than %d bytes", MAX_ID_BYTES);
}

static Execution *start_execution(Request *request, Devbox *devbox, const ExecuteParams *params,
                                  GError **error)
{
    g_autoptr(Job) job = command_job(devbox->launch, params->line);
    ExecutionOptions options = { .id = params->id };

    if (!execution_prepare(&options, job, params->attach_stdin, request, error))
        return NULL;
    return command_start(devbox, &(Step){ job, (char *)params->line, SOURCE_EXEC }, options);
}

/* The execution that the request starts or repeats, attached; or NULL, and the request has failed.
 */
static Execution *start_once(Request *request)
{
    Executions *executions = ((Runloop *)request->state)->executions;
    g_autoptr(GError) error = NULL;
    ExecuteParams params = { NULL };
    Execution *execution = NULL;

    if (read_params(request, &params, &error))
        execution = executions_find(executions, request_param(request, "id"), params.id, &error);
    if (g_error_matches(error, CINDERBOX_ERROR, ERROR_NOT_FOUND)) {
        Devbox *devbox = devbox_use(request);

        if (!devbox)
            return NULL;
        g_clear_error(&error);
        execution = start_execution(request, devbox, &params, &error);
    } else if (execution && !g_str_equal(((Command *)execution->data)->label, params.line)) {
        error_set(&error, ERROR_INVALID,
                  "this 'command_id' or idempotency key has been used for another command");
    }
    if (!error)
        return execution_attach(execution, request);
    request_fail(request, error);
    return NULL;
}

static const char *status_of(const Execution *execution)
{
    return execution->result ? "completed" : "running";
}

static gboolean read_last_lines(Request *request, guint64 *lines)
{
    *lines = DEFAULT_LAST_LINES;
    return runloop_read_query(request, "last_n", lines);
}

static void reply_execution(Request *request)
{
    static const char *const flags[N_STREAMS] = { "stdout_truncated", "stderr_truncated" };
    const Execution *execution = request->data;
    guint64 lines;

    if (!read_last_lines(request, &lines))
        return;
    json_t *view = json_pack("{ss ss ss}", "devbox_id", execution->owner, "execution_id",
                             execution->id, "status", status_of(execution));

    if (execution->result)
        json_object_set_new(view, "exit_status", json_integer(execution->result->exit_status));
    for (Stream stream = 0; execution->result && stream < N_STREAMS; stream++) {
        gboolean truncated;

        json_object_set_new(view, stream_names[stream],
                            output_tail(execution, stream, lines, &truncated));
        json_object_set_new(view, flags[stream], json_boolean(truncated));
    }
    request_reply_json(request, 200, view);
}

static gboolean attempt_optimistic(Request *request, gboolean expired)
{
    if (!expired && !((Execution *)request->data)->result)
        return FALSE;
    reply_execution(request);
    return TRUE;
}

void command_execute(Request *request)
{
    g_autoptr(GError) error = NULL;
    double seconds = MAX_WAIT_MS / 1e3;
    guint64 lines;

    if (!json_read_number(request->json, "optimistic_timeout", &seconds, &error)) {
        request_fail(request, error);
        return;
    }
    Execution *execution = read_last_lines(request, &lines) ? start_once(request) : NULL;
    if (execution)
        waiters_add(&execution->waiters, request, (gint64)CLAMP(seconds * 1e3, 0, MAX_WAIT_MS),
                    attempt_optimistic);
}

void command_execute_async(Request *request)
{
    if (start_once(request))
        reply_execution(request);
}

static gboolean attempt_sync(Request *request, gboolean expired)
{
    const Execution *execution = request->data;

    if (execution->result)
        request_reply_json(request, 200, command_result_to_json(execution->result, request));
    return execution->result != NULL;
}

json_t *command_result_to_json(const Result *result, const Request *request)
{
    return json_pack("{ss si so so}", "devbox_id", request_param(request, "id"), "exit_status",
                     result->exit_status, "stdout", translate_stream(result, STREAM_STDOUT),
                     "stderr", translate_stream(result, STREAM_STDERR));
}

void command_execute_sync(Request *request)
{
    Execution *execution = start_once(request);

    if (execution)
        waiters_add(&execution->waiters, request, WAIT_FOREVER, attempt_sync);
}

void command_show(Request *request)
{
    if (command_find(request))
        reply_execution(request);
}

static gboolean attempt_status(Request *request, gboolean expired)
{
    const Execution *execution = request->data;

    if (execution->result || runloop_awaits(request, status_of(execution)))
        reply_execution(request);
    else if (expired)
        runloop_fail_expired_wait(request);
    else
        return FALSE;
    return TRUE;
}

void command_wait(Request *request)
{
    Execution *execution = command_find(request);
    gint64 timeout_ms = MAX_WAIT_MS;

    if (execution && runloop_read_wait(request, &timeout_ms))
        waiters_add(&execution->waiters, request, timeout_ms, attempt_status);
}

void command_kill(Request *request)
{
    Execution *execution = command_find(request);

    if (!execution)
        return;
    execution_kill(execution);
    reply_execution(request);
}
