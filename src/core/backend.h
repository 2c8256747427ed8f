/*
 * A place where sandboxes are made: this host, or another service. A back end is three steps that
 * may wait, since each is called on a fiber: open a sandbox, perform a call in it, close it.
 * service/ decides when, and in which order.
 */
#pragma once

#include "core/call.h"
#include "core/fiber.h"

typedef struct Backend Backend;

/* What a session asks of its sandbox. */
typedef struct {
    GStrv preload;       /* modules that its cells are likely to import; NULL for the data stack */
    GStrv packages;      /* as in a Job */
    GStrv environment;   /* extra NAME=value entries */
    gint64 memory_bytes; /* 0 for the operator's default */
    gint64 disk_bytes;   /* the same */
    Snapshot *snapshot;  /* to start from; or NULL */
    gboolean undoable;   /* a CALL_UNDO may come, so every cell needs a checkpoint before it */
} SandboxSpec;

void sandbox_spec_copy(SandboxSpec *copy, const SandboxSpec *spec);
void sandbox_spec_clear(SandboxSpec *spec);

/* A back end puts this first in its own struct for a sandbox, which starts zeroed. */
typedef struct {
    Backend *backend;
    const Settings *settings;
    char *id;           /* for logs: the run's, or one of the session's own */
    Job *job;           /* the only one that it will run; NULL for a session */
    SandboxSpec spec;   /* of a session */
    gboolean closing;   /* the session is over, so its state no longer matters */
    gboolean untouched; /* no code has arrived: a failed run may go to another back end */
    gboolean has_died;  /* with all that was in it, as a snapshot has found */

    /* For service/hosted.c alone. */
    guint users;
    Fiber *renewer;
} BackendSandbox;

/* The operator's, with the memory and disk that its Job or its session has asked for. */
Limits backend_sandbox_limits(const BackendSandbox *sandbox);

/* What programs have done with --allow-net. */
typedef struct {
    guint open;
    guint64 connected;
    guint64 failed;  /* an allowed host could not be found or reached */
    guint64 refused; /* by the rules or by a limit */
    guint64 sent_bytes;
    guint64 received_bytes;
} NetCounts;

typedef struct {
    guint running;
    guint waiting;
    guint ready;     /* sandboxes prepared ahead */
    guint templates; /* warm interpreters */
    guint64 templates_lost;
    gboolean is_lost; /* no sandbox can be made any more, until it is opened again */
    NetCounts net;
} BackendStats;

typedef struct {
    gsize sandbox_size;
    /* Optional, and it does not wait. Refuses a session that is known not to start. */
    gboolean (*accepts)(Backend *backend, const SandboxSpec *spec, GError **error);
    gboolean (*open)(BackendSandbox *sandbox, GError **error);
    gboolean (*perform)(BackendSandbox *sandbox, Call *call, GError **error);
    /* Optional. Tells the other side, every few minutes, that a session is still wanted. */
    void (*renew)(BackendSandbox *sandbox);
    /* Follows every `open`, even a failed one, once no call is left. It is never cancelled. */
    void (*close)(BackendSandbox *sandbox);
    gboolean (*describe)(Backend *backend, Description *description, GError **error);

    /* These two are not called on a fiber. `free` may run the loop until all is cleaned up. */
    void (*add_stats)(Backend *backend, BackendStats *stats);
    void (*free)(Backend *backend);
} BackendClass;

/* A back end puts this first in its own struct. */
struct Backend {
    const BackendClass *class;
    const Settings *settings;
    const char *name;          /* static: a Result's `backend` */
    gboolean may_be_cinderbox; /* and so take a Job with `cases` whole */
};
