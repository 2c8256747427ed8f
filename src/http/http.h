/*
 * Routes, requests and replies. The server is given Dialects, each a table of routes to handlers.
 * By the time a handler is called, the request has passed the Host, Origin and token
 * checks and its whole body has arrived, within the operator's limits.
 *
 * A handler answers now or later, from any callback. Its Request is valid until exactly one of
 * these has happened: a request_reply_*() or request_fail*() call, request_end_events(), or its
 * cancel hook. Without a cancel hook it stays valid when the client leaves, and the reply is
 * discarded. No function here calls back into a dialect before it returns.
 */
#pragma once

#include "core/loop.h"
#include "core/result.h"

/* Whatever the handlers share, for one tenant. The server only passes it on. */
typedef struct Context Context;
typedef struct Request Request;

typedef enum {
    BODY_NONE = 0,
    BODY_JSON = 1 << 0, /* an object, within --max-body. No body at all reads as {} */
    BODY_FORM = 1 << 1, /* multipart/form-data, within --max-upload. Or-ed with another: either */
    BODY_RAW = 1 << 2,  /* any bytes, within --max-upload, as one Upload named "" */
} BodyKind;

/* A table ends with { NULL }. The first row that matches wins. */
typedef struct {
    const char *method; /* "*" for any */
    /*
     * "{name}" matches one segment. "{name...}" matches as few segments as let the rest match, none
     * included: "/azure/{prefix...}/files/{path...}".
     */
    const char *pattern;
    void (*handle)(Request *request);
    BodyKind body;
    /*
     * Optional: makes `input` from `json`, or fails the request. It runs on a worker thread
     * if the body is large, so it is the place to decode base64.
     */
    void *(*decode)(const Request *request, GError **error);
    GDestroyNotify free_input;
    gboolean needs_no_token; /* without one, the request has the operator's Context */
    gboolean takes_array;    /* its BODY_JSON may be one */
    /*
     * `handle` is called on a fiber, which is cancelled if the client leaves. It answers even then,
     * and its Request is valid until it returns.
     */
    gboolean on_fiber;
    /* Optional, for a path that another dialect has too: whether the headers ask for this route. */
    gboolean (*applies)(const Request *request);
    gboolean takes_gzip; /* a raw body may have that Content-Encoding, until it is unpacked */
    /* A form may have thousands of parts. They are one after another in the first one's `fd`. */
    gboolean packs_parts;
    /* `decode` takes the Request's `stdin_data`, so its JSON's `stdin` need not be a copy. */
    gboolean takes_stdin;
} Route;

typedef struct {
    const char *name;
    const Route *routes;
    /*
     * Optional, and called for each tenant. `*state` is then in each of that tenant's Requests, and
     * in no other's, so a dialect keeps nothing anywhere else. On failure the tenant is not served.
     */
    gboolean (*open)(const Context *context, void **state, GError **error);
    /* Optional. By now every request is over and every session closed: cancel what else runs. */
    void (*close)(void *state);
    /*
     * Optional: the body of a failure on one of its routes, the HTTP layer's refusals included. It
     * may add headers. `code` is a word such as "not_found"; both strings are UTF-8.
     */
    json_t *(*error_body)(Request *request, guint status, const char *code, const char *message);
    /*
     * Optional, for clients that do not send the Authorization header: whether a request on one of
     * its routes is from the tenant whose `context` and `state` it has now. It is asked for each
     * tenant in turn, before the body is read. `token` is the tenant's, and is never NULL.
     */
    gboolean (*admits)(const Request *request, const char *token);
} Dialect;

/* A raw body, or one part of a form. Take its memfile, positioned at 0, with fd_steal(). */
typedef struct {
    char *name;
    char *filename;  /* as sent, so not yet a safe path; or NULL */
    char *mime_type; /* or NULL */
    int fd;
    guint64 size;
} Upload;

/* It owns its fields, and every string that the functions below return. */
struct Request {
    const Context *context;
    void *state; /* the dialect's */
    const char *method;
    const char *path;   /* as sent: not decoded, and without the query */
    json_t *json;       /* the body, if that was JSON */
    GBytes *stdin_data; /* during `decode`, with `takes_stdin`: what followed the JSON, or NULL */
    void *input;        /* what the route's `decode` made of it */
    GPtrArray *uploads; /* of Upload; never NULL */
    void *data;         /* for the handler's own use */
};

/* Each returns decoded UTF-8 without NULs, or NULL if there is no such thing. */
const char *request_param(const Request *request, const char *name);
const char *request_query(const Request *request, const char *name);
const char *request_header(const Request *request, const char *name);
/* The same for a part of a form that is short text. */
const char *request_field(Request *request, const char *name);
Upload *request_upload(const Request *request, const char *name);
/* In a fiber, for a route that `takes_gzip`. What comes out is held to the limits of an upload. */
gboolean request_unpack_upload(Request *request, GError **error);
/* Whether the Accept header names `mime_type` itself, and not merely a wildcard. */
gboolean request_accepts(const Request *request, const char *mime_type);

/* Calls `destroy` from the loop once the Request is over. Returns `data`. */
void *request_own(Request *request, void *data, GDestroyNotify destroy);
/* `cancel` is called if the client leaves or the server stops before the answer. NULL unsets it. */
void request_on_cancel(Request *request, Callback cancel, void *data);

/*
 * For a handler that keeps what the body held after the Request is over. Such input has a limit,
 * past which this fails with ERROR_BUSY. Free it with that input, before the dialect has closed.
 */
typedef struct Reservation Reservation;
Reservation *request_reserve(const Request *request, GError **error);
void reservation_free(Reservation *reservation);

/* Before the reply. It replaces one of the same name; a value with a line break is left out. */
void request_add_header(Request *request, const char *name, const char *value);
/* Takes `body`. A large one is encoded on a worker thread, so nothing in it may change later. */
void request_reply_json(Request *request, guint status, json_t *body);
/* Takes `result`, and answers 200. `encode` runs on a worker thread if the Result is large. */
typedef json_t *(*ResultEncoder)(const Result *result, const Request *request);
void request_reply_result(Request *request, Result *result, ResultEncoder encode);
/* Takes `body`. */
void request_reply_bytes(Request *request, guint status, const char *mime_type, GBytes *body);
/* Takes `fd`, and answers 200 with its first `size` bytes, as an attachment. `name` may be NULL. */
void request_reply_file(Request *request, int fd, guint64 size, const char *mime_type,
                        const char *name);
void request_reply_empty(Request *request, guint status);
/* In the dialect's shape. A 429 or 503 gets a Retry-After. */
void request_fail_with(Request *request, guint status, const char *code, const char *format, ...)
    G_GNUC_PRINTF(4, 5);
/* By the error's code: 400, 404, 410 (expired), 413, 429 (busy), 501 (unsupported) or 500. */
void request_fail(Request *request, const GError *error);
guint error_http_status(const GError *error);

/* Answers 200 with server-sent events. A quiet stream is kept open with comments. */
void request_begin_events(Request *request);
/* The same in another format. `format` is static. */
typedef struct {
    const char *mime_type;
    /* Appends one event, perhaps on a worker thread. Without `data`, it only shows life. */
    void (*frame)(GString *out, const char *name, const json_t *data);
} EventFormat;
void request_begin_events_as(Request *request, const EventFormat *format);
/* Takes `data`, as request_reply_json() does. `name` may be NULL. */
void request_send_event(Request *request, const char *name, json_t *data);
/*
 * Whether the client is behind. A source that can wait should, until `drained` is called; a client
 * that falls behind by more than --max-body is dropped.
 */
gboolean request_is_congested(const Request *request);
void request_on_drain(Request *request, Callback drained, void *data);
/* What is still unsent is delivered first. */
void request_end_events(Request *request);
/* The same, but closes the connection at once, so that the client knows the stream to be cut. */
void request_abort_events(Request *request);
