/* The client of a Chat Completions server. It alone holds the key, and it runs nothing. */
#pragma once

#include "agent/reply.h"
#include "core/run.h"

/* All but the timeout may be NULL. */
typedef struct {
    const char *url; /* else $OPENAI_BASE_URL; there is no default */
    const char *name;
    const char *code_name; /* of the model that writes code for `ask`, if that is another */
    gint64 timeout_ms;     /* of one completion, with its retries */
} ModelOptions;

typedef struct {
    const ModelOptions *options;
    char *endpoint;
    char *key;
} Model;

/* Sets `*model` to NULL, successfully, if no server is named. Borrows `options`. */
gboolean model_open(const ModelOptions *options, Model **model, GError **error);
void model_free(Model *model);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Model, model_free)

/* Callbacks come from the loop. */
typedef struct {
    /* Optional: more of the reply has come. Do not cancel from here. */
    void (*grew)(const Reply *reply, void *data);
    /*
     * Called once unless the Run is cancelled. It owns `reply`, which is only what came before the
     * failure if `error` is set. That is ERROR_INVALID if the server objects to the request.
     */
    void (*done)(Reply *reply, const GError *error, void *data);
    void *data;
} ReplyHandler;

/*
 * Takes `request`, a Chat Completions body, and adds what streaming needs and, if it names none,
 * the operator's model. Nothing in it may change until `done`, or ever after cancelling.
 */
Run *model_complete(const Model *model, json_t *request, const ReplyHandler *handler);
