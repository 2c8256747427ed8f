#include "backend/packages/packages.h"

#include "backend/local.h"
#include "backend/packages/keeper.h"
#include "backend/packages/set.h"
#include "backend/packages/waitlist.h"
#include "core/error.h"
#include "core/fd.h"
#include "core/loop.h"

enum {
    /* Each open set has warm interpreters of its own. */
    MAX_OPEN_SITES = 16,
    MAX_IDLE_SITES = 4,
    IDLE_MS = 5 * 60 * 1000,
    SWEEP_MS = 10 * 1000,
};

typedef struct {
    Backend backend;
    const Settings *settings;
    Backend *plain;
    Keeper *keeper; /* NULL without --allow-install */
    GQueue sites;   /* the most recently used first */
    Timer *sweep;
} Packages;

/* One set. It has a `probe`, then a `launcher` while it is installed, and then a `backend`. */
typedef struct {
    Packages *packages;
    char *set;
    Waitlist waiting;
    Run *probe;
    Launcher *launcher;
    Backend *backend;
    int channel; /* to the keeper's child; closed early if the launcher dies */
    Watch *watch;
    gint64 used_us;
} Site;

static void site_hang_up(Site *site)
{
    g_clear_pointer(&site->watch, watch_free);
    fd_close(&site->channel);
}

static void site_free(Site *site)
{
    g_queue_remove(&site->packages->sites, site);
    run_cancel(site->probe);
    site_hang_up(site);
    if (site->launcher)
        launcher_free(site->launcher, FALSE);
    backend_close(site->backend);
    g_free(site->set);
    g_free(site);
}

static void site_fail(Site *site, ErrorCode code, const char *why)
{
    g_autoptr(GError) error = NULL;

    error_set(&error, code, "Cannot install %s: %s", site->set, why);
    waitlist_refuse(&site->waiting, error);
    site_free(site);
}

/* Leaves at most `spared` idle sites open. Returns how many are open or being installed. */
static guint close_idle(Packages *self, guint spared)
{
    gint64 stale_us = g_get_monotonic_time() - IDLE_MS * G_TIME_SPAN_MILLISECOND;
    guint open = 0;

    for (GList *link = self->sites.head, *next; link; link = next) {
        Site *site = link->data;
        gboolean is_idle = site->backend && local_is_idle(site->backend);

        next = link->next;
        if (is_idle && (!spared || site->channel < 0 || site->used_us < stale_us)) {
            site_free(site);
            continue;
        }
        spared -= is_idle;
        open += !site->probe;
    }
    return open;
}

static void on_sweep(void *data)
{
    Packages *self = data;

    if (close_idle(self, MAX_IDLE_SITES))
        timer_start(self->sweep, SWEEP_MS);
}

static void on_keeper(guint32 events, void *data)
{
    Site *site = data;
    Packages *self = site->packages;
    Packet packet;

    if (site->backend) {
        site_hang_up(site);
    } else if (packet_receive(site->channel, &packet, 0) < 0) {
        site_fail(site, ERROR_FAILED, "the process that installs them has died");
    } else if (packet.message.type == MESSAGE_REFUSED) {
        site_fail(site, packet.message.errnum, packet.text);
    } else if (packet.message.type == MESSAGE_CROWDED) {
        close_idle(self, 0);
    } else {
        launcher_adopt(site->launcher, packet.fds[0]);
        site->backend = local_new(self->settings, g_steal_pointer(&site->launcher));
        site->used_us = g_get_monotonic_time();
        waitlist_release(&site->waiting, site->backend);
        timer_start(self->sweep, SWEEP_MS);
    }
}

static gboolean site_install(Site *site, GError **error)
{
    Packages *self = site->packages;
    auto_fd int stderr_fd = -1;

    /* The counts include this site. */
    if (close_idle(self, MAX_IDLE_SITES) > MAX_OPEN_SITES && close_idle(self, 0) > MAX_OPEN_SITES)
        return error_set(error, ERROR_BUSY, "%d other sets of packages are in use; try again later",
                         MAX_OPEN_SITES);
    site->launcher = launcher_new_awaited(self->settings, &stderr_fd, error);
    if (!site->launcher)
        return FALSE;
    site->channel = keeper_request(self->keeper, site->set, stderr_fd, error);
    if (site->channel < 0)
        return FALSE;
    site->watch = watch_new(site->channel, EPOLLIN, on_keeper, site);
    return TRUE;
}

static void on_probed(Result *result, void *data)
{
    g_autoptr(Result) owned = result;
    g_autoptr(GError) error = NULL;
    Site *site = data;

    site->probe = NULL;
    if (result->refusal == REFUSAL_JOB) {
        if (!site_install(site, &error))
            site_fail(site, error->code, error->message);
        return;
    }
    /* The set is there already, or the plain back end has trouble of its own to report. */
    waitlist_release(&site->waiting, site->packages->plain);
    site_free(site);
}

/* Only the interpreter knows what it has, so it is asked to check a Job that needs the set. */
static Site *site_new(Packages *self, const char *set)
{
    Site *site = g_memdup2(&(Site){ self, g_strdup(set), .channel = -1 }, sizeof(Site));
    g_autoptr(Job) job = job_new_code("pass");

    job->static_only = TRUE;
    job->packages = g_strsplit(set, " ", -1);
    site->probe = backend_run(self->plain, job, &(Observer){ .done = on_probed, .data = site });
    return site;
}

/* Sets `*site` to NULL if `requirements` are for the plain back end to judge. */
static gboolean find_site(Packages *self, GStrv requirements, Site **site, GError **error)
{
    *site = NULL;
    if (!requirements || !*requirements)
        return TRUE;
    g_autofree char *set = package_set_new(requirements, error);
    if (!set || !self->keeper)
        return set != NULL;

    for (const GList *link = self->sites.head; link && !*site; link = link->next) {
        Site *each = link->data;

        if (g_str_equal(each->set, set) && (!each->backend || each->channel >= 0))
            *site = each;
    }
    *site = *site ?: site_new(self, set);
    (*site)->used_us = g_get_monotonic_time();
    g_queue_remove(&self->sites, *site);
    g_queue_push_head(&self->sites, *site);
    return TRUE;
}

static guint count_waiting(const Packages *self)
{
    guint count = 0;

    for (const GList *link = self->sites.head; link; link = link->next)
        count += ((const Site *)link->data)->waiting.runs.length;
    return count;
}

static Run *packages_run(Backend *backend, Job *job, const Observer *observer)
{
    Packages *self = (Packages *)backend;
    g_autoptr(GError) error = NULL;
    Site *site;

    if (!find_site(self, job->packages, &site, &error))
        return run_new_failed(error, observer);
    if (!site || site->backend)
        return backend_run(site ? site->backend : self->plain, job, observer);
    if (count_waiting(self) < self->settings->limits.queue)
        return waitlist_add_run(&site->waiting, job, observer);
    error_set(&error, ERROR_BUSY, "Too many runs are waiting for packages; try again later");
    return run_new_failed(error, observer);
}

static Session *packages_open_session(Backend *backend, const SessionSpec *spec, GError **error)
{
    Packages *self = (Packages *)backend;
    Site *site;

    if (!find_site(self, spec->packages, &site, error))
        return NULL;
    if (!site || site->backend)
        return backend_open_session(site ? site->backend : self->plain, spec, error);
    return waitlist_add_session(&site->waiting, spec, self->settings->limits.queue);
}

static void packages_describe(Backend *backend, DescribeFunc callback, void *data)
{
    backend_describe(((Packages *)backend)->plain, callback, data);
}

static void packages_add_stats(Backend *backend, BackendStats *stats)
{
    Packages *self = (Packages *)backend;

    backend_add_stats(self->plain, stats);
    stats->waiting += count_waiting(self);
    for (const GList *link = self->sites.head; link; link = link->next) {
        const Site *site = link->data;

        if (site->backend)
            backend_add_stats(site->backend, stats);
    }
}

static void packages_close(Backend *backend)
{
    g_autofree Packages *self = (Packages *)backend;

    timer_free(self->sweep);
    /* Closing a back end runs the loop, and no site may move on meanwhile. */
    for (const GList *link = self->sites.head; link; link = link->next) {
        Site *site = link->data;

        run_cancel(g_steal_pointer(&site->probe));
        site_hang_up(site);
    }
    while (self->sites.length)
        site_free(g_queue_peek_head(&self->sites));
    backend_close(self->plain);
    keeper_free(self->keeper);
}

Backend *packages_open(const Settings *settings, GError **error)
{
    static const BackendClass class = {
        .run = packages_run,
        .open_session = packages_open_session,
        .describe = packages_describe,
        .add_stats = packages_add_stats,
        .close = packages_close,
    };
    Keeper *keeper = settings->install.allowed ? keeper_new(settings, error) : NULL;
    Backend *plain = keeper || !settings->install.allowed ? local_open(settings, error) : NULL;

    if (!plain) {
        keeper_free(keeper);
        return NULL;
    }
    Packages *self =
        g_memdup2(&(Packages){ { &class }, settings, plain, keeper }, sizeof(Packages));

    self->sweep = timer_new(on_sweep, self);
    return &self->backend;
}
