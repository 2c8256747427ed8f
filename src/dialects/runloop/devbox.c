/* The life of a devbox: initializing, running, and then shutdown or failure. */
#include "core/error.h"
#include "dialects/runloop/runloop.h"
#include "http/long_poll.h"

enum {
    MAX_ENDED = 1024, /* an older one is merely unknown */
};

Devbox *devbox_ref(Devbox *devbox)
{
    return g_rc_box_acquire(devbox);
}

static void devbox_clear(void *data)
{
    Devbox *devbox = data;

    timer_free(devbox->lifetime);
    launch_free(devbox->launch);
    json_decref(devbox->view);
    g_free(devbox->id);
    g_free(devbox->home);
}

void devbox_unref(void *devbox)
{
    g_rc_box_release_full(devbox, devbox_clear);
}

const char *devbox_status(const Devbox *devbox)
{
    return json_string_value(json_object_get(devbox->view, "status"));
}

static json_int_t now_ms(void)
{
    return g_get_real_time() / 1000;
}

/* Replies share the view's values, so each is replaced and never changed. */
static void set_status(Devbox *devbox, const char *status)
{
    json_t *transitions = json_copy(json_object_get(devbox->view, "state_transitions"));

    json_array_append_new(transitions,
                          json_pack("{ss sI}", "status", status, "transition_time_ms", now_ms()));
    json_object_set_new(devbox->view, "state_transitions", transitions);
    json_object_set_new(devbox->view, "status", json_string(status));
    waiters_wake(&devbox->waiters);
}

static void remember_ended(Runloop *runloop, Devbox *devbox)
{
    g_queue_push_tail(&runloop->ended, devbox);
    if (runloop->ended.length <= MAX_ENDED)
        return;
    Devbox *oldest = g_queue_pop_head(&runloop->ended);

    executions_forget_owner(runloop->executions, oldest->id);
    g_queue_unlink(&runloop->by_age, &oldest->link);
    g_hash_table_remove(runloop->devboxes, oldest->id);
}

static void on_ended(Session *session)
{
    Devbox *devbox = session->data;

    devbox->session = NULL;
    timer_stop(devbox->lifetime);
    g_clear_pointer(&devbox->launch, launch_free);
    if (session->expired)
        json_object_set_new(devbox->view, "shutdown_reason", json_string("idle"));
    json_object_set_new(devbox->view, "end_time_ms", json_integer(now_ms()));
    set_status(devbox, json_object_get(devbox->view, "failure_reason") ? "failure" : "shutdown");
    remember_ended(devbox->runloop, devbox);
}

static void end(Devbox *devbox, const char *field, const char *reason)
{
    if (!devbox->session)
        return;
    json_object_set_new(devbox->view, field, json_string(reason));
    session_close(devbox->session);
}

void devbox_shut_down(Devbox *devbox, const char *reason)
{
    end(devbox, "shutdown_reason", reason);
}

static void on_lifetime_over(void *devbox)
{
    devbox_shut_down(devbox, "keep_alive_timeout");
}

static void step_finished(Devbox *devbox, Source source, const Result *result);

static void command_free(void *data)
{
    g_autofree Command *command = data;

    devbox_unref(command->devbox);
    g_queue_clear_full(&command->inputs, g_free);
    g_free(command->label);
}

static void on_finished(Execution *execution)
{
    Command *command = execution->data;

    if (command->source != SOURCE_EXEC)
        step_finished(command->devbox, command->source, execution->result);
}

Execution *command_start(Devbox *devbox, const Step *step, ExecutionOptions options)
{
    Command command = { devbox_ref(devbox), g_strdup(step->label), step->source };

    options.owner = devbox->id;
    options.keeps_output = TRUE;
    options.data = g_memdup2(&command, sizeof command);
    options.finished = on_finished;
    options.free_data = command_free;
    return executions_start(devbox->runloop->executions, &options, devbox->session, step->job);
}

static void take_next_step(Devbox *devbox)
{
    Step *step = g_queue_pop_head(&devbox->launch->steps);

    if (!step || step->source == SOURCE_ENTRYPOINT) {
        g_clear_pointer(&devbox->launch->reservation, reservation_free);
        set_status(devbox, "running");
    }
    if (!step)
        return;
    g_autofree char *id = text_random("exe_", 32);

    command_start(devbox, step, (ExecutionOptions){ .id = id });
    step_free(step);
}

static void step_finished(Devbox *devbox, Source source, const Result *result)
{
    if (result->status != STATUS_OK)
        end(devbox, "failure_reason",
            result->status == STATUS_MEMORY_LIMIT   ? "out_of_memory"
            : g_strcmp0(result->limit, "disk") == 0 ? "out_of_disk"
                                                    : "execution_failed");
    else if (source == SOURCE_ENTRYPOINT)
        devbox_shut_down(devbox, "entrypoint_exit");
    else if (devbox->session)
        take_next_step(devbox);
}

static void copy_field(Devbox *devbox, const json_t *fields, const char *name)
{
    const json_t *value = json_object_get(fields, name);

    if (value && !json_is_null(value))
        json_object_set_new(devbox->view, name, json_deep_copy(value));
}

void devbox_label(Devbox *devbox, const json_t *fields)
{
    copy_field(devbox, fields, "name");
    copy_field(devbox, fields, "metadata");
}

Devbox *devbox_start(Runloop *runloop, const char *id, Launch *launch, const json_t *fields,
                     GError **error)
{
    Devbox *devbox = g_rc_box_new(Devbox);
    SessionSpec spec = {
        "runloop",
        id,
        .idle_ms = launch->idle_ms ?: IDLE_FOREVER,
        .sandbox = { .preload = (char *[]){ NULL }, .environment = launch->environment },
        .data = devbox,
        .ended = on_ended,
    };

    *devbox = (Devbox){
        runloop,
        g_strdup(id),
        json_pack("{ss sI s[] s{} s{} s[]}", "id", id, "create_time_ms", now_ms(), "capabilities",
                  "launch_parameters", "metadata", "state_transitions"),
        .launch = launch,
        .lifetime = timer_new(on_lifetime_over, devbox),
        .link.data = devbox,
    };
    devbox->session = sessions_open(runloop->context->sessions, &spec, error);
    if (!devbox->session) {
        devbox_unref(devbox);
        return NULL;
    }
    g_hash_table_insert(runloop->devboxes, devbox->id, devbox);
    g_queue_push_tail_link(&runloop->by_age, &devbox->link);
    devbox_label(devbox, fields);
    copy_field(devbox, fields, "launch_parameters");
    if (!launch->idle_ms)
        timer_start(devbox->lifetime, launch->alive_ms);
    set_status(devbox, "initializing");
    take_next_step(devbox);
    return devbox;
}

Devbox *devbox_find(Request *request)
{
    const char *id = request_param(request, "id");
    Devbox *devbox = g_hash_table_lookup(((Runloop *)request->state)->devboxes, id);

    if (devbox)
        return request_own(request, devbox_ref(devbox), devbox_unref);
    request_fail_with(request, 404, "not_found", "there is no devbox '%.200s'", id);
    return NULL;
}

Devbox *devbox_use(Request *request)
{
    Devbox *devbox = devbox_find(request);

    if (!devbox)
        return NULL;
    if (g_str_equal(devbox_status(devbox), "running")) {
        request_hold(request, devbox->session);
        return devbox;
    }
    request_fail_with(request, 409, devbox->session ? "devbox_starting" : "devbox_ended",
                      "the devbox is not running: its status is '%s'", devbox_status(devbox));
    return NULL;
}

Execution *command_find(Request *request)
{
    const Devbox *devbox = devbox_find(request);
    g_autoptr(GError) error = NULL;

    if (!devbox)
        return NULL;
    Execution *execution = executions_find(devbox->runloop->executions, devbox->id,
                                           request_param(request, "execution"), &error);
    if (execution)
        return execution_attach(execution, request);
    request_fail(request, error);
    return NULL;
}
