/*
 * What the files of the server share. "The daemon" is libmicrohttpd, and an Exchange is one request
 * with its reply. In the order in which a request meets them:
 *
 *     server.c        runs the daemon from our loop
 *     lifecycle.c     follows each connection and request through the daemon's callbacks
 *     account.c       finds whose it is
 *     routing.c       finds the route, or refuses the request, from its line and headers
 *     body.c          gathers the body, as JSON or files; gunzip.c unpacks one
 *     request.c       is what a handler reads
 *     reply.c         sends its answer; event_stream.c sends one in pieces
 */
#pragma once

#include "core/budget.h"
#include "core/fiber.h"
#include "http/body.h"
#include "http/http.h"
#include "http/microhttpd.h"
#include "http/server.h"

struct Server {
    ServerConfig config;
    Listener *listener;
    GStrv hosts; /* the names that a Host header may give */
    char *tls_cert, *tls_key;
    GPtrArray *accounts;

    struct MHD_Daemon *daemon;
    Watch *watch;
    Timer *timer;
    gboolean awake; /* the daemon is about to run */

    GQueue attached; /* of Exchange: those whose client is still there */
    guint exchanges; /* all, including those that only a handler or a worker still holds */
    Timer *evict;    /* runs while unread replies pass the memory budget */
    gboolean draining;
    Callback drained;
    void *drained_data;
};

struct Account {
    Server *server;
    const Settings *settings;
    const Context *context;
    char *token;       /* NULL if none leads here */
    GPtrArray *states; /* of the dialects that are open, in their order */
    Budget *budget;
    guint64 reserved_bytes; /* see request_reserve() */
    guint exchanges;        /* its part of the server's */
    gboolean stopped;
};

/* Makes the daemon run again before the loop next waits. */
void server_wake(Server *server);

typedef enum {
    PHASE_RECEIVING,
    PHASE_HANDLING, /* the body is in, and there is no response yet */
    PHASE_SENDING,
} Phase;

typedef struct {
    const char *name, *value;
} Pair;

typedef struct Connection Connection;
typedef struct Events Events;

/* A Request and its answer. The connection, the handler and each worker hold a reference. */
typedef struct {
    Request request;
    Server *server;
    Account *account;
    guint references;
    GList link;
    Connection *connection; /* NULL once the client has gone */
    Phase phase;
    gboolean abandoned;      /* the connection is to be closed */
    gboolean is_turned_away; /* its tenant's account has stopped, so it is in the operator's */
    gboolean misframed;      /* refused, and its body cannot be skipped */
    gint64 started_us;

    /* Copies, which outlive the connection. The arrays hold Pair. */
    GStringChunk *strings;
    GArray *headers, *query, *params, *reply_headers;

    const Dialect *dialect; /* NULL if no pattern matches */
    const Route *route;     /* NULL unless the method matches too */
    Body *body;             /* NULL if what arrives is to be discarded */
    guint64 body_share;     /* of the memory budget */
    guint64 announced_bytes;
    guint64 received_bytes;
    guint64 discarded_bytes;

    gboolean handling; /* the handler holds its reference */
    Fiber *fiber;      /* the handler's, if it is on one */
    Callback cancel;
    void *cancel_data;
    GArray *owned;

    guint status;
    struct MHD_Response *response; /* made, and not yet queued */
    Events *events;
    guint64 reply_share; /* of the memory budget: what the client has yet to read */
    gint64 last_read_us; /* when it last read any, or had none to read */
} Exchange;

static inline Exchange *exchange_of(const Request *request)
{
    return (Exchange *)request;
}

/* The daemon's callbacks, whose closure is the Server. */
void exchange_on_connection(void *closure, struct MHD_Connection *handle, void **context,
                            enum MHD_ConnectionNotificationCode code);
enum MHD_Result exchange_on_request(void *closure, struct MHD_Connection *handle, const char *path,
                                    const char *method, const char *version, const char *bytes,
                                    size_t *size, void **context);
void exchange_on_completed(void *closure, struct MHD_Connection *handle, void **context,
                           enum MHD_RequestTerminationCode code);

Exchange *exchange_ref(Exchange *exchange);
/* The last one frees it from the loop, never at once. */
void exchange_unref(Exchange *exchange);
/* Drops the handler's reference: it has answered, or been cancelled. */
void exchange_release(Exchange *exchange);
/* Takes `response`, adds the headers and sends it as soon as the protocol allows. */
void exchange_respond(Exchange *exchange, guint status, struct MHD_Response *response);
/* The daemon ignores a suspended connection. Suspend only from one of its callbacks. */
void exchange_suspend(Exchange *exchange);
void exchange_resume(Exchange *exchange);
/* Closes the connection, after which the cancel hook is called. */
void exchange_abandon(Exchange *exchange);

/*
 * Gives the request its account, with the Context and the dialect's state. Returns FALSE, and gives
 * it the operator's, if it is from nobody we know.
 */
gboolean exchange_find_account(Exchange *exchange);
/* Whether the account has more requests in progress than is fair to the others. */
gboolean account_is_crowding(const Account *account);
/* Reads the head. Afterwards there is either a `response` that refuses the request, or a route. */
void exchange_read_head(Exchange *exchange, struct MHD_Connection *handle);
/* Fails unless the body may have `size` bytes, and the memory budget has room for it. */
gboolean exchange_make_room(Exchange *exchange, guint64 size, GError **error);
/* Says how much memory the unsent part of the reply takes now. */
void exchange_hold_reply(Exchange *exchange, guint64 bytes);

void events_free(Events *events);
