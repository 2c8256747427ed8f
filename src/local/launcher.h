/* The supervisor's handle on the launcher, which starts templates and sandboxes: see
 * launcher/main.c.
 */
#pragma once

#include "base/message.h"
#include "core/settings.h"

typedef struct Launcher Launcher;

/* Does not wait for it: a failure to build the realm shows when its first child fails. */
Launcher *launcher_new(const Settings *settings, GError **error);
/*
 * The same in two halves, for a launcher that a process with more rights starts on our behalf. That
 * one calls launcher_spawn(), which needs no loop and returns a pid or -1: see layout_new() for
 * `site`. We give it `*stderr_fd`, and adopt its `*socket`. Such a launcher is not started again.
 */
pid_t launcher_spawn(const Settings *settings, const char *site, int stderr_fd, int *socket,
                     GError **error);
Launcher *launcher_new_awaited(const Settings *settings, int *stderr_fd, GError **error);
void launcher_adopt(Launcher *launcher, int socket);
/* All at once, if that process has made the pipe for stderr too. Takes both descriptors. */
Launcher *launcher_new_adopted(const Settings *settings, int socket, int stderr_read_fd);
/* Ends everything that it has started, and waits for that if `wait`. */
void launcher_free(Launcher *launcher, gboolean wait);

/* Whether it is adopted and has died, with its realm. */
gboolean launcher_is_lost(const Launcher *launcher);

/* Gives the message a new id. Starts the launcher again if it has died. */
gboolean launcher_request(Launcher *launcher, Message *message, const char *text, const int fds[2],
                          GError **error);
void launcher_kill(Launcher *launcher, guint32 id);
/* The same for a process that it has not started itself, by its /proc directory. */
void launcher_kill_process(Launcher *launcher, int process_fd);
/* Why a child may have failed to start; `fallback` if the launcher has not said. */
char *launcher_explain(Launcher *launcher, const char *fallback);

/* For a sandbox that has Landlock: warns, once, if that is not what the operator asked for. */
void launcher_note_fallback(Launcher *launcher);

/* A pair of packet sockets. */
gboolean packet_sockets(int *ours, int *theirs, GError **error);
