/* What the parts of the Runloop dialect share. A devbox is a session that runs commands. */
#pragma once

#include "dialects/executions.h"
#include "dialects/shell_files.h"

/* The dialect's state. */
typedef struct {
    const Context *context;
    Executions *executions;
    GHashTable *devboxes; /* id to Devbox, the lately ended ones included */
    GQueue by_age;        /* the same, oldest first */
    GQueue ended;
    char *secret; /* for runloop_id() */
} Runloop;

/* How a devbox starts and when it ends. It owns its fields. */
typedef struct {
    GStrv environment;
    GQueue steps;   /* of Step, still to run */
    gint64 idle_ms; /* 0 if it lives for `alive_ms` instead */
    gint64 alive_ms;
    Reservation *reservation; /* for the steps, until it is running */
} Launch;

/* Whose command it is, in the words of the log. */
typedef enum {
    SOURCE_EXEC,
    SOURCE_FILES,
    SOURCE_SETUP,
    SOURCE_ENTRYPOINT,
} Source;

typedef struct {
    Job *job;
    char *label; /* for the log */
    Source source;
} Step;

/* Counted by reference. */
typedef struct {
    Runloop *runloop;
    char *id;
    json_t *view;     /* what the API shows of it */
    Session *session; /* NULL once it has ended */
    char *home;       /* see shell_files_resolve() */
    Launch *launch;
    Timer *lifetime;
    GQueue waiters; /* woken by a change of status */
    GList link;
} Devbox;

/* What an Execution of this dialect has as its `data`. */
typedef struct {
    Devbox *devbox;
    char *label;
    Source source;
    GQueue inputs; /* the ids of the latest requests that sent it some */
} Command;

/* A file below calls only those that are listed before it. */

/* request.c */
/* A new id for what a POST creates. It is the same for every retry of that POST. */
char *runloop_id(const Request *request, const char *prefix);
/* Reads a long poll's body; `*timeout_ms` comes in as the longest wait. FALSE if that has failed.
 */
gboolean runloop_read_wait(Request *request, gint64 *timeout_ms);
/* Whether that body asks for `status`. */
gboolean runloop_awaits(const Request *request, const char *status);
void runloop_fail_expired_wait(Request *request);
/* Leaves `*value` alone if the query has no such number. FALSE if the request has failed. */
gboolean runloop_read_query(Request *request, const char *name, guint64 *value);

/* launch.c. Decoding fails with ERROR_INVALID, naming the field. */
void *launch_decode(const Request *request, GError **error);
/* Checks the fields that a devbox keeps to show again. */
gboolean launch_check_labels(const json_t *fields, GError **error);
void launch_free(void *launch);
void step_free(void *step);
/* A Job for a line of shell. */
Job *command_job(const Launch *launch, const char *line);

/* devbox.c */
/* Takes `launch`, even if it fails as sessions_open() does. The Devbox is borrowed. */
Devbox *devbox_start(Runloop *runloop, const char *id, Launch *launch, const json_t *fields,
                     GError **error);
Devbox *devbox_ref(Devbox *devbox);
void devbox_unref(void *devbox);
const char *devbox_status(const Devbox *devbox);
/* Sets the name and metadata that `fields` has, which launch_check_labels() has passed. */
void devbox_label(Devbox *devbox, const json_t *fields);
void devbox_shut_down(Devbox *devbox, const char *reason);
/* The devbox in the path, kept for the request; or NULL, and the request has failed. */
Devbox *devbox_find(Request *request);
/* The same, but it must be running, and is not idle while the request lasts. */
Devbox *devbox_use(Request *request);
/* Runs a step in a devbox that has not ended. `options` has its `id`, and may be prepared. */
Execution *command_start(Devbox *devbox, const Step *step, ExecutionOptions options);
/* The execution in the path, attached to the request; or NULL, and the request has failed. */
Execution *command_find(Request *request);

/* output.c */
/* The last `lines` of a stream as a JSON string, within --max-output. */
json_t *output_tail(const Execution *execution, Stream stream, guint64 lines, gboolean *truncated);
void output_stream_stdout(Request *request);
void output_stream_stderr(Request *request);
void output_list_logs(Request *request);

enum {
    DEFAULT_LAST_LINES = 100,
};

/* commands.c */
/* The older, shorter form of a finished command. It is a ResultEncoder. */
json_t *command_result_to_json(const Result *result, const Request *request);
void command_execute(Request *request);
void command_execute_async(Request *request);
void command_execute_sync(Request *request);
void command_show(Request *request);
void command_wait(Request *request);
void command_kill(Request *request);

/* input.c */
void input_send(Request *request);

/* files.c */
void *file_decode_contents(const Request *request, GError **error);
void file_write_contents(Request *request);
void file_upload(Request *request);
void file_read_contents(Request *request);
void file_download(Request *request);
