/*
 * Whatever a guest sends, we keep a bounded amount of valid text, a program that has started cannot
 * pass for one that has not, and it makes no difference where the reads happen to end.
 */
#include "fuzz.h"
#include "sandbox/claims.h"

enum {
    MAX_VALUE_BYTES = 256,
};

static void send_frame(Claims *claims, FrameType type, const void *body, guint32 size)
{
    claims_feed(claims, (const char *)&(FrameHeader){ type, size }, sizeof(FrameHeader));
    claims_feed(claims, body, size);
}

/* As they stand when a task's own code first has a say. */
static Claims *claims_new_started(gboolean is_cell)
{
    Claims *claims = claims_new(MAX_VALUE_BYTES);

    send_frame(claims, FRAME_READY, &(FrameReady){ .pid = 2 }, sizeof(FrameReady));
    claims_begin(claims, is_cell);
    send_frame(claims, FRAME_STARTED, NULL, 0);
    g_assert_cmpint(claims->phase, ==, PHASE_RUNNING);
    return claims;
}

static void check_text(const char *text)
{
    g_assert_true(!text || g_utf8_validate(text, -1, NULL));
}

static void check(const Claims *claims)
{
    const Exception *exception = claims->result->exception;

    g_assert_true(claims->started && !(claims->phase & (PHASE_CONFINING | PHASE_CHECKING)));
    g_assert_true(!claims->refusal || claims->refusal == REFUSED_LATE_IMPORT);
    g_assert_true(claims->is_cell || (!claims->cell_is_done && claims->phase != PHASE_IDLE));
    /* It is whom we signal. */
    g_assert_cmpint(claims->ready.pid, ==, 2);
    g_assert_cmpuint(claims->result->images->len, <=, 64);
    g_assert_cmpuint(claims->result->skipped->len, <=, 16);
    check_text(claims->note);
    if (exception) {
        check_text(exception->type);
        check_text(exception->message);
        check_text(exception->traceback);
        g_assert_true(exception->line >= 0 && exception->column >= 0);
    }
}

static char *describe(Claims *claims)
{
    Result *result = claims->result;
    GString *text = g_string_new(claims->note);

    result->in_session = TRUE;
    if (claims->value) {
        result->value.text = g_string_new(NULL);
        capture_take(claims->value, &result->value);
    }
    g_autoptr(json_t) object = result_to_json(result);

    json_append(text, object);
    g_string_append_printf(text, "%d %d %d %d %d", claims->phase, claims->finished, claims->alone,
                           claims->test_started, claims->refusal);
    return g_string_free(text, FALSE);
}

/* The first byte chooses the kind of task and the size of the reads. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    g_autoptr(Claims) whole = claims_new_started(data[0] & 1);
    g_autoptr(Claims) pieces = claims_new_started(data[0] & 1);
    gsize step = 1 + data[0] / 2;

    claims_feed(whole, (const char *)data + 1, size - 1);
    for (gsize at = 1; at < size; at += step)
        claims_feed(pieces, (const char *)data + at, MIN(step, size - at));
    check(whole);

    g_autofree char *expected = describe(whole), *actual = describe(pieces);
    g_assert_cmpstr(actual, ==, expected);

    /* A session's next cell meets whatever this one has left half sent. */
    claims_begin(pieces, TRUE);
    claims_feed(pieces, (const char *)data + 1, size - 1);
    return 0;
}
