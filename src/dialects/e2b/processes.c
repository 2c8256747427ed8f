/* The daemon's commands: starting one, following its output, feeding it and signalling it. */
#include <signal.h>

#include "core/error.h"
#include "dialects/e2b/e2b.h"
#include "http/long_poll.h"

enum {
    CHUNK_BYTES = 48 * 1024,
    /* No process has a pid above this. */
    MAX_LINUX_PID = 1 << 22,
};

/*
 * The shell becomes the command, so the line that it prints first is the command's pid. The SDKs
 * ask for a login shell, which would complain that Landlock keeps it from the host's profile.
 *
 * $1 is the directory. `cd` gets it as an absolute path, or might print it before the pid. $2 is
 * the command's own HOME, if it has one, which has no bearing on where it starts.
 */
static const char start_script[] =
    "case $1 in /*) cd \"$1\";; '~'|'~/'*) cd \"$HOME${1#?}\";; *) cd \"$HOME/$1\";; esac || exit;"
    "HOME=${2:-$HOME}; shift 2;"
    "if [ \"$1 $2\" = '/bin/bash -l' ] && [ -e /etc/profile ] && ! true 2>&- </etc/profile;"
    "then shift; set -- /bin/bash --noprofile \"$@\"; fi;"
    "echo $$; exec \"$@\"";

/* What an Execution of this dialect has as its `data`. */
typedef struct {
    E2bSandbox *sandbox; /* NULL once it has finished */
    json_t *view;        /* its `config` and `tag`, as they were given */
    guint pid;           /* 0 until it is known */
    gboolean sandbox_has_ended;
    guint readers;
} Process;

/* A client's place in the output. */
typedef struct {
    Executions *executions;
    Execution *execution;
    gsize offsets[N_STREAMS];
    gboolean has_begun;
} Reader;

/* The size of the line with the pid, or 0 if that has not come. */
static gsize read_pid(const Execution *execution)
{
    Process *process = execution->data;
    const GString *output = execution->output[STREAM_STDOUT];
    const char *newline = memchr(output->str, '\n', MIN(output->len, 16));

    if (newline && !process->pid)
        process->pid = g_ascii_strtoull(output->str, NULL, 10) % MAX_LINUX_PID;
    return newline ? newline + 1 - output->str : 0;
}

/* Takes `fields`. */
static void send_event(Request *request, const char *type, json_t *fields)
{
    connect_send(request, json_pack("{s{so}}", "event", type, fields));
}

/* Returns whether it has sent all that there is so far. */
static gboolean send_output(Request *request, Reader *reader, Stream stream)
{
    const GString *output = reader->execution->output[stream];
    gsize *offset = &reader->offsets[stream];

    if (stream == STREAM_STDOUT && !*offset && !(*offset = read_pid(reader->execution)))
        return TRUE;
    while (*offset < output->len && !request_is_congested(request)) {
        g_autoptr(GBytes) chunk =
            g_bytes_new_static(output->str + *offset, MIN(output->len - *offset, CHUNK_BYTES));

        *offset += g_bytes_get_size(chunk);
        send_event(request, "data", json_pack("{so}", stream_names[stream], json_base64(chunk)));
    }
    return *offset == output->len;
}

/* In the words of Go, in which E2B's daemon is written. */
static json_t *end_of(const Result *result)
{
    gboolean was_killed = result->exit_status == 128 + SIGKILL;
    g_autofree char *status = was_killed ? g_strdup("signal: killed")
                                         : g_strdup_printf("exit status %d", result->exit_status);

    return json_pack("{si sb ss ss*}", "exitCode", was_killed ? -1 : result->exit_status, "exited",
                     !was_killed, "status", status, "error", result->exit_status ? status : NULL);
}

static void send_end(Request *request, const Reader *reader)
{
    const Execution *execution = reader->execution;
    const Result *result = execution->result;

    if (((Process *)execution->data)->sandbox_has_ended) {
        connect_end_stream(request, "unavailable", "The sandbox was not found");
    } else if (result->status == STATUS_UNAVAILABLE) {
        connect_end_stream(request,
                           result->refusal == REFUSAL_BUSY ? "resource_exhausted" : "internal",
                           result->error);
    } else if (result->status == STATUS_TIMEOUT) {
        connect_end_stream(request, "deadline_exceeded", result->error);
    } else if (!read_pid(execution)) {
        g_autofree char *why = g_strdup_printf("the command cannot start: %.1000s",
                                               execution->output[STREAM_STDERR]->str);

        connect_end_stream(request, "invalid_argument", g_strchomp(why));
    } else {
        send_event(request, "end", end_of(result));
        connect_end_stream(request, NULL, NULL);
    }
}

static gboolean attempt_output(Request *request, gboolean expired)
{
    Reader *reader = request->data;
    const Execution *execution = reader->execution;
    const Process *process = execution->data;

    if (execution->is_displaced) {
        request_abort_events(request);
        return TRUE;
    }
    read_pid(execution);
    if (!reader->has_begun && process->pid)
        send_event(request, "start", json_pack("{si}", "pid", process->pid));
    reader->has_begun = process->pid != 0;
    if (reader->has_begun && !(send_output(request, reader, STREAM_STDOUT) &&
                               send_output(request, reader, STREAM_STDERR)))
        return FALSE;
    if (execution->result)
        send_end(request, reader);
    return execution->result != NULL;
}

/* Nobody can ask for a command that has finished, so its last reader lets its output go. */
static void reader_free(void *data)
{
    g_autofree Reader *reader = data;
    Execution *execution = reader->execution;

    if (!--((Process *)execution->data)->readers && execution->result && !execution->is_displaced)
        executions_forget(reader->executions, execution);
}

/* As on E2B, a client gets what is printed from now on, and the command outlives the client. */
static void follow(Request *request, Execution *execution)
{
    Reader reader = { ((E2b *)request->state)->executions, execution_attach(execution, request) };

    for (Stream stream = 0; stream < N_STREAMS && read_pid(execution); stream++)
        reader.offsets[stream] = execution->output[stream]->len;
    ((Process *)execution->data)->readers++;
    request->data = request_own(request, g_memdup2(&reader, sizeof reader), reader_free);
    connect_begin_stream(request);
    request_on_drain(request, (Callback)waiters_wake, &execution->waiters);
    waiters_add(&execution->waiters, request, WAIT_FOREVER, attempt_output);
}

static void on_finished(Execution *execution)
{
    Process *process = execution->data;
    E2bSandbox *sandbox = g_steal_pointer(&process->sandbox);

    process->sandbox_has_ended = !sandbox->session->sandbox;
    g_queue_remove(&sandbox->processes, execution);
    g_clear_pointer(&process->view, json_decref);
}

static gboolean has_readers(const Execution *execution)
{
    return ((Process *)execution->data)->readers > 0;
}

static void process_free(void *data)
{
    g_autofree Process *process = data;

    json_decref(process->view);
}

static Job *read_command(const Request *request, const json_t *config, GError **error)
{
    const char *program, *cwd = NULL, *limit = request_header(request, "Connect-Timeout-Ms");
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_auto(GStrv) arguments = NULL;
    g_autoptr(Job) job = job_new();
    gint64 timeout_ms = limit ? g_ascii_strtoll(limit, NULL, 10) : 0;

    if (!translate_check_fields(config, (const char *[]){ "cmd", "args", "envs", "cwd", NULL },
                                error) ||
        !translate_require_string(config, "cmd", &program, error) ||
        !json_read_strings(config, "args", &arguments, error) ||
        !json_read_environment(config, "envs", &job->environment, error) ||
        !json_read_string(config, "cwd", &cwd, error))
        return NULL;
    g_strv_builder_add_many(words, "/bin/sh", "-c", start_script, "sh", cwd && *cwd ? cwd : ".",
                            g_environ_getenv(job->environment, "HOME") ?: "", program, NULL);
    job->environment = g_environ_unsetenv(job->environment, "HOME");
    if (arguments)
        g_strv_builder_addv(words, (const char **)arguments);
    job->command = g_strv_builder_end(words);
    job->timeout_ms = CLAMP(timeout_ms, 0, request->context->settings->limits.max_timeout_ms);
    return g_steal_pointer(&job);
}

static Execution *start(Request *request, E2bSandbox *sandbox, const json_t *message,
                        GError **error)
{
    g_autofree char *id = g_strdup_printf("%u", ++sandbox->serial);
    ExecutionOptions options = { sandbox->session->id,      id,
                                 .keeps_output = TRUE,      .finished = on_finished,
                                 .free_data = process_free, .is_wanted = has_readers };
    const json_t *config = json_object_get(message, "process");
    gboolean has_stdin = TRUE;
    const char *tag = NULL;

    if (json_object_get(message, "pty")) {
        error_set(error, ERROR_UNSUPPORTED, "cinderbox does not support PTYs");
        return NULL;
    }
    if (!translate_check_fields(message, (const char *[]){ "process", "tag", "stdin", NULL },
                                error) ||
        !json_read_boolean(message, "stdin", &has_stdin, error) ||
        !json_read_string(message, "tag", &tag, error) || !e2b_check_user(request, error))
        return NULL;
    g_autoptr(Job) job = read_command(request, config, error);

    if (!job || !execution_prepare(&options, job, has_stdin, request, error))
        return NULL;
    /* A remote back end may say nothing until the command is over, so there the pid is made up. */
    Process process = { sandbox,
                        json_pack("{so ss*}", "config", json_deep_copy(config), "tag", tag),
                        e2b_is_local(request) ? 0 : MAX_LINUX_PID + sandbox->serial };

    options.data = g_memdup2(&process, sizeof process);
    g_queue_push_tail(&sandbox->processes, executions_start(((E2b *)request->state)->executions,
                                                            &options, sandbox->session, job));
    return sandbox->processes.tail->data;
}

/* The command that a message's `process` selects, by its pid or its tag. */
static Execution *select_process(Request *request, E2bSandbox *sandbox, const json_t *message,
                                 GError **error)
{
    const json_t *selector = json_object_get(message, "process");
    const json_t *tag = json_object_get(selector, "tag");
    double pid = json_number_value(json_object_get(selector, "pid"));

    for (GList *link = sandbox->processes.head; link; link = link->next) {
        const Process *process = ((Execution *)link->data)->data;

        read_pid(link->data);
        if (tag ? json_equal(tag, json_object_get(process->view, "tag"))
                : pid && pid == process->pid)
            return link->data;
    }
    error_set(error, ERROR_NOT_FOUND, "there is no such command running");
    return NULL;
}

/* For a call that has one message, and is answered with a command's events. */
static void answer_with_events(Request *request, Execution *(*choose)(Request *, E2bSandbox *,
                                                                      const json_t *, GError **))
{
    g_autoptr(GError) error = NULL;
    const json_t *messages = connect_read_stream(request, &error);
    E2bSandbox *sandbox = e2b_sandbox_enter(request);

    if (!sandbox)
        return;
    Execution *execution =
        messages ? choose(request, sandbox, json_array_get(messages, 0), &error) : NULL;

    if (execution)
        follow(request, execution);
    else
        connect_fail_stream(request, error);
}

void process_start(Request *request)
{
    answer_with_events(request, start);
}

void process_connect(Request *request)
{
    answer_with_events(request, select_process);
}

void process_list(Request *request)
{
    const E2bSandbox *sandbox = e2b_sandbox_enter(request);

    if (!sandbox)
        return;
    json_t *listed = json_array();

    for (GList *link = sandbox->processes.head; link; link = link->next) {
        const Process *process = ((Execution *)link->data)->data;

        read_pid(link->data);
        if (!process->pid)
            continue;
        json_t *view = json_deep_copy(process->view);

        json_object_set_new(view, "pid", json_integer(process->pid));
        json_array_append_new(listed, view);
    }
    request_reply_json(request, 200, json_pack("{so}", "processes", listed));
}

/* Appends the bytes in a message's `input`. */
static gboolean read_input(const json_t *message, GByteArray *bytes, GError **error)
{
    const json_t *input = json_object_get(message, "input");
    const char *encoded = "";

    if (!translate_check_fields(input, (const char *[]){ "stdin", NULL }, error) ||
        !json_read_string(input, "stdin", &encoded, error))
        return FALSE;
    g_autoptr(GBytes) decoded = base64_decode(encoded, strlen(encoded));

    if (decoded)
        g_byte_array_append(bytes, g_bytes_get_data(decoded, NULL), g_bytes_get_size(decoded));
    return decoded || error_set(error, ERROR_INVALID, "'stdin' must be base64");
}

static StdinQueue *stdin_of(const Execution *execution, GError **error)
{
    if (!execution->stdin_queue)
        error_set(error, ERROR_INVALID, "the command was started without 'stdin'");
    return execution->stdin_queue;
}

/* `messages` is an array of those that may have an `input`. */
static gboolean feed(Request *request, Execution *execution, const json_t *messages, GError **error)
{
    g_autoptr(GByteArray) input = g_byte_array_new();

    for (gsize i = 0; i < json_array_size(messages); i++) {
        if (!read_input(json_object_get(json_array_get(messages, i), "data"), input, error))
            return FALSE;
    }
    g_autoptr(GBytes) bytes = g_byte_array_free_to_bytes(g_steal_pointer(&input));

    return stdin_of(execution, error) &&
           stdin_queue_write(execution->stdin_queue, bytes, request, error);
}

/* The stream is read whole before this is called, so the command gets it all at its end. */
void process_stream_input(Request *request)
{
    g_autoptr(GError) error = NULL;
    const json_t *messages = connect_read_stream(request, &error);
    const json_t *first = json_object_get(json_array_get(messages, 0), "start");
    E2bSandbox *sandbox = e2b_sandbox_enter(request);

    if (!sandbox)
        return;
    Execution *execution = messages ? select_process(request, sandbox, first, &error) : NULL;

    if (!execution || !feed(request, execution, messages, &error)) {
        connect_fail_stream(request, error);
        return;
    }
    connect_begin_stream(request);
    connect_send(request, json_object());
    connect_end_stream(request, NULL, NULL);
}

/* For a call that does something to a command, and has nothing to say. */
static void act_on_process(Request *request, gboolean (*act)(Request *, Execution *, GError **))
{
    E2bSandbox *sandbox = e2b_sandbox_enter(request);
    g_autoptr(GError) error = NULL;

    if (!sandbox)
        return;
    Execution *execution = select_process(request, sandbox, request->json, &error);

    if (execution && act(request, execution_attach(execution, request), &error))
        request_reply_json(request, 200, json_object());
    else
        e2b_fail(request, sandbox, error);
}

static gboolean send_input(Request *request, Execution *execution, GError **error)
{
    g_autoptr(json_t) messages = json_pack("[{sO}]", "data", request->json);

    return feed(request, execution, messages, error);
}

static gboolean close_stdin(Request *request, Execution *execution, GError **error)
{
    if (stdin_of(execution, error))
        stdin_queue_end(execution->stdin_queue);
    return execution->stdin_queue != NULL;
}

static gboolean send_signal(Request *request, Execution *execution, GError **error)
{
    const char *name = json_string_value(json_object_get(request->json, "signal"));
    g_auto(Call) call = { CALL_SIGNAL, execution->job, .fd = -1, .signo = SIGTERM };

    if (g_strcmp0(name, "SIGNAL_SIGTERM") == 0)
        return session_await(((Process *)execution->data)->sandbox->session, &call, error);
    if (g_strcmp0(name, "SIGNAL_SIGKILL") != 0)
        return error_set(error, ERROR_INVALID, "'signal' must be SIGNAL_SIGTERM or SIGNAL_SIGKILL");
    execution_kill(execution);
    return TRUE;
}

void process_send_input(Request *request)
{
    act_on_process(request, send_input);
}

void process_close_stdin(Request *request)
{
    act_on_process(request, close_stdin);
}

void process_send_signal(Request *request)
{
    act_on_process(request, send_signal);
}
