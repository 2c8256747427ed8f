#include "dialects/executions.h"

#include <signal.h>

#include "core/error.h"
#include "dialects/translate.h"
#include "http/long_poll.h"

enum {
    MAX_OUTCOMES = 16384,
    MAX_NAMES = 65536,
    /*
     * The memory for output, in full-length streams: once for finished runs, once for running ones.
     */
    MAX_FULL_STREAMS = 4,
};

struct Executions {
    GTree *records;   /* key to Record, or to NULL once only the name is left. It owns the keys */
    GQueue outcomes;  /* of Record, in the order that they finished */
    GQueue names;     /* the keys without a Record, oldest first */
    guint64 weight;   /* of the outcomes */
    guint64 capacity; /* for that, and for `printed` */

    GQueue running;  /* of Record */
    guint64 printed; /* by those, and held for them */
    Timer *relief;
    gsize max_result_bytes; /* that a back end holds of the output of one */
};

/* Counted: the table holds it, and so does each Request that is attached. */
typedef struct {
    Execution execution;
    Executions *executions;
    char *key;
    Session *session; /* these four only while it runs */
    Run *run;
    Reservation *reservation;
    gsize printed; /* its part of the table's */
    GList link;    /* in `running`, and then in `outcomes` */
    gsize weight;
    void (*finished)(Execution *execution);
    GDestroyNotify free_data;
    gboolean (*is_wanted)(const Execution *execution);
} Record;

static char *key_new(const char *owner, const char *id)
{
    return g_strconcat(owner, "\n", id, NULL);
}

static int key_compare(const void *a, const void *b, void *unused)
{
    return strcmp(a, b);
}

static void string_free(void *string)
{
    g_string_free(string, TRUE);
}

static void drop_output(Execution *execution)
{
    for (Stream stream = 0; stream < N_STREAMS; stream++) {
        GString *output = g_steal_pointer(&execution->output[stream]);

        if (output)
            loop_offload_if_large(output->len, string_free, NULL, output);
    }
}

static void record_clear(void *data)
{
    Record *record = data;
    Execution *execution = &record->execution;

    run_cancel(record->run);
    job_unref(execution->job);
    stdin_queue_free(execution->stdin_queue);
    g_clear_pointer(&record->session, session_release);
    if (record->free_data)
        record->free_data(execution->data);
    reservation_free(record->reservation);
    drop_output(execution);
    result_free(execution->result);
    g_free(execution->owner);
    g_free(execution->id);
}

static void record_unref(void *record)
{
    if (record)
        g_rc_box_release_full(record, record_clear);
}

static void relieve(void *data);

Executions *executions_new(const Limits *limits)
{
    Executions *executions = g_new(Executions, 1);

    *executions = (Executions){
        g_tree_new_full(key_compare, NULL, g_free, record_unref),
        .capacity = MAX(limits->max_output_bytes, MIB) * OUTPUT_STOP_FACTOR * MAX_FULL_STREAMS,
        .relief = timer_new(relieve, executions),
        .max_result_bytes = N_STREAMS * limits->max_output_bytes,
    };
    return executions;
}

void executions_free(Executions *executions)
{
    timer_free(executions->relief);
    g_queue_clear(&executions->names);
    g_tree_unref(executions->records);
    g_free(executions);
}

static void forget_oldest_outcome(Executions *executions)
{
    Record *record = g_queue_pop_head_link(&executions->outcomes)->data;
    char *key = g_strdup(record->key);

    /* A client that is slow to read it must not keep it in memory. */
    drop_output(&record->execution);
    record->execution.is_displaced = TRUE;
    waiters_wake(&record->execution.waiters);
    executions->weight -= record->weight;
    g_tree_replace(executions->records, key, NULL);
    g_queue_push_tail(&executions->names, key);
    if (executions->names.length > MAX_NAMES)
        g_tree_remove(executions->records, g_queue_pop_head(&executions->names));
}

static void keep_outcome(Executions *executions, Record *record)
{
    while (executions->outcomes.length &&
           (executions->outcomes.length == MAX_OUTCOMES ||
            executions->weight + record->weight > executions->capacity))
        forget_oldest_outcome(executions);
    executions->weight += record->weight;
    g_queue_push_tail_link(&executions->outcomes, &record->link);
}

static void on_output(Stream stream, const char *bytes, gsize size, void *data)
{
    Record *record = data;
    Execution *execution = &record->execution;
    Executions *executions = record->executions;

    if (execution->output[stream]) {
        g_string_append_len(execution->output[stream], bytes, size);
        waiters_wake(&execution->waiters);
    } else {
        size = MIN(size, executions->max_result_bytes - record->printed);
    }
    record->printed += size;
    executions->printed += size;
    /* Stop one later, from the loop: that can close the session whose callback we are in. */
    if (executions->printed > executions->capacity && !timer_is_running(executions->relief))
        timer_start(executions->relief, 0);
}

static void on_done(Result *result, void *data)
{
    Record *record = data;
    Execution *execution = &record->execution;
    GString **output = execution->output;

    record->run = NULL;
    g_clear_pointer(&execution->job, job_unref);
    g_clear_pointer(&execution->stdin_queue, stdin_queue_free);
    record->executions->printed -= record->printed;
    g_queue_unlink(&record->executions->running, &record->link);
    g_clear_pointer(&record->reservation, reservation_free);
    execution->result = result;
    execution->ended_us = g_get_real_time();
    record->weight += result_weight(result);
    if (output[STREAM_STDERR]) {
        translate_append_remarks(output[STREAM_STDERR], result);
        record->weight += output[STREAM_STDOUT]->len + output[STREAM_STDERR]->len;
    }
    if (record->finished)
        record->finished(execution);
    waiters_wake(&execution->waiters);
    g_clear_pointer(&record->session, session_release);
    if (!record->is_wanted || record->is_wanted(execution))
        keep_outcome(record->executions, record);
    else
        g_tree_remove(record->executions->records, record->key);
}

static void relieve(void *data)
{
    Executions *executions = data;
    g_autofree char *most = text_size(executions->capacity);

    while (executions->printed > executions->capacity) {
        Record *loudest = executions->running.head->data;
        Result *result = result_new();

        for (GList *link = executions->running.head; link; link = link->next) {
            if (((Record *)link->data)->printed > loudest->printed)
                loudest = link->data;
        }
        result_fail(result, STATUS_OUTPUT_LIMIT,
                    "The programs that are running printed more than %s together, and this one "
                    "printed the most.",
                    most);
        run_cancel(loudest->run);
        on_done(result, loudest);
    }
}

gboolean execution_prepare(ExecutionOptions *options, Job *job, gboolean has_stdin,
                           const Request *request, GError **error)
{
    if (!translate_check_job(job, G_MAXINT64, request, error) ||
        !(options->reservation = request_reserve(request, error)))
        return FALSE;
    if (!has_stdin)
        return TRUE;
    options->stdin_queue =
        stdin_queue_new(request->context->settings->limits.max_body_bytes, error);
    if (options->stdin_queue)
        job->stdin_fd = stdin_queue_fd(options->stdin_queue);
    else
        g_clear_pointer(&options->reservation, reservation_free);
    return options->stdin_queue != NULL;
}

Execution *executions_start(Executions *executions, const ExecutionOptions *spec, Session *session,
                            Job *job)
{
    Record *record = g_rc_box_new(Record);
    Observer observer = { on_output, on_done, record };

    *record = (Record){
        .execution = { g_strdup(spec->owner), g_strdup(spec->id), job_ref(job), spec->stdin_queue,
                       .started_us = g_get_real_time(), .data = spec->data },
        .executions = executions,
        .key = key_new(spec->owner, spec->id),
        .session = session_hold(session),
        .reservation = spec->reservation,
        .link.data = record,
        .finished = spec->finished,
        .free_data = spec->free_data,
        .is_wanted = spec->is_wanted,
    };
    for (Stream stream = 0; stream < N_STREAMS && spec->keeps_output; stream++)
        record->execution.output[stream] = g_string_new(NULL);
    /* Its owner may keep the command, for a log. */
    for (char **word = job->command; word && *word; word++)
        record->weight += strlen(*word);
    g_tree_insert(executions->records, record->key, record);
    g_queue_push_tail_link(&executions->running, &record->link);
    record->run = sandbox_run(session->sandbox, job, &observer);
    return &record->execution;
}

Execution *executions_find(Executions *executions, const char *owner, const char *id,
                           GError **error)
{
    g_autofree char *key = key_new(owner, id);
    void *record = NULL;

    if (!g_tree_lookup_extended(executions->records, key, NULL, &record))
        error_set(error, ERROR_NOT_FOUND, "there is no execution '%.200s'", id);
    else if (!record)
        error_set(error, ERROR_EXPIRED,
                  "the execution '%.200s' has run, and later ones have displaced its outcome", id);
    return record;
}

void executions_forget(Executions *executions, Execution *execution)
{
    Record *record = (Record *)execution;

    executions->weight -= record->weight;
    g_queue_unlink(&executions->outcomes, &record->link);
    g_tree_remove(executions->records, record->key);
}

static int compare_starts(const void *a, const void *b)
{
    gint64 lead = (*(Execution *const *)a)->started_us - (*(Execution *const *)b)->started_us;

    return (lead > 0) - (lead < 0);
}

GPtrArray *executions_list(Executions *executions, const char *owner)
{
    g_autofree char *prefix = key_new(owner, "");
    GPtrArray *listed = g_ptr_array_new();

    for (GTreeNode *node = g_tree_lower_bound(executions->records, prefix);
         node && g_str_has_prefix(g_tree_node_key(node), prefix); node = g_tree_node_next(node)) {
        if (g_tree_node_value(node))
            g_ptr_array_add(listed, g_tree_node_value(node));
    }
    g_ptr_array_sort(listed, compare_starts);
    return listed;
}

static gboolean is_never_wanted(const Execution *execution)
{
    return FALSE;
}

void executions_forget_owner(Executions *executions, const char *owner)
{
    g_autoptr(GPtrArray) listed = executions_list(executions, owner);

    for (guint i = 0; i < listed->len; i++) {
        Record *record = listed->pdata[i];

        if (record->execution.result)
            executions_forget(executions, &record->execution);
        else
            record->is_wanted = is_never_wanted;
    }
}

Execution *execution_attach(Execution *execution, Request *request)
{
    return request->data = request_own(request, g_rc_box_acquire(execution), record_unref);
}

void execution_kill(Execution *execution)
{
    Record *record = (Record *)execution;

    if (execution->result)
        return;
    Result *result = result_new();

    run_cancel(record->run);
    result->exit_status = 128 + SIGKILL;
    result_fail(result, STATUS_ERROR, "The program was killed on request.");
    on_done(result, record);
}
