/*
 * The life of a sandbox: running until its timeout, and then killed or paused. A paused one keeps
 * its session, so that nothing is lost. With --state it sleeps on disk, as any idle session does.
 */
#include "core/error.h"
#include "dialects/e2b/e2b.h"
#include "service/branches.h"

static const json_t *term(const E2bSandbox *sandbox, const char *name)
{
    return json_object_get(sandbox->terms, name);
}

static gint64 term_ms(const E2bSandbox *sandbox, const char *name)
{
    return (gint64)json_number_value(term(sandbox, name)) * 1000;
}

gint64 e2b_sandbox_expires_us(const E2bSandbox *sandbox)
{
    gint64 retention_ms = term_ms(sandbox, "pausedRetentionSeconds");

    return sandbox->is_paused && retention_ms ? sandbox->ends_us + retention_ms * 1000 : 0;
}

/* After any change: sets the timer, and leaves with the session what a later server would need. */
static void settle(E2bSandbox *sandbox)
{
    gint64 due_us = sandbox->is_paused ? e2b_sandbox_expires_us(sandbox) : sandbox->ends_us;

    if (due_us)
        timer_start(sandbox->timer, MAX(due_us - g_get_real_time(), 0) / 1000);
    else
        timer_stop(sandbox->timer);
    session_set_details(sandbox->session,
                        json_pack("{so sb sb sI}", "terms", json_deep_copy(sandbox->terms),
                                  "is_paused", sandbox->is_paused, "must_reboot",
                                  sandbox->must_reboot, "ends_us", (json_int_t)sandbox->ends_us));
}

void e2b_sandbox_set_timeout(E2bSandbox *sandbox, gint64 timeout_ms)
{
    sandbox->ends_us = g_get_real_time() + timeout_ms * 1000;
    settle(sandbox);
}

void e2b_sandbox_set_retention(E2bSandbox *sandbox, gint64 retention_ms)
{
    json_object_set_new(sandbox->terms, "pausedRetentionSeconds",
                        retention_ms ? json_integer(retention_ms / 1000) : json_null());
    if (sandbox->is_paused)
        sandbox->ends_us = g_get_real_time();
    settle(sandbox);
}

void e2b_sandbox_pause(E2bSandbox *sandbox, gboolean keeps_memory)
{
    sandbox->is_paused = TRUE;
    sandbox->must_reboot = !keeps_memory;
    e2b_sandbox_set_timeout(sandbox, 0);
}

static void on_time_over(void *data)
{
    E2bSandbox *sandbox = data;

    if (!sandbox->is_paused && json_is_true(term(sandbox, "autoPause")))
        e2b_sandbox_pause(sandbox, !json_is_false(term(sandbox, "autoPauseMemory")));
    else
        session_close(sandbox->session);
}

/* Starts over from the files alone. */
static gboolean reboot(E2bSandbox *sandbox, GError **error)
{
    g_auto(Call) call = { CALL_SNAPSHOT, .fd = -1, .files_only = TRUE };
    GList *link;

    while ((link = sandbox->contexts.head)) {
        if (!code_context_remove(sandbox, link->data, error))
            return FALSE;
    }
    return session_await(sandbox->session, &call, error) &&
           session_restore(sandbox->session, call.snapshot, error);
}

gboolean e2b_sandbox_resume(E2bSandbox *sandbox, gboolean keeps_memory, gint64 timeout_ms,
                            GError **error)
{
    /* While this is set, `autoResume` lets no request in. */
    sandbox->must_reboot |= !keeps_memory;
    gboolean is_ready = !sandbox->must_reboot || reboot(sandbox, error);

    /* After a failure, the next attempt gets the sandbox as it is, which is better than none. */
    sandbox->must_reboot = FALSE;
    if (!is_ready)
        return FALSE;
    sandbox->is_paused = FALSE;
    e2b_sandbox_set_timeout(sandbox, timeout_ms);
    return TRUE;
}

static void sandbox_free(void *data)
{
    g_autofree E2bSandbox *sandbox = data;

    json_decref(sandbox->terms);
    timer_free(sandbox->timer);
    g_free(sandbox->home);
    g_queue_clear_full(&sandbox->contexts, code_context_unref);
    g_queue_clear(&sandbox->processes);
}

static E2bSandbox *sandbox_new_with(const json_t *terms)
{
    E2bSandbox *sandbox = g_new(E2bSandbox, 1);

    *sandbox = (E2bSandbox){ .terms = json_deep_copy(terms),
                             .timer = timer_new(on_time_over, sandbox),
                             .connects.room = 1 };
    return sandbox;
}

void e2b_sandboxes_adopt(const Context *context)
{
    g_autoptr(GPtrArray) sessions = sessions_list(context->sessions, E2B_KIND);

    for (guint i = 0; i < sessions->len; i++) {
        Session *session = sessions->pdata[i];
        const json_t *details = session->details;
        E2bSandbox *sandbox = sandbox_new_with(json_object_get(details, "terms"));

        sandbox->session = session;
        sandbox->is_paused = json_is_true(json_object_get(details, "is_paused"));
        sandbox->must_reboot = json_is_true(json_object_get(details, "must_reboot"));
        sandbox->ends_us = json_integer_value(json_object_get(details, "ends_us"));
        session_adopt(session, &(SessionSpec){ .data = sandbox, .free_data = sandbox_free });
        if (sandbox->terms)
            settle(sandbox);
        else
            session_close(session);
    }
}

E2bSandbox *e2b_sandbox_open(const Context *context, const json_t *terms, const SandboxSpec *spec,
                             gint64 timeout_ms, GError **error)
{
    E2bSandbox *sandbox = sandbox_new_with(terms);
    SessionSpec session = { E2B_KIND,        .idle_ms = IDLE_FOREVER,   .sandbox = *spec,
                            .data = sandbox, .free_data = sandbox_free, .is_durable = TRUE };

    sandbox->session = sessions_open(context->sessions, &session, error);
    if (!sandbox->session) {
        sandbox_free(sandbox);
        return NULL;
    }
    e2b_sandbox_set_timeout(sandbox, timeout_ms);
    return sandbox;
}

GPtrArray *e2b_sandboxes(const Context *context)
{
    GPtrArray *sandboxes = sessions_list(context->sessions, E2B_KIND);

    for (guint i = 0; i < sandboxes->len; i++)
        sandboxes->pdata[i] = ((Session *)sandboxes->pdata[i])->data;
    return sandboxes;
}

static E2bSandbox *hold(Request *request, const char *id)
{
    Session *session = id ? sessions_find(request->context->sessions, E2B_KIND, id, NULL) : NULL;

    return session ? request_hold(request, session)->data : NULL;
}

E2bSandbox *e2b_sandbox_find(Request *request)
{
    const char *id = request_param(request, "id");
    E2bSandbox *sandbox = hold(request, id);

    if (!sandbox)
        request_fail_with(request, 404, "not_found", "there is no sandbox '%.200s'", id);
    return sandbox;
}

E2bSandbox *e2b_sandbox_enter(Request *request)
{
    g_autofree char *id = e2b_addressee(request);
    E2bSandbox *sandbox = hold(request, id);

    if (sandbox && sandbox->is_paused && !sandbox->must_reboot &&
        json_is_true(term(sandbox, "autoResume")))
        e2b_sandbox_resume(sandbox, TRUE, MAX(term_ms(sandbox, "timeout"), E2B_DEFAULT_TIMEOUT_MS),
                           NULL);
    if (sandbox && !sandbox->is_paused)
        return sandbox;
    e2b_fail_gone(request);
    return NULL;
}

gboolean e2b_is_local(const Request *request)
{
    GStrv backends = request->context->settings->backends;

    return !backends || g_strv_equal((const char **)backends, (const char *[]){ "local", NULL });
}

char *e2b_resolve_path(const Request *request, E2bSandbox *sandbox, const char *verb,
                       const char *path, GError **error)
{
    g_autofree char *absolute =
        e2b_check_user(request, error)
            ? shell_files_resolve(sandbox->session, &sandbox->home, verb, path, error)
            : NULL;

    return absolute ? g_canonicalize_filename(absolute + strspn(absolute, "/"), "/") : NULL;
}
