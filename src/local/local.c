#include "local/local.h"

#include <fcntl.h>

#include "base/fd.h"
#include "core/error.h"
#include "core/mounts.h"
#include "core/path.h"
#include "local/host.h"
#include "local/packages/set.h"
#include "local/session.h"
#include "local/side_interpreters.h"
#include "local/snapshot.h"

/* Runs a task of our own, on the interpreter as it is. */
static Result *ask_interpreter(Local *local, TaskKind kind, Job *job, GError **error)
{
    LocalSandbox sandbox = { { &local->backend, local->backend.settings, .job = job },
                             local,
                             .pool = local->pool };
    Call call = { CALL_RUN, job, .is_internal = TRUE };

    local_run(&sandbox, kind, &call, error);
    guest_free(sandbox.guest);
    return call.result;
}

/* Only the interpreter knows what it has, so it is asked to check a Job that needs the set. */
static gboolean interpreter_lacks(Local *local, const char *set)
{
    g_autoptr(Job) job = job_new_code("pass");

    job->static_only = TRUE;
    job->packages = g_strsplit(set, " ", -1);
    g_autoptr(Result) result = ask_interpreter(local, TASK_PROGRAM, job, NULL);

    return result && result->refusal == REFUSAL_JOB;
}

/* Packages that the interpreter lacks are installed, and have sandboxes of their own. */
static gboolean choose_pool(LocalSandbox *self, GStrv packages, GError **error)
{
    const SnapshotOrigin *origin = snapshot_origin(self->base.spec.snapshot);
    Local *local = self->local;

    if (origin) {
        self->site = site_ref(origin->site);
        self->pool = self->site ? site_pool(self->site) : local->pool;
        return TRUE;
    }
    self->pool = local->pool;
    if (!packages || !*packages)
        return TRUE;
    g_autofree char *set = package_set_new(packages, REQUIREMENT_EXACT, error);

    if (!set || !local->sites || !(sites_have(local->sites, set) || interpreter_lacks(local, set)))
        return set != NULL;
    self->site = sites_acquire(local->sites, set, error);
    self->pool = self->site ? site_pool(self->site) : NULL;
    return self->site != NULL;
}

static gboolean local_accepts(Backend *backend, const SandboxSpec *spec, GError **error)
{
    gboolean has_packages = spec->packages && *spec->packages;
    g_autofree char *set =
        has_packages ? package_set_new(spec->packages, REQUIREMENT_EXACT, error) : NULL;

    if (has_packages && !set)
        return FALSE;
    return !((Local *)backend)->sessions ||
           host_spare_bytes() >=
               host_likely_bytes(spec->memory_bytes ?: backend->settings->limits.memory_bytes) ||
           error_set(error, ERROR_BUSY, "the host has no memory for another session");
}

/* A run from a snapshot is the only cell of a session. */
static void become_session(LocalSandbox *self)
{
    g_autoptr(Job) job = g_steal_pointer(&self->base.job);
    SandboxSpec *spec = &self->base.spec;

    sandbox_spec_copy(spec, &job->snapshot->spec);
    spec->snapshot = snapshot_ref(job->snapshot);
    spec->memory_bytes = job->memory_bytes ?: spec->memory_bytes;
    self->is_for_one_run = TRUE;
}

static gboolean local_open_sandbox(BackendSandbox *base, GError **error)
{
    LocalSandbox *self = (LocalSandbox *)base;

    self->local = (Local *)base->backend;
    if (base->job && base->job->snapshot && !base->job->static_only)
        become_session(self);
    self->local->sessions += !base->job;
    if (base->job)
        return choose_pool(self, base->job->packages, error);
    return choose_pool(self, base->spec.packages, error) &&
           (self->is_for_one_run || session_open(self, error));
}

static gboolean takes_main_file(const Job *job)
{
    for (guint i = 0; i < job->files->len; i++) {
        const char *path = ((const InputFile *)job->files->pdata[i])->path;

        if (g_str_equal(path, MAIN_FILE) || g_str_has_prefix(path, MAIN_FILE "/"))
            return TRUE;
    }
    return FALSE;
}

static gboolean local_perform(BackendSandbox *base, Call *call, GError **error)
{
    const Job *job = base->job;

    if (((LocalSandbox *)base)->is_for_one_run)
        return session_run_once((LocalSandbox *)base, call, error);
    if (call->interpreter)
        return side_interpreters_perform((LocalSandbox *)base, call, error);
    if (!job)
        return session_perform((LocalSandbox *)base, call, error);
    TaskKind kind = job->command                       ? TASK_COMMAND
                    : job->is_cell && job->static_only ? TASK_CELL
                                                       : TASK_PROGRAM;

    if (kind == TASK_PROGRAM && takes_main_file(job))
        return error_set(error, ERROR_INVALID,
                         "'files': the name '" MAIN_FILE "' is the program's own.");
    return local_run((LocalSandbox *)base, kind, call, error);
}

static void local_close_sandbox(BackendSandbox *base)
{
    LocalSandbox *self = (LocalSandbox *)base;

    side_interpreters_free(self);
    if (self->init)
        init_close(self->init);
    init_unref(self->init);
    g_queue_clear_full(&self->lingering, (GDestroyNotify)guest_free);
    guest_free(self->guest);
    guest_free(self->test_guest);
    rollback_clear(&self->rollback);
    site_release(self->site);
    if (self->local)
        self->local->sessions -= !base->job;
}

static gboolean local_describe(Backend *backend, Description *description, GError **error)
{
    g_autoptr(Job) job = job_new();
    g_autoptr(Result) result = ask_interpreter((Local *)backend, TASK_DESCRIBE, job, error);

    if (!result)
        return FALSE;
    g_auto(GStrv) lines = g_strsplit(g_strchomp(result->output[STREAM_STDOUT].text->str), "\n", -1);

    if (result->status != STATUS_OK || !lines[0])
        return error_set(error, ERROR_FAILED, "%s",
                         result->error ?: "Python did not say what it has");
    *description = (Description){ g_strdup(lines[0]), g_strdupv(lines + 1),
                                  .mounts = mounts_targets(backend->settings->mounts),
                                  .allow_net = g_strdupv(backend->settings->allow_net) };
    return TRUE;
}

static void local_add_stats(Backend *backend, BackendStats *stats)
{
    Local *self = (Local *)backend;

    scheduler_add_stats(self->scheduler, stats);
    pool_add_stats(self->pool, stats);
    stats->is_lost = pool_is_lost(self->pool);
    if (self->sites)
        sites_add_stats(self->sites, stats);
    if (self->network)
        network_add_stats(self->network, stats);
}

static void local_free(Backend *backend)
{
    g_autofree Local *self = (Local *)backend;

    network_free(self->network);
    sites_free(self->sites);
    pool_free(self->pool);
    scheduler_free(self->scheduler);
}

gboolean local_processes_start(LocalProcesses *self, const Settings *settings, GError **error)
{
    int ends[2];

    *self = (LocalProcesses){ -1, -1, -1 };
    if (settings->install.allowed) {
        Keeper *keeper = keeper_new(settings, error);

        if (!keeper)
            return FALSE;
        self->keeper_fd = keeper_give_up(keeper);
    }
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno(error, errno, "cannot make a pipe");
    auto_fd int stderr_fd = ends[1];

    self->launcher_stderr_fd = ends[0];
    return launcher_spawn(settings, NULL, stderr_fd, &self->launcher_fd, error) > 0;
}

void local_processes_clear(LocalProcesses *self)
{
    fd_close(&self->launcher_fd);
    fd_close(&self->launcher_stderr_fd);
    fd_close(&self->keeper_fd);
}

static Launcher *start_processes(const Settings *settings, Keeper **keeper, GError **error)
{
    if (settings->install.allowed && !(*keeper = keeper_new(settings, error)))
        return NULL;
    return launcher_new(settings, error);
}

static Launcher *adopt_processes(const Settings *settings, LocalProcesses *started, Keeper **keeper)
{
    if (started->keeper_fd >= 0)
        *keeper = keeper_adopt(settings, fd_steal(&started->keeper_fd));
    return launcher_new_adopted(settings, fd_steal(&started->launcher_fd),
                                fd_steal(&started->launcher_stderr_fd));
}

Backend *local_open(const Settings *settings, LocalProcesses *started, GError **error)
{
    static const BackendClass class = {
        .sandbox_size = sizeof(LocalSandbox),
        .accepts = local_accepts,
        .open = local_open_sandbox,
        .perform = local_perform,
        .close = local_close_sandbox,
        .describe = local_describe,
        .add_stats = local_add_stats,
        .free = local_free,
    };
    Network *network = NULL;

    if (net_is_allowed(settings->allow_net) && !(network = network_new(settings, error)))
        return NULL;
    Keeper *keeper = NULL;
    Launcher *launcher = started ? adopt_processes(settings, started, &keeper)
                                 : start_processes(settings, &keeper, error);

    if (!launcher) {
        keeper_free(keeper);
        network_free(network);
        return NULL;
    }
    Local *self = g_new(Local, 1);

    *self = (Local){ { &class, settings, "local" }, scheduler_new(settings) };
    self->pool = pool_new(settings, launcher, (Callback)condition_signal, &self->warmed);
    self->sites = keeper ? sites_new(settings, keeper, &self->warmed) : NULL;
    self->network = network;
    return &self->backend;
}
