/*
 * What the parts of the E2B dialect share. E2B has three servers: an API that manages sandboxes,
 * and in each sandbox a daemon for commands and files ("envd") and one for code. We answer for all
 * three. One of their sandboxes is a session, and its Session's `data` is an E2bSandbox.
 */
#pragma once

#include "dialects/executions.h"
#include "dialects/shell_files.h"

#define E2B_KIND "e2b"
/* The SDKs choose by it what to send. This one has raw uploads, and no metadata on files. */
#define ENVD_VERSION "0.5.7"

enum {
    E2B_DEFAULT_TIMEOUT_MS = 300 * 1000,
};

/* The dialect's state. */
typedef struct {
    Executions *executions;
    json_t *snapshots; /* the id of each that was made here, to its `snapshotID` and `sandboxID` */
    char *secret;      /* for the sandboxes' tokens */
} E2b;

/* It lasts as long as its Session, so whoever needs it holds that. */
typedef struct {
    Session *session;
    json_t *terms; /* what still matters of the request that created it */
    gboolean is_paused;
    gboolean must_reboot; /* it was paused without its memory */
    gint64 ends_us;       /* since the epoch: when it will stop running, or did */
    Timer *timer;
    Turnstile connects; /* so that nobody is let in while a reboot could still undo their work */

    char *home;       /* see shell_files_resolve() */
    GQueue contexts;  /* of CodeContext, oldest first */
    GQueue processes; /* of Execution: the commands that are running */
    guint serial;     /* the last number given to an interpreter or a command */
} E2bSandbox;

/* Where cells run, one after another, and leave their variables. Counted by reference. */
typedef struct {
    char *id;
    char *cwd; /* NULL for the home directory */
    gboolean is_bash;
    guint interpreter; /* as in a Call */
    guint cells;       /* that it has been given since it started */
    Turnstile turns;   /* for bash, whose cells are commands, which the service does not order */
    GQueue fibers;     /* of the cells that are under way */
} CodeContext;

/* A file below calls only those that are listed before it. */

/* protocol.c */
json_t *e2b_error_body(Request *request, guint status, const char *code, const char *message);
/* As request_fail(), but a sandbox that has ended meanwhile is what the client is told of. */
void e2b_fail(Request *request, const E2bSandbox *sandbox, const GError *error);
void e2b_fail_gone(Request *request);
json_t *e2b_time(gint64 epoch_us);
/* A list that is sent in pages. Its items are oldest first. */
typedef struct {
    const GPtrArray *items;
    gint64 (*created_us)(const void *item);
    json_t *(*view)(const Request *request, const void *item);
} Pages;
/* Answers with the page that the query's `limit`, `order` and `nextToken` select. */
void e2b_reply_page(Request *request, Pages pages);
/* On a fiber: the messages of a Connect stream, as an array that the Request owns. */
json_t *connect_read_stream(Request *request, GError **error);
void connect_begin_stream(Request *request);
/* Takes `message`. */
void connect_send(Request *request, json_t *message);
/* `code` is one of Connect's, or NULL for success. */
void connect_end_stream(Request *request, const char *code, const char *message);
/* Answers a streaming call with nothing but a failure. */
void connect_fail_stream(Request *request, const GError *error);

/* lines.c */
/*
 * An event may have this object. Its strings are further fields that are already JSON, which saves
 * writing a large table again.
 */
#define LINE_ENCODED_FIELDS "encoded"
/* Then request_send_event() takes an event's type as its name. */
void lines_begin(Request *request);

/* access.c */
char *e2b_sandbox_token(const Request *request, const char *id);
/* The sandbox that a request for one of the daemons is addressed to, or NULL. */
char *e2b_addressee(const Request *request);
gboolean e2b_admits(const Request *request, const char *token);
/* These two read only the head, for a Route's `applies`. */
gboolean e2b_is_for_daemon(const Request *request);
gboolean e2b_is_for_other_port(const Request *request);
/* Fails with ERROR_UNSUPPORTED if the request names a user who is not the sandbox's. */
gboolean e2b_check_user(const Request *request, GError **error);

/* contexts.c */
CodeContext *code_context_ref(CodeContext *context);
void code_context_unref(void *context);
/* Borrowed. Both may be NULL, for the default. Fails with ERROR_NOT_FOUND or ERROR_UNSUPPORTED. */
CodeContext *code_context_find(E2bSandbox *sandbox, const char *id, const char *language,
                               GError **error);
/* The rest are for a fiber. */
CodeContext *code_context_add(E2bSandbox *sandbox, const char *language, const char *cwd,
                              GError **error);
/* Stops its cells, and forgets its variables. */
gboolean code_context_restart(E2bSandbox *sandbox, CodeContext *context, GError **error);
gboolean code_context_remove(E2bSandbox *sandbox, CodeContext *context, GError **error);
/* The Job for a cell. `variables` is an object of strings that hold for this cell alone. */
Job *code_context_job(const CodeContext *context, GBytes *code, const json_t *variables);

/* sandbox.c */
/* `terms` have passed terms_check(). Fails as sessions_open() does. The sandbox is borrowed. */
E2bSandbox *e2b_sandbox_open(const Context *context, const json_t *terms, const SandboxSpec *spec,
                             gint64 timeout_ms, GError **error);
/* Takes up the sandboxes that --state has kept from an earlier server. */
void e2b_sandboxes_adopt(const Context *context);
/* A new array of E2bSandbox, oldest first. */
GPtrArray *e2b_sandboxes(const Context *context);
/* When a paused sandbox will be deleted, or 0. */
gint64 e2b_sandbox_expires_us(const E2bSandbox *sandbox);
void e2b_sandbox_set_timeout(E2bSandbox *sandbox, gint64 timeout_ms);
/* 0 is for ever. If it is paused, the time counts from now. */
void e2b_sandbox_set_retention(E2bSandbox *sandbox, gint64 retention_ms);
void e2b_sandbox_pause(E2bSandbox *sandbox, gboolean keeps_memory);
/* On a fiber, unless both it and its pause keep the memory. */
gboolean e2b_sandbox_resume(E2bSandbox *sandbox, gboolean keeps_memory, gint64 timeout_ms,
                            GError **error);
/* The sandbox in the path, held for the request; or NULL, and the request has failed. */
E2bSandbox *e2b_sandbox_find(Request *request);
/* The same for the sandbox to whose daemon the request is addressed. It must be running. */
E2bSandbox *e2b_sandbox_enter(Request *request);
/* Whether no sandbox can be on a remote back end. */
gboolean e2b_is_local(const Request *request);
/* On a fiber: the absolute form of a path that the request is to `verb`, as its user. */
char *e2b_resolve_path(const Request *request, E2bSandbox *sandbox, const char *verb,
                       const char *path, GError **error);

/* terms.c: the request that creates a sandbox. */
/* Fills all of `spec` but its `snapshot`. The caller clears it, even after a failure. */
gboolean terms_check(const Request *request, SandboxSpec *spec, GError **error);
/* A whole number of seconds, from 0 up. */
gboolean terms_read_seconds(const json_t *object, const char *field, gint64 *ms, GError **error);
gboolean terms_is_stock_template(const char *name);

/* views.c */
json_t *view_of_sandbox(const Request *request, const E2bSandbox *sandbox);
void view_show(Request *request);
void view_list(Request *request);

/* snapshots.c. Taking one and forking are on fibers. */
/* The snapshot that a `templateID` names, borrowed. Fails with ERROR_NOT_FOUND. */
Snapshot *e2b_snapshot_find(const Request *request, const char *name, GError **error);
void e2b_snapshot_take(Request *request);
void e2b_snapshot_list(Request *request);
void e2b_snapshot_delete(Request *request);
void e2b_fork(Request *request);

/* api.c. Connecting is on a fiber. */
void api_create(Request *request);
void api_connect(Request *request);
void api_set_timeout(Request *request);
void api_set_retention(Request *request);
void api_pause(Request *request);
void api_kill(Request *request);

/* cells.c and interpreter.c, on fibers. */
void cell_execute(Request *request);
void interpreter_create_context(Request *request);
void interpreter_list_contexts(Request *request);
void interpreter_restart_context(Request *request);
void interpreter_remove_context(Request *request);

/* processes.c. Signalling, and those with streams, are on fibers. */
void process_start(Request *request);
void process_connect(Request *request);
void process_list(Request *request);
void process_send_input(Request *request);
void process_stream_input(Request *request);
void process_close_stdin(Request *request);
void process_send_signal(Request *request);

/* transfers.c, on fibers. */
void transfer_download(Request *request);
void transfer_upload(Request *request);

/* filesystem.c, on fibers. */
void filesystem_stat(Request *request);
void filesystem_list(Request *request);
void filesystem_make_directory(Request *request);
void filesystem_move(Request *request);
void filesystem_remove(Request *request);
