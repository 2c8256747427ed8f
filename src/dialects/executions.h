/*
 * Runs in sessions that outlive the request that started them, and are found again by name. The
 * table keeps the latest outcomes in bounded memory, and the names of many more, so that a
 * repeated request is recognised even when its outcome is gone. What those that still run have
 * printed is bounded too: past that, the one that has printed the most is stopped.
 */
#pragma once

#include "dialects/stdin_queue.h"

typedef struct Executions Executions;
typedef struct Execution Execution;

typedef struct {
    const char *owner; /* each owner has names of its own. It holds no line break */
    const char *id;
    gboolean keeps_output;

    /* All optional. */
    Reservation *reservation; /* for the Job; it is taken, and freed at the end of the run */
    StdinQueue *stdin_queue;  /* the same */
    void *data;
    void (*finished)(Execution *execution); /* before its waiters wake */
    GDestroyNotify free_data;
    /* Asked once it has finished. If the answer is no, it is forgotten at once. */
    gboolean (*is_wanted)(const Execution *execution);
} ExecutionOptions;

/* Its fields are read-only. */
struct Execution {
    char *owner;
    char *id;
    Job *job;                   /* only while it runs */
    StdinQueue *stdin_queue;    /* the same, if it has one */
    Result *result;             /* NULL while it runs */
    GString *output[N_STREAMS]; /* if it keeps them: all the raw bytes so far, then the remarks */
    gboolean is_displaced;      /* so `output` is gone, though a Request is still attached */
    gint64 started_us;          /* since the epoch */
    gint64 ended_us;
    GQueue waiters; /* woken by output, the end and displacement: see http/long_poll.h */
    void *data;
};

Executions *executions_new(const Limits *limits);
/* Cancels what still runs. */
void executions_free(Executions *executions);

/*
 * For a command that `request` starts. Gives `job` the operator's longest time unless it has one,
 * checks it, and gives `options` a reservation and, if wanted, a stdin that requests can add to.
 */
gboolean execution_prepare(ExecutionOptions *options, Job *job, gboolean has_stdin,
                           const Request *request, GError **error);

/*
 * Both return a borrowed Execution. Starting needs a name that is not found, and holds `session`
 * until the end. Finding fails with ERROR_NOT_FOUND, or ERROR_EXPIRED if only the name is left.
 */
Execution *executions_start(Executions *executions, const ExecutionOptions *spec, Session *session,
                            Job *job);
Execution *executions_find(Executions *executions, const char *owner, const char *id,
                           GError **error);
/* Frees the name of one that has finished, for another start. */
void executions_forget(Executions *executions, Execution *execution);
/* A new array that borrows an owner's executions, oldest first. */
GPtrArray *executions_list(Executions *executions, const char *owner);
/* For an owner that nobody can name any more. What still runs is forgotten when it finishes. */
void executions_forget_owner(Executions *executions, const char *owner);

/* Keeps it for as long as the Request lasts, in the Request's `data`. Returns it. */
Execution *execution_attach(Execution *execution, Request *request);
/* Unless it has finished, stops it and finishes it as SIGKILL would. */
void execution_kill(Execution *execution);
