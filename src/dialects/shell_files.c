#include "dialects/shell_files.h"

#include <fcntl.h>

#include "core/error.h"
#include "core/memfile.h"

/*
 * Writes in place, to keep a file's mode and links. After a failure, a file that was there has its
 * old content again, and a new one is removed, or left empty if a link leads to it.
 */
static const char write_script[] = WITH_SYSTEM_TOOLS
    "case $1 in /*) ;; *) cd || exit;; esac;"
    "case $1 in ?*/*[!/]) [ -d \"${1%/*}\" ] || mkdir -p -- \"${1%/*}\" || exit;; esac;"
    "old=; trap '[ -z \"$old\" ] || rm -f \"$old\"' EXIT;"
    "[ ! -f \"$1\" ] || { old=$(mktemp) && cat <\"$1\" >\"$old\"; } || exit;"
    "exec >\"$1\" || exit; LC_ALL=C $2 && exit;"
    "[ -f \"$1\" ] && cat \"${old:-/dev/null}\" >\"$1\" &&"
    "[ -z \"$old\" ] && [ ! -L \"$1\" ] && rm -f -- \"$1\"; exit 1";

/* Without a leading "~/": relative paths start in the home directory anyway. */
static const char *without_tilde(const char *path)
{
    gboolean has_tilde = path[0] == '~' && (!path[1] || path[1] == '/');

    return has_tilde ? path + 1 + strspn(path + 1, "/") : path;
}

static Job *write_through(const char *filter, const char *path)
{
    return translate_command(
        (const char *[]){ "/bin/sh", "-c", write_script, "sh", without_tilde(path), filter, NULL });
}

Job *shell_files_write_job(const char *path)
{
    return write_through("cat", path);
}

Job *shell_files_gunzip_job(const char *path)
{
    return write_through("gzip -dc", path);
}

Result *shell_files_run(Session *session, Job *command, const char *verb, const char *path,
                        GError **error)
{
    g_auto(Call) call = { CALL_RUN, command, .fd = -1 };

    if (!session_await(session, &call, error))
        return NULL;
    if (call.result->status == STATUS_OK)
        return g_steal_pointer(&call.result);
    if (call.result->status == STATUS_UNAVAILABLE) {
        error_set(error, call.result->refusal == REFUSAL_BUSY ? ERROR_BUSY : ERROR_FAILED, "%s",
                  call.result->error);
        return NULL;
    }
    g_autoptr(json_t) said = translate_stream(call.result, STREAM_STDERR);
    g_autofree char *why = g_strstrip(g_strndup(json_string_value(said), 1000));

    error_set(error, ERROR_INVALID, "cannot %s '%.1000s': %s", verb, path, why);
    return NULL;
}

/*
 * Where the home directory is depends on the back end, the isolation and the session's environment,
 * so a shell is asked. With Landlock it moves when the session wakes or is restored.
 */
char *shell_files_resolve(Session *session, char **home, const char *verb, const char *path,
                          GError **error)
{
    if (path[0] == '/')
        return g_strdup(path);
    if (*home)
        return g_build_filename("/", *home, without_tilde(path), NULL);
    g_autoptr(Job) job =
        translate_command((const char *[]){ "/bin/sh", "-c", "cd && printf %s \"$PWD\"", NULL });
    g_autoptr(Result) result = shell_files_run(session, job, verb, path, error);

    if (!result)
        return NULL;
    const char *found = result->output[STREAM_STDOUT].text->str;

    if (!*home && g_strcmp0(result->isolation, "landlock") != 0)
        *home = g_strdup(found);
    return g_build_filename("/", found, without_tilde(path), NULL);
}

static gboolean write_by_call(Session *session, const char *path, const Job *command,
                              GError **error)
{
    g_auto(Call) call = { CALL_WRITE, .path = path, .fd = -1 };

    if (command->stdin_data) {
        call_set_content(&call, command->stdin_data, NULL);
    } else {
        memfile_share(command->stdin_fd);
        call.fd = fcntl(command->stdin_fd, F_DUPFD_CLOEXEC, 0);
    }
    return call.fd >= 0 && session_await(session, &call, error);
}

/*
 * A call writes only regular files. `command` also writes to a link, a FIFO or a device, or says
 * why it cannot.
 */
Result *shell_files_write(Session *session, char **home, const char *path, Job *command,
                          GError **error)
{
    g_autofree char *absolute = shell_files_resolve(session, home, "write", path, error);
    g_autoptr(GError) failure = NULL;

    if (!absolute)
        return NULL;
    if (write_by_call(session, absolute, command, &failure))
        return result_new();
    if (!g_error_matches(failure, CINDERBOX_ERROR, ERROR_TOO_LARGE))
        return shell_files_run(session, command, "write", path, error);
    g_propagate_error(error, g_steal_pointer(&failure));
    return NULL;
}
