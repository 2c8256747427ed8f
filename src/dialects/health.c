#include "dialects/health.h"

#include "core/log.h"
#include "local/host.h"

enum {
    REVIEW_MS = 100,
};

typedef struct {
    gint64 fresh_ms;    /* how long an outcome stands */
    gint64 patience_ms; /* how long a probe may take */
} Pace;

static const Pace local_pace = { 250, 3000 };
/* On a remote back end a probe may start a machine, and cost money. */
static const Pace remote_pace = { 30000, 30000 };

struct Health {
    const Context *context;
    const Pace *pace;
    gint64 started_us;

    Run *probe;
    gint64 due_us;
    Timer *review;
    GPtrArray *waiting; /* of Request */

    gboolean healthy;
    gint64 fresh_until_us;
    char *python_version;
};

static void reply(const Health *health, Request *request)
{
    gint64 jobs = health->context->settings->limits.jobs ?: host_cores();
    BackendStats stats = service_stats(health->context->service);
    const GPtrArray *tenants = health->context->tenants;
    gboolean healthy = health->healthy;

    for (guint i = 0; tenants && i < tenants->len; i++) {
        BackendStats theirs = service_stats(((const Context *)tenants->pdata[i])->service);

        stats.running += theirs.running;
        healthy &= !theirs.is_lost;
    }
    if (!healthy)
        request_add_header(request, "Retry-After", "1");
    request_reply_json(
        request, healthy ? 200 : 503,
        json_pack("{ss ss ss sI si sI}", "status", healthy ? "healthy" : "unavailable", "mode",
                  "python", "runtime_version", health->python_version ?: "", "capacity",
                  (json_int_t)jobs, "current_load", stats.running, "uptime_seconds",
                  (json_int_t)(g_get_monotonic_time() - health->started_us) / G_USEC_PER_SEC));
}

/* The reason goes to the log alone, since it may name paths and hosts. */
static void conclude(Health *health, const char *failure)
{
    if (failure && health->healthy)
        log_event(LOG_ERROR, NULL, "unhealthy", "%s", failure);
    else if (!failure && !health->healthy)
        log_event(LOG_INFO, NULL, "healthy", "code runs again");
    health->healthy = !failure;
    health->fresh_until_us = g_get_monotonic_time() + health->pace->fresh_ms * 1000;
    while (health->waiting->len)
        reply(health, g_ptr_array_steal_index_fast(health->waiting, 0));
}

static void on_probed(Result *result, void *data)
{
    Health *health = data;
    const GString *version = result->output[STREAM_STDOUT].text;

    health->probe = NULL;
    timer_stop(health->review);
    if (result->status == STATUS_OK && !health->python_version)
        health->python_version = text_new(version->str, MIN(strcspn(version->str, " \n"), 20));
    gboolean well = result->status == STATUS_OK || result->refusal == REFUSAL_BUSY;
    conclude(health, well ? NULL : result->error ?: status_names[result->status]);
    result_free(result);
}

static void allow_time(Health *health)
{
    health->due_us = g_get_monotonic_time() + health->pace->patience_ms * 1000;
}

static void on_review(void *data)
{
    Health *health = data;
    BackendStats stats = service_stats(health->context->service);

    timer_start(health->review, REVIEW_MS);
    if (stats.running && stats.waiting) {
        /* A server that is merely full must not be restarted for it. */
        allow_time(health);
        conclude(health, NULL);
    } else if (g_get_monotonic_time() > health->due_us) {
        conclude(health, "a trivial program did not finish");
    }
}

static void forget_request(void *data)
{
    Request *request = data;

    g_ptr_array_remove_fast(((Health *)request->data)->waiting, request);
}

void health_answer(Health *health, Request *request)
{
    if (g_get_monotonic_time() < health->fresh_until_us) {
        reply(health, request);
        return;
    }
    request->data = health;
    request_on_cancel(request, forget_request, request);
    g_ptr_array_add(health->waiting, request);
    if (!health->probe) {
        g_autoptr(Job) job = job_new_code("import sys; print(sys.version)");
        Call probe = { CALL_RUN, job, .is_internal = TRUE,
                       .observer = { NULL, on_probed, health } };

        health->probe = sandbox_submit_once(health->context->service, &probe);
        allow_time(health);
        timer_start(health->review, REVIEW_MS);
    }
}

Health *health_new(const Context *context)
{
    GStrv backends = context->settings->backends;
    gboolean local = !backends || !*backends || g_str_equal(*backends, "local");
    Health *health = g_new(Health, 1);

    *health = (Health){ context,
                        local ? &local_pace : &remote_pace,
                        g_get_monotonic_time(),
                        .review = timer_new(on_review, health),
                        .waiting = g_ptr_array_new(),
                        .healthy = TRUE };
    return health;
}

void health_free(Health *health)
{
    run_cancel(health->probe);
    timer_free(health->review);
    g_ptr_array_unref(health->waiting);
    g_free(health->python_version);
    g_free(health);
}
