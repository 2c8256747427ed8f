#include "backend/packages/waitlist.h"

#include "core/error.h"
#include "core/fd.h"
#include "core/loop.h"

typedef enum {
    CALL_RUN,
    CALL_WRITE,
    CALL_READ,
    CALL_LIST,
    CALL_DELETE,
} CallKind;

typedef struct {
    Run run;
    CallKind kind;
    GQueue *queue; /* while it waits */
    GError *error;

    /* Of a run. */
    Job *job;
    Observer observer;
    Run *inner;

    /* Of the others. */
    char *path;
    int fd;
    DoneFunc done;
    ReadFunc read;
    ListFunc list;
    void *data;
} Call;

typedef struct {
    Session session;
    Waitlist *list; /* while it waits; afterwards it has `inner` or `error` */
    Session *inner;
    GError *error;
    SessionSpec spec;
    GQueue calls;
    guint max_calls;
} HeldSession;

Run *run_new_failed(const GError *error, const Observer *observer)
{
    Refusal refusal = error->code == ERROR_BUSY     ? REFUSAL_BUSY
                      : error->code == ERROR_FAILED ? REFUSAL_NOT_SENT
                                                    : REFUSAL_JOB;

    return run_new_finished(result_new_refused(refusal, "%s.", error->message), observer);
}

static void call_free(Call *call)
{
    if (call->kind == CALL_WRITE)
        fd_close(&call->fd);
    g_clear_error(&call->error);
    job_unref(call->job);
    g_free(call->path);
    g_free(call);
}

static void call_cancel(Run *run)
{
    Call *call = (Call *)run;

    if (call->queue)
        g_queue_remove(call->queue, call);
    run_cancel(call->inner);
    call_free(call);
}

static Call *call_add(GQueue *queue, Call fields)
{
    Call *call = g_memdup2(&fields, sizeof fields);

    call->run.cancel = call_cancel;
    call->queue = queue;
    g_queue_push_tail(queue, call);
    return call;
}

static Call *call_take(GQueue *queue)
{
    Call *call = g_queue_pop_head(queue);

    if (call)
        call->queue = NULL;
    return call;
}

static void on_output(Stream stream, const char *bytes, gsize size, void *data)
{
    const Call *call = data;

    call->observer.output(stream, bytes, size, call->observer.data);
}

static void on_done(Result *result, void *data)
{
    Observer observer = ((Call *)data)->observer;

    call_free(data);
    observer.done(result, observer.data);
}

static Observer relay(Call *call)
{
    return (Observer){ call->observer.output ? on_output : NULL, on_done, call };
}

static void report_failure(void *data)
{
    Call *call = data;

    if (call->read)
        call->read(-1, 0, call->error, call->data);
    else if (call->list)
        call->list(NULL, call->error, call->data);
    else
        call->done(call->error, call->data);
    call_free(call);
}

static void refuse_all(GQueue *calls, const GError *error)
{
    for (Call *call; (call = call_take(calls));) {
        Observer observer = relay(call);

        call->error = g_error_copy(error);
        if (call->kind == CALL_RUN)
            call->inner = run_new_failed(error, &observer);
        else
            loop_defer(report_failure, call);
    }
}

static void call_forward(Call *call, Session *session)
{
    Observer observer = relay(call);

    switch (call->kind) {
    case CALL_RUN:
        call->inner = session_run(session, call->job, &observer);
        return;
    case CALL_WRITE:
        session_write_file(session, call->path, fd_steal(&call->fd), call->done, call->data);
        break;
    case CALL_READ:
        session_read_file(session, call->path, call->read, call->data);
        break;
    case CALL_LIST:
        session_list_files(session, call->list, call->data);
        break;
    case CALL_DELETE:
        session_delete_file(session, call->path, call->done, call->data);
        break;
    }
    call_free(call);
}

static void held_flush(HeldSession *self)
{
    if (self->error)
        refuse_all(&self->calls, self->error);
    for (Call *call; self->inner && (call = call_take(&self->calls));)
        call_forward(call, self->inner);
}

static void held_add(Session *session, Call fields)
{
    call_add(&((HeldSession *)session)->calls, fields);
    held_flush((HeldSession *)session);
}

static Run *held_run(Session *session, Job *job, const Observer *observer)
{
    HeldSession *self = (HeldSession *)session;

    if (self->inner)
        return session_run(self->inner, job, observer);
    if (self->error)
        return run_new_failed(self->error, observer);
    if (self->calls.length >= self->max_calls)
        return run_new_finished(
            result_new_refused(REFUSAL_BUSY, "The session is busy; try again later."), observer);
    return &call_add(&self->calls, (Call){ .job = job_ref(job), .observer = *observer })->run;
}

static void held_write_file(Session *session, const char *path, int fd, DoneFunc done, void *data)
{
    held_add(
        session,
        (Call){ .kind = CALL_WRITE, .path = g_strdup(path), .fd = fd, .done = done, .data = data });
}

static void held_read_file(Session *session, const char *path, ReadFunc read, void *data)
{
    held_add(session,
             (Call){ .kind = CALL_READ, .path = g_strdup(path), .read = read, .data = data });
}

static void held_list_files(Session *session, ListFunc list, void *data)
{
    held_add(session, (Call){ .kind = CALL_LIST, .list = list, .data = data });
}

static void held_delete_file(Session *session, const char *path, DoneFunc done, void *data)
{
    held_add(session,
             (Call){ .kind = CALL_DELETE, .path = g_strdup(path), .done = done, .data = data });
}

static void held_close(Session *session)
{
    g_autofree HeldSession *self = (HeldSession *)session;

    if (self->list) {
        g_queue_remove(&self->list->sessions, self);
        error_set(&self->error, ERROR_FAILED, "The session was closed");
        held_flush(self);
    }
    session_close(self->inner);
    g_clear_error(&self->error);
    g_strfreev(self->spec.preload);
    g_strfreev(self->spec.packages);
    g_strfreev(self->spec.environment);
}

Run *waitlist_add_run(Waitlist *list, Job *job, const Observer *observer)
{
    return &call_add(&list->runs, (Call){ .job = job_ref(job), .observer = *observer })->run;
}

Session *waitlist_add_session(Waitlist *list, const SessionSpec *spec, guint max_calls)
{
    static const SessionClass class = {
        .run = held_run,
        .write_file = held_write_file,
        .read_file = held_read_file,
        .list_files = held_list_files,
        .delete_file = held_delete_file,
        .close = held_close,
    };
    HeldSession *self = g_new(HeldSession, 1);

    *self = (HeldSession){ { &class }, list, .spec = *spec, .max_calls = max_calls };
    self->spec.preload = g_strdupv(spec->preload);
    self->spec.packages = g_strdupv(spec->packages);
    self->spec.environment = g_strdupv(spec->environment);
    g_queue_push_tail(&list->sessions, self);
    return &self->session;
}

void waitlist_release(Waitlist *list, Backend *backend)
{
    for (Call *call; (call = call_take(&list->runs));) {
        Observer observer = relay(call);

        call->inner = backend_run(backend, call->job, &observer);
    }
    for (HeldSession *session; (session = g_queue_pop_head(&list->sessions));) {
        session->list = NULL;
        session->inner = backend_open_session(backend, &session->spec, &session->error);
        held_flush(session);
    }
}

void waitlist_refuse(Waitlist *list, const GError *error)
{
    refuse_all(&list->runs, error);
    for (HeldSession *session; (session = g_queue_pop_head(&list->sessions));) {
        session->list = NULL;
        session->error = g_error_copy(error);
        held_flush(session);
    }
}
