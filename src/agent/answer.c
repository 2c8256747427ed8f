#include "agent/answer.h"

static const char *const answer_status_names[N_ANSWER_STATUSES] = {
    "computed", "not_needed", "skipped", "undecided", "failed",
};

static void attempt_free(void *data)
{
    g_autofree Attempt *attempt = data;

    g_free(attempt->reply);
    verdict_free(attempt->verdict);
    g_free(attempt->failure);
}

Answer *answer_new(const char *question)
{
    Answer answer = { text_random("", 12), g_strdup(question), .status = ANSWER_UNDECIDED,
                      .attempts = g_ptr_array_new_with_free_func(attempt_free) };

    return g_memdup2(&answer, sizeof answer);
}

void answer_free(Answer *answer)
{
    if (!answer)
        return;
    g_free(answer->id);
    g_free(answer->question);
    g_free(answer->given);
    json_decref(answer->decision);
    g_ptr_array_unref(answer->attempts);
    g_free(answer->prose);
    g_free(answer->error);
    g_free(answer);
}

Attempt *answer_last_attempt(const Answer *answer)
{
    return answer->attempts->len ? answer->attempts->pdata[answer->attempts->len - 1] : NULL;
}

const Result *answer_result(const Answer *answer)
{
    return answer->status == ANSWER_COMPUTED ? answer_last_attempt(answer)->verdict->result : NULL;
}

static json_t *attempt_to_json(const Attempt *attempt)
{
    return json_pack("{so so so sf sf}", "reply", json_text(attempt->reply, -1), "verdict",
                     attempt->verdict ? verdict_to_json(attempt->verdict) : json_null(), "failure",
                     json_text(attempt->failure, -1), "generate_ms", attempt->generate_ms, "run_ms",
                     attempt->run_ms);
}

json_t *answer_to_json(const Answer *answer, const GPtrArray *saved)
{
    g_autofree char *report = answer_report(answer, saved);
    json_t *attempts = json_array();
    const char *backend = NULL;

    for (guint i = 0; i < answer->attempts->len; i++) {
        const Attempt *attempt = answer->attempts->pdata[i];

        json_array_append_new(attempts, attempt_to_json(attempt));
        if (attempt->verdict && attempt->verdict->ran)
            backend = attempt->verdict->result->backend;
    }
    return json_pack("{so ss so sO? so ss? so s{sI sI} s{sf sf sf}}", "question",
                     json_text(answer->question, -1), "status", answer_status_names[answer->status],
                     "report", json_text(report, -1), "decision", answer->decision, "attempts",
                     attempts, "backend", backend, "error", json_text(answer->error, -1), "tokens",
                     "input", (json_int_t)answer->tokens.input, "output",
                     (json_int_t)answer->tokens.output, "timings", "decide_ms", answer->decide_ms,
                     "report_ms", answer->report_ms, "total_ms", answer->total_ms);
}
