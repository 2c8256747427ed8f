/* The API's routes that start, keep and end a sandbox. */
#include "core/error.h"
#include "dialects/e2b/e2b.h"

#define RETRY_KEY "Idempotency-Key"

/* The oldest, since its forks have the same terms. */
static E2bSandbox *find_retried(const Request *request)
{
    const char *key = request_header(request, RETRY_KEY);
    g_autoptr(GPtrArray) sandboxes = key ? e2b_sandboxes(request->context) : NULL;

    for (guint i = 0; key && i < sandboxes->len; i++) {
        E2bSandbox *sandbox = sandboxes->pdata[i];

        if (g_strcmp0(json_string_value(json_object_get(sandbox->terms, RETRY_KEY)), key) == 0)
            return sandbox;
    }
    return NULL;
}

static gboolean choose_template(const Request *request, SandboxSpec *spec, GError **error)
{
    const char *name = json_string_value(json_object_get(request->json, "templateID"));

    if (terms_is_stock_template(name))
        return TRUE;
    spec->snapshot = snapshot_ref(e2b_snapshot_find(request, name, error));
    return spec->snapshot &&
           (!spec->environment || !*spec->environment ||
            error_set(error, ERROR_UNSUPPORTED,
                      "cinderbox does not support 'envVars' with a snapshot, which has its own"));
}

/* Only what is needed later, all of which has a bound. */
static json_t *terms_of(const Request *request)
{
    static const char *const kept[] = { "templateID", "timeout",         "metadata",
                                        "autoPause",  "autoPauseMemory", "pausedRetentionSeconds" };
    const json_t *resume = json_object_get(request->json, "autoResume");
    json_t *terms = json_pack("{ss* sb}", RETRY_KEY, request_header(request, RETRY_KEY),
                              "autoResume", json_is_true(json_object_get(resume, "enabled")));

    for (gsize i = 0; i < G_N_ELEMENTS(kept); i++)
        json_object_set_new(terms, kept[i],
                            json_deep_copy(json_object_get(request->json, kept[i])));
    return terms;
}

static E2bSandbox *open_as_asked(const Request *request, GError **error)
{
    SandboxSpec spec = { NULL };
    gint64 timeout_ms = E2B_DEFAULT_TIMEOUT_MS;
    E2bSandbox *sandbox = NULL;

    if (terms_check(request, &spec, error) && choose_template(request, &spec, error) &&
        terms_read_seconds(request->json, "timeout", &timeout_ms, error)) {
        g_autoptr(json_t) terms = terms_of(request);

        sandbox = e2b_sandbox_open(request->context, terms, &spec, timeout_ms, error);
    }
    sandbox_spec_clear(&spec);
    return sandbox;
}

void api_create(Request *request)
{
    g_autoptr(GError) error = NULL;
    const E2bSandbox *sandbox = find_retried(request) ?: open_as_asked(request, &error);

    if (sandbox)
        request_reply_json(request, 201, view_of_sandbox(request, sandbox));
    else
        request_fail(request, error);
}

/* For a sandbox that is running, a timeout can only be made longer here. */
static gboolean connect_to(E2bSandbox *sandbox, const json_t *body, GError **error)
{
    gint64 timeout_ms = E2B_DEFAULT_TIMEOUT_MS;
    gboolean keeps_memory = TRUE;

    if (!translate_check_fields(body, (const char *[]){ "timeout", "memory", NULL }, error) ||
        !terms_read_seconds(body, "timeout", &timeout_ms, error) ||
        !json_read_boolean(body, "memory", &keeps_memory, error))
        return FALSE;
    if (sandbox->is_paused && !e2b_sandbox_resume(sandbox, keeps_memory, timeout_ms, error))
        return FALSE;
    if (sandbox->ends_us < g_get_real_time() + timeout_ms * 1000)
        e2b_sandbox_set_timeout(sandbox, timeout_ms);
    return sandbox->session->sandbox || error_set(error, ERROR_NOT_FOUND, "the sandbox has ended");
}

void api_connect(Request *request)
{
    E2bSandbox *sandbox = e2b_sandbox_find(request);
    g_autoptr(GError) error = NULL;

    if (!sandbox)
        return;
    /* Stopping when the client leaves would leave a reboot half done. */
    fiber_shield(TRUE);
    turnstile_enter(&sandbox->connects, NULL);
    guint status = sandbox->is_paused ? 201 : 200;

    if (connect_to(sandbox, request->json, &error))
        request_reply_json(request, status, view_of_sandbox(request, sandbox));
    else
        request_fail(request, error);
    turnstile_leave(&sandbox->connects);
}

/* As e2b_sandbox_find(), but a paused one is refused, with `status`. */
static E2bSandbox *find_running(Request *request, guint status)
{
    E2bSandbox *sandbox = e2b_sandbox_find(request);

    if (!sandbox || !sandbox->is_paused)
        return sandbox;
    request_fail_with(request, status, "paused", "the sandbox is paused");
    return NULL;
}

void api_set_timeout(Request *request)
{
    E2bSandbox *sandbox = find_running(request, 404);
    g_autoptr(GError) error = NULL;
    gint64 timeout_ms = E2B_DEFAULT_TIMEOUT_MS;

    if (!sandbox)
        return;
    if (!translate_check_fields(request->json, (const char *[]){ "timeout", NULL }, &error) ||
        !terms_read_seconds(request->json, "timeout", &timeout_ms, &error)) {
        request_fail(request, error);
        return;
    }
    e2b_sandbox_set_timeout(sandbox, timeout_ms);
    request_reply_empty(request, 204);
}

void api_set_retention(Request *request)
{
    static const char *const fields[] = { "pausedRetentionSeconds", NULL };
    E2bSandbox *sandbox = e2b_sandbox_find(request);
    g_autoptr(GError) error = NULL;
    gint64 retention_ms = 0;

    if (!sandbox)
        return;
    if (!translate_check_fields(request->json, fields, &error) ||
        !terms_read_seconds(request->json, fields[0], &retention_ms, &error)) {
        request_fail(request, error);
        return;
    }
    e2b_sandbox_set_retention(sandbox, retention_ms);
    request_reply_empty(request, 204);
}

void api_pause(Request *request)
{
    static const char *const fields[] = { "memory", "requireHealthyGuest", NULL };
    E2bSandbox *sandbox = find_running(request, 409);
    g_autoptr(GError) error = NULL;
    gboolean keeps_memory = TRUE;

    if (!sandbox)
        return;
    if (!translate_check_fields(request->json, fields, &error) ||
        !json_read_boolean(request->json, "memory", &keeps_memory, &error)) {
        request_fail(request, error);
        return;
    }
    e2b_sandbox_pause(sandbox, keeps_memory);
    request_reply_empty(request, 204);
}

void api_kill(Request *request)
{
    E2bSandbox *sandbox = e2b_sandbox_find(request);

    if (!sandbox)
        return;
    session_close(sandbox->session);
    request_reply_empty(request, 204);
}
