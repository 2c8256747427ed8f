/* Reads the request that creates a devbox. */
#include <sys/utsname.h>

#include "core/error.h"
#include "dialects/runloop/runloop.h"

#define GIB (1024.0 * MIB)

enum {
    DEFAULT_ALIVE_MS = 3600 * 1000,
    MAX_ALIVE_MS = 48 * DEFAULT_ALIVE_MS,
    MAX_STEPS = 1024,
    MAX_VIEW_BYTES = 256 * 1024,
    USER_ID = 1000,
};

gboolean launch_check_labels(const json_t *fields, GError **error)
{
    json_t *metadata = json_object_get(fields, "metadata") ?: json_null(), *value;
    gboolean all_text = json_is_null(metadata) || json_is_object(metadata);
    const char *name = "", *key;

    json_object_foreach (metadata, key, value)
        all_text &= json_is_string(value);
    if (!all_text)
        return error_set(error, ERROR_INVALID, "'metadata' must be an object of strings");
    if (!json_read_string(fields, "name", &name, error))
        return FALSE;
    gsize weight = strlen(name) + json_weight(metadata) +
                   json_weight(json_object_get(fields, "launch_parameters"));

    return weight <= MAX_VIEW_BYTES ||
           error_set(error, ERROR_TOO_LARGE,
                     "'name', 'metadata' and 'launch_parameters' may have %d KiB together",
                     MAX_VIEW_BYTES / 1024);
}

Job *command_job(const Launch *launch, const char *line)
{
    /* On the same line, so that the shell's messages number the lines as the caller does. */
    g_autofree char *script = g_strconcat("cd; ", line, NULL);
    /* The devbox's own PATH need not lead to the shell. */
    const char *shell = g_environ_getenv(launch->environment, "PATH") ? "/bin/bash" : "bash";

    return translate_command((const char *[]){ shell, "-c", script, "bash", NULL });
}

void step_free(void *data)
{
    g_autofree Step *step = data;

    job_unref(step->job);
    g_free(step->label);
}

void launch_free(void *data)
{
    g_autofree Launch *launch = data;

    if (!launch)
        return;
    g_queue_clear_full(&launch->steps, step_free);
    g_strfreev(launch->environment);
    reservation_free(launch->reservation);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Launch, launch_free)

/* Takes `job`. */
static void add_step(Launch *launch, Job *job, const char *label, Source source)
{
    g_queue_push_tail(&launch->steps,
                      g_memdup2(&(Step){ job, g_strdup(label), source }, sizeof(Step)));
}

static gboolean add_file(Launch *launch, const char *path, const json_t *object, const char *field,
                         GError **error)
{
    g_autoptr(Job) job = shell_files_write_job(path);

    if (!json_read_bytes(object, field, &job->stdin_data, error))
        return FALSE;
    add_step(launch, g_steal_pointer(&job), path, SOURCE_FILES);
    return TRUE;
}

static gboolean read_mount(Launch *launch, const json_t *mount, GError **error)
{
    static const char *const fields[] = { "type", "target", "content", NULL };
    const char *type, *target;

    if (!translate_require_string(mount, "type", &type, error))
        return FALSE;
    if (!g_str_equal(type, "file_mount"))
        return error_set(error, ERROR_INVALID,
                         "cinderbox supports mounts of type 'file_mount', not '%.40s'", type);
    return translate_check_fields(mount, fields, error) &&
           translate_require_string(mount, "target", &target, error) &&
           add_file(launch, target, mount, "content", error);
}

static gboolean read_mounts(Launch *launch, const json_t *body, GError **error)
{
    json_t *files = json_object_get(body, "file_mounts") ?: json_null();
    json_t *mounts = json_object_get(body, "mounts") ?: json_null();
    const char *path;
    json_t *value;

    if (!(json_is_null(files) || json_is_object(files)) ||
        !(json_is_null(mounts) || json_is_array(mounts)))
        return error_set(error, ERROR_INVALID,
                         "'file_mounts' must be an object, and 'mounts' an array");
    json_object_foreach (files, path, value) {
        if (!add_file(launch, path, files, path, error))
            return FALSE;
    }
    for (gsize i = 0; i < json_array_size(mounts); i++) {
        if (!read_mount(launch, json_array_get(mounts, i), error))
            return FALSE;
    }
    return TRUE;
}

static gboolean read_commands(Launch *launch, const json_t *body, const json_t *parameters,
                              GError **error)
{
    g_auto(GStrv) lines = NULL;
    const char *entrypoint = "";

    if (!json_read_strings(parameters, "launch_commands", &lines, error) ||
        !json_read_string(body, "entrypoint", &entrypoint, error))
        return FALSE;
    for (char **line = lines; line && *line && launch->steps.length <= MAX_STEPS; line++)
        add_step(launch, command_job(launch, *line), *line, SOURCE_SETUP);
    if (*entrypoint)
        add_step(launch, command_job(launch, entrypoint), entrypoint, SOURCE_ENTRYPOINT);
    return TRUE;
}

static gboolean check_steps(Launch *launch, const Request *request, GError **error)
{
    if (launch->steps.length > MAX_STEPS)
        return error_set(error, ERROR_TOO_LARGE, "a devbox may have %d mounts and launch commands",
                         MAX_STEPS);
    for (GList *link = launch->steps.head; link; link = link->next) {
        if (!translate_check_job(((Step *)link->data)->job, G_MAXINT64, request, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean read_idle(Launch *launch, const json_t *parent, GError **error)
{
    static const char *const fields[] = { "idle_time_seconds", "on_idle", NULL };
    const json_t *idle = json_object_get(parent, "after_idle");
    const char *action;

    if (!idle || json_is_null(idle))
        return TRUE;
    if (!translate_check_fields(idle, fields, error) ||
        !translate_require_string(idle, "on_idle", &action, error) ||
        !json_read_seconds(idle, "idle_time_seconds", &launch->idle_ms, error))
        return FALSE;
    if (!g_str_equal(action, "shutdown"))
        return error_set(error, ERROR_INVALID,
                         "cinderbox cannot suspend: 'on_idle' must be 'shutdown'");
    return launch->idle_ms || error_set(error, ERROR_INVALID, "'idle_time_seconds' is required");
}

static gboolean read_lifetime(Launch *launch, const json_t *parameters, GError **error)
{
    static const char *const fields[] = { "after_idle", NULL };
    const json_t *cycle = json_object_get(parameters, "lifecycle");

    launch->alive_ms = DEFAULT_ALIVE_MS;
    if (!translate_check_fields(cycle, fields, error) || !read_idle(launch, parameters, error) ||
        !read_idle(launch, cycle, error) ||
        !json_read_seconds(parameters, "keep_alive_time_seconds", &launch->alive_ms, error))
        return FALSE;
    return MAX(launch->alive_ms, launch->idle_ms) <= MAX_ALIVE_MS ||
           error_set(error, ERROR_INVALID, "a keep-alive or idle time may be %d s at most",
                     MAX_ALIVE_MS / 1000);
}

/* Every sandbox has the operator's limits. They must cover what is asked for. */
static gboolean check_size(const json_t *parameters, const Limits *limits, GError **error)
{
    static const struct {
        const char *name;
        double memory_gib, disk_gib;
    } sizes[] = {
        { "CUSTOM_SIZE", 0, 0 }, { "X_SMALL", 1, 4 },   { "SMALL", 2, 4 },      { "MEDIUM", 4, 8 },
        { "LARGE", 8, 16 },      { "X_LARGE", 16, 16 }, { "XX_LARGE", 32, 16 },
    };
    const char *name = sizes[0].name;
    gsize i = 0;

    if (!json_read_string(parameters, "resource_size_request", &name, error))
        return FALSE;
    while (i < G_N_ELEMENTS(sizes) && !g_str_equal(name, sizes[i].name))
        i++;
    if (i == G_N_ELEMENTS(sizes))
        return error_set(error, ERROR_INVALID, "'resource_size_request' names no size");

    double memory_gib = sizes[i].memory_gib, disk_gib = sizes[i].disk_gib;
    if (!json_read_number(parameters, "custom_gb_memory", &memory_gib, error) ||
        !json_read_number(parameters, "custom_disk_size", &disk_gib, error))
        return FALSE;
    return (memory_gib * GIB <= limits->memory_bytes && disk_gib * GIB <= limits->disk_bytes) ||
           error_set(error, ERROR_INVALID,
                     "that size has %g GiB of memory and %g GiB of disk; this server gives %g "
                     "(--memory) and %g (--disk)",
                     memory_gib, disk_gib, limits->memory_bytes / GIB, limits->disk_bytes / GIB);
}

static gboolean check_machine(const json_t *parameters, GError **error)
{
    g_autoptr(json_t) our_user = json_pack("{si ss}", "uid", USER_ID, "username", "user");
    const json_t *user = json_object_get(parameters, "user_parameters");
    struct utsname host;

    uname(&host);
    const char *ours = g_str_equal(host.machine, "aarch64") ? "arm64" : host.machine,
               *wanted = ours;

    if (!json_read_string(parameters, "architecture", &wanted, error))
        return FALSE;
    if (!g_str_equal(wanted, ours))
        return error_set(error, ERROR_INVALID, "'architecture' must be this server's, %s", ours);
    return !user || json_is_null(user) || json_equal(user, our_user) ||
           error_set(error, ERROR_INVALID, "'user_parameters' can only be 'user', with uid %d",
                     USER_ID);
}

void *launch_decode(const Request *request, GError **error)
{
    static const char *const fields[] = {
        "name",   "metadata",    "environment_variables", "entrypoint",
        "mounts", "file_mounts", "launch_parameters",     NULL,
    };
    static const char *const parameter_fields[] = {
        "launch_commands",  "keep_alive_time_seconds", "after_idle",        "lifecycle",
        "architecture",     "user_parameters",         "custom_cpu_cores",  "custom_gb_memory",
        "custom_disk_size", "resource_size_request",   "provisioning_tier", NULL,
    };
    const json_t *body = request->json, *parameters = json_object_get(body, "launch_parameters");
    g_autoptr(Launch) launch = g_new0(Launch, 1);

    if (!translate_check_fields(body, fields, error) ||
        !translate_check_fields(parameters, parameter_fields, error) ||
        !launch_check_labels(body, error) ||
        !json_read_environment(body, "environment_variables", &launch->environment, error) ||
        !read_lifetime(launch, parameters, error) ||
        !check_size(parameters, &request->context->settings->limits, error) ||
        !check_machine(parameters, error) || !read_mounts(launch, body, error) ||
        !read_commands(launch, body, parameters, error) || !check_steps(launch, request, error))
        return NULL;
    return g_steal_pointer(&launch);
}
