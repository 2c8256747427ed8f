/*
 * Makes a Backend out of three straight-line functions: acquire a place, perform a call in it,
 * release it. A run has a place of its own; a session keeps one for all its calls. The relay gives
 * each call a fiber, keeps cells in order and releases every place, whatever happens.
 */
#pragma once

#include "backend/backend.h"
#include "backend/fiber.h"

typedef struct Relay Relay;

typedef enum {
    CALL_RUN,
    CALL_WRITE,
    CALL_READ,
    CALL_LIST,
    CALL_DELETE,
} CallKind;

/* One call of the Backend or Session interface. The relay frees whatever is left in it. */
typedef struct {
    CallKind kind;
    Job *job;         /* CALL_RUN */
    gboolean streams; /* CALL_RUN: somebody wants call_output() */
    char *path;       /* CALL_WRITE, CALL_READ, CALL_DELETE */
    int fd;           /* the content: given to CALL_WRITE, the outcome of CALL_READ; or -1 */

    guint64 size;     /* the outcome of CALL_READ */
    GPtrArray *files; /* the outcome of CALL_LIST */
    Result *result;   /* the outcome of CALL_RUN */
} Call;

/* An implementation puts this first in its own struct, which starts zeroed. */
typedef struct {
    Relay *relay;
    char *id;           /* for logs: the run's, or one of the session's own */
    Job *job;           /* of a run; NULL for a session */
    SessionSpec spec;   /* of a session */
    gboolean closing;   /* the session is over, so its state no longer matters */
    gboolean untouched; /* no code has arrived: a failed run may go to another back end */
} Place;

/* All but `add_stats` and `free` are called on a fiber. */
typedef struct {
    gsize place_size;
    gboolean (*acquire)(Place *place, GError **error);
    gboolean (*perform)(Place *place, Call *call, GError **error);
    /* Optional. Tells the other side, every few minutes, that a session is still wanted. */
    void (*renew)(Place *place);
    /* Follows every `acquire`, even a failed one. It cannot be cancelled. */
    void (*release)(Place *place);
    gboolean (*describe)(Relay *relay, Description *description, GError **error);
    void (*add_stats)(Relay *relay, BackendStats *stats);
    void (*free)(Relay *relay);
} RelayClass;

/* An implementation puts this first in its own struct. */
struct Relay {
    Backend backend;
    const RelayClass *class;
    const Settings *settings;
    const char *name; /* static: a Result's `backend`, unless it has one; or NULL */
    guint fibers;
};

Backend *relay_init(Relay *relay, const RelayClass *class, const char *name,
                    const Settings *settings);

/* Passes on the output of a CALL_RUN, if it is wanted. */
void call_output(Call *call, Stream stream, const char *bytes, gsize size);
/* The same for all the output in a Result that was not streamed. */
void call_replay(Call *call, const Result *result);
/* The content that a CALL_WRITE was given. */
GBytes *call_content(const Call *call, GError **error);
/* Makes `content` the outcome of a CALL_READ. */
gboolean call_set_content(Call *call, GBytes *content, GError **error);
