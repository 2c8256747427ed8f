/*
 * A session's files as its commands see them: at any path, with a relative one starting in the home
 * directory. What has a Session is for a fiber, and fails with ERROR_INVALID if the shell does.
 */
#pragma once

#include "dialects/translate.h"

/* Starts a script of ours, whose tools may not be on the PATH that the sandbox was given. */
#define WITH_SYSTEM_TOOLS "PATH=/usr/bin:/bin:$PATH; "

/* A Job that copies its stdin to `path`, and makes directories as needed. */
Job *shell_files_write_job(const char *path);

/* Runs a command that `verb` on `path` needs. Returns NULL unless it has succeeded. */
Result *shell_files_run(Session *session, Job *command, const char *verb, const char *path,
                        GError **error);
/* `*home` starts as NULL, and keeps the session's home directory for the next time. */
char *shell_files_resolve(Session *session, char **home, const char *verb, const char *path,
                          GError **error);
/* `command` is a shell_files_write_job() with the content as its stdin. */
Result *shell_files_write(Session *session, char **home, const char *path, Job *command,
                          GError **error);
