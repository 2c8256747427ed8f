#include "dialects/shell_files.h"

#include <fcntl.h>

#include "core/error.h"
#include "core/memfile.h"

/* A failure leaves no part of the content. A link stays, and its target is left empty. */
static const char write_script[] =
    WITH_SYSTEM_TOOLS "case $1 in /*) ;; *) cd;; esac &&"
                      "case $1 in ?*/*[!/]) [ -d \"${1%/*}\" ] || mkdir -p -- \"${1%/*}\";; esac &&"
                      "exec >\"$1\" || exit; cat && exit;"
                      "[ -f \"$1\" ] && : >\"$1\" && [ ! -L \"$1\" ] && rm -f -- \"$1\"; exit 1";

/* Without a leading "~/": relative paths start in the home directory anyway. */
static const char *without_tilde(const char *path)
{
    gboolean has_tilde = path[0] == '~' && (!path[1] || path[1] == '/');

    return has_tilde ? path + 1 + strspn(path + 1, "/") : path;
}

Job *shell_files_write_job(const char *path)
{
    return translate_command(
        (const char *[]){ "/bin/sh", "-c", write_script, "sh", without_tilde(path), NULL });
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

/* Where `path` leads, if its last part is a link. */
static char *follow_link(Session *session, const char *path)
{
    static const char script[] = WITH_SYSTEM_TOOLS "[ -L \"$1\" ] && readlink -fn -- \"$1\"";
    g_autoptr(Job) job =
        translate_command((const char *[]){ "/bin/sh", "-c", script, "sh", path, NULL });
    g_autoptr(Result) result = shell_files_run(session, job, "follow", path, NULL);

    return result ? g_strdup(result->output[STREAM_STDOUT].text->str) : NULL;
}

static gboolean is_too_large(const GError *error)
{
    return g_error_matches(error, CINDERBOX_ERROR, ERROR_TOO_LARGE);
}

/*
 * A call writes only regular files, and keeps an old one if the new does not fit. `command` also
 * writes to a FIFO or a device, or says why it cannot.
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
    g_autofree char *target = is_too_large(failure) ? NULL : follow_link(session, absolute);

    if (target && target[0] == '/') {
        g_clear_error(&failure);
        if (write_by_call(session, target, command, &failure))
            return result_new();
    }
    if (!is_too_large(failure))
        return shell_files_run(session, command, "write", path, error);
    g_propagate_error(error, g_steal_pointer(&failure));
    return NULL;
}
