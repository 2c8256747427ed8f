#include "remote/remote.h"

#include "core/error.h"
#include "core/log.h"
#include "remote/driver.h"
#include "remote/input.h"
#include "remote/native.h"
#include "remote/snapshots.h"

enum {
    /* This host's cores say nothing of what the service can take. */
    DEFAULT_RUNS_AT_ONCE = 32,
};

typedef struct {
    Backend backend;
    const Provider *provider;
    void *service;
    Turnstile runs;
    guint snapshots; /* that the service has for us, or is yet to delete */
} Remote;

const char *spec_argument(const char *spec)
{
    const char *colon = strchr(spec, ':');

    return colon && colon[1] ? colon + 1 : NULL;
}

char *secret_read(const char *path, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autofree char *text = NULL;

    if (!g_file_get_contents(path, &text, NULL, &failure))
        error_set(error, ERROR_INVALID, "%s", failure->message);
    else if (!*g_strstrip(text))
        error_set(error, ERROR_INVALID, "%s is empty", path);
    else
        return g_strdup(g_str_has_prefix(text, "\xef\xbb\xbf") ? text + 3 : text);
    return NULL;
}

gint64 sandbox_lifetime_ms(const RemoteSandbox *sandbox)
{
    const Settings *settings = sandbox->base.settings;
    gint64 run_ms =
        sandbox->base.job ? job_total_timeout_ms(sandbox->base.job, &settings->limits) : 0;

    return settings->provision_timeout_ms + run_ms + settings->lease_ms;
}

gint64 sandbox_ready_deadline_us(const RemoteSandbox *sandbox)
{
    return g_get_monotonic_time() + sandbox->base.settings->provision_timeout_ms * 1000;
}

gint64 deadline_left_ms(gint64 deadline_us)
{
    return MAX(deadline_us - g_get_monotonic_time(), 0) / 1000;
}

gboolean sandbox_fail_late(const RemoteSandbox *sandbox, const char *state, GError **error)
{
    return error_set(error, ERROR_FAILED, "%s was not ready after %g s (--provision-timeout): %s",
                     sandbox->name, sandbox->base.settings->provision_timeout_ms / 1000.0, state);
}

static gboolean admit_run(RemoteSandbox *sandbox, GError **error)
{
    Remote *remote = (Remote *)sandbox->base.backend;
    const Limits *limits = &remote->backend.settings->limits;

    if (remote->runs.waiting.length >= limits->queue)
        return error_set(error, ERROR_BUSY, "%u runs are waiting already (--queue)",
                         remote->runs.waiting.length);
    if (!input_gather(sandbox->base.job, limits, error))
        return FALSE;
    /* Read for each run, because a tenant's may change. */
    remote->runs.room = limits->jobs ?: DEFAULT_RUNS_AT_ONCE;
    return sandbox->admitted = turnstile_enter(&remote->runs, error);
}

static gboolean remote_open_sandbox(BackendSandbox *base, GError **error)
{
    const Remote *remote = (Remote *)base->backend;
    RemoteSandbox *sandbox = (RemoteSandbox *)base;

    sandbox->service = remote->service;
    if ((base->job && !admit_run(sandbox, error)) || !fiber_check(error))
        return FALSE;
    if (!remote->provider->create(sandbox, error)) {
        /*
         * A 404 or 413 from creating a sandbox is our failure, not a mistake in the caller's Job.
         */
        if ((*error)->code != ERROR_BUSY && (*error)->code != ERROR_UNSUPPORTED)
            (*error)->code = ERROR_FAILED;
        return FALSE;
    }
    if (sandbox->transport && (base->job ? base->job->snapshot : base->spec.snapshot))
        return error_set(error, ERROR_INVALID, "that server is no cinderbox, and has no snapshots");
    if (sandbox->name)
        log_event(LOG_INFO, base->id, "sandbox_created", "%s %s", remote->backend.name,
                  sandbox->name);

    gboolean ready = base->job || (sandbox->transport ? driver_open_session
                                                      : native_open_session)(sandbox, error);
    sandbox->peer.reached = FALSE;
    g_clear_pointer(&base->spec.snapshot, snapshot_unref);
    return ready;
}

static gboolean send_call(RemoteSandbox *sandbox, Call *call, GError **error)
{
    return (sandbox->transport ? driver_perform : native_perform)(sandbox, call, error);
}

static gboolean write_each(RemoteSandbox *sandbox, const GPtrArray *inputs, GError **error)
{
    for (guint i = 0; i < inputs->len; i++) {
        const InputFile *file = inputs->pdata[i];
        g_auto(Call) write = { CALL_WRITE, .path = file->path, .fd = -1 };

        if (!call_set_content(&write, file->data, error) || !send_call(sandbox, &write, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean remote_perform(BackendSandbox *base, Call *call, GError **error)
{
    RemoteSandbox *sandbox = (RemoteSandbox *)base;

    if (call->interpreter || call->kind == CALL_RESET)
        return error_set(error, ERROR_UNSUPPORTED,
                         "this back end cannot restart a session's interpreter, or add one");
    if (call->kind == CALL_SIGNAL)
        return error_set(error, ERROR_UNSUPPORTED, "this back end cannot signal a command");
    if (call->kind == CALL_UNDO && sandbox->transport)
        return error_set(error, ERROR_UNSUPPORTED, "this back end cannot undo a cell");
    if (call->kind == CALL_SNAPSHOT)
        return remote_snapshot_take(sandbox, call, &((Remote *)base->backend)->snapshots, error);
    /* Reads the stdin of a session's Job. A run's was read already, in admit_run(). */
    if (call->job && !input_gather(call->job, &base->settings->limits, error))
        return FALSE;

    gboolean done =
        call->inputs ? write_each(sandbox, call->inputs, error) : send_call(sandbox, call, error);

    base->untouched = !sandbox->peer.reached;
    if (done && call->kind == CALL_RUN && call->job && call->result)
        log_event(LOG_INFO, call->job->run_id, "sandbox_finished", "%s in %.1f ms",
                  status_names[call->result->status], call->result->wall_ms);
    return done;
}

static void remote_renew(BackendSandbox *base)
{
    const Provider *provider = ((Remote *)base->backend)->provider;
    RemoteSandbox *sandbox = (RemoteSandbox *)base;
    g_autoptr(GError) error = NULL;

    if (!provider->renew || provider->renew(sandbox, &error))
        native_renew_session(sandbox, &error);
    if (error && !base->closing)
        log_event(LOG_WARNING, base->id, "renewal_failed", "%s: %s", provider->name,
                  error->message);
}

static gboolean clean_up(RemoteSandbox *sandbox, const Provider *provider, GError **error)
{
    if (sandbox->name)
        return provider->destroy(sandbox, error);
    return sandbox->transport ? driver_clean_up(sandbox, error)
                              : native_close_session(sandbox, error);
}

static void remote_close_sandbox(BackendSandbox *base)
{
    Remote *remote = (Remote *)base->backend;
    RemoteSandbox *sandbox = (RemoteSandbox *)base;
    g_autoptr(GError) error = NULL;

    if (!clean_up(sandbox, remote->provider, &error))
        log_event(LOG_WARNING, base->id, "cleanup_failed", "%s %s may be left behind: %s",
                  remote->backend.name, sandbox->name ?: "state", error->message);
    else if (sandbox->name)
        log_event(LOG_INFO, base->id, "sandbox_cleaned", "%s %s", remote->backend.name,
                  sandbox->name);
    if (sandbox->admitted)
        turnstile_leave(&remote->runs);
    peer_clear(&sandbox->peer);
    g_free(sandbox->name);
    g_free(sandbox->session_path);
}

static gboolean remote_describe(Backend *backend, Description *description, GError **error)
{
    const Remote *remote = (Remote *)backend;

    return !remote->provider->describe ||
           remote->provider->describe(remote->service, description, error);
}

static void remote_add_stats(Backend *backend, BackendStats *stats)
{
    stats->running += ((Remote *)backend)->runs.inside;
    stats->waiting += ((Remote *)backend)->runs.waiting.length;
}

static void remote_free(Backend *backend)
{
    g_autofree Remote *remote = (Remote *)backend;

    while (remote->snapshots)
        loop_iterate();
    remote->provider->clear(remote->service);
    g_free(remote->service);
}

Backend *remote_open(const Provider *provider, const char *spec, const Settings *settings,
                     GError **error)
{
    static const BackendClass class = {
        .sandbox_size = sizeof(RemoteSandbox),
        .open = remote_open_sandbox,
        .perform = remote_perform,
        .renew = remote_renew,
        .close = remote_close_sandbox,
        .describe = remote_describe,
        .add_stats = remote_add_stats,
        .free = remote_free,
    };
    Remote *remote = g_new0(Remote, 1);

    remote->backend = (Backend){ &class, settings, provider->name, provider->may_be_cinderbox };
    remote->provider = provider;
    remote->service = g_malloc0(provider->service_size);
    if (provider->configure(remote->service, spec, error) && fetch_init(error))
        return &remote->backend;
    remote_free(&remote->backend);
    g_prefix_error(error, "--backend %s: ", provider->name);
    return NULL;
}
