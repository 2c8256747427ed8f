#include "sandbox/claims.h"

#include "core/settings.h"

enum {
    MAX_IMAGES = 64,
    MAX_IMAGE_BYTES = 64 * MIB, /* all together */
    MAX_LOST_FIGURES = 16,
    IN_TASK = PHASE_CHECKING | PHASE_RUNNING,
    ANY_TIME = IN_TASK | PHASE_CONFINING | PHASE_IDLE,
};

/* A handler returns FALSE if the frame breaks the rules. */
typedef struct {
    int phases;
    gsize min_bytes, max_bytes;
    gboolean (*handle)(Claims *claims, FrameType type, const char *body, gsize size);
} FrameRule;

static gboolean on_ready(Claims *claims, FrameType type, const char *body, gsize size)
{
    if (claims->phase != PHASE_CONFINING && !claims->rehearsing)
        return FALSE;
    memcpy(&claims->ready, body, size);
    claims->rehearsing = FALSE;
    if (claims->phase == PHASE_CONFINING)
        claims->phase = PHASE_IDLE;
    return TRUE;
}

static gboolean on_refused(Claims *claims, FrameType type, const char *body, gsize size)
{
    guint32 refusal;

    memcpy(&refusal, body, size);
    if (refusal == 0 || refusal >= N_REFUSED || claims->started != (refusal == REFUSED_LATE_IMPORT))
        return FALSE;
    claims->refusal = refusal;
    return TRUE;
}

static Exception *exception_of(Claims *claims)
{
    if (!claims->result->exception)
        claims->result->exception = g_new0(Exception, 1);
    return claims->result->exception;
}

static gboolean on_text(Claims *claims, FrameType type, const char *body, gsize size)
{
    char **text = type == FRAME_NOTE                ? &claims->note
                  : type == FRAME_EXCEPTION_TYPE    ? &exception_of(claims)->type
                  : type == FRAME_EXCEPTION_MESSAGE ? &exception_of(claims)->message
                                                    : &exception_of(claims)->traceback;

    g_free(*text);
    *text = text_new(body, size);
    return TRUE;
}

static gboolean on_position(Claims *claims, FrameType type, const char *body, gsize size)
{
    FramePosition position;

    memcpy(&position, body, size);
    exception_of(claims)->line = MAX(position.line, 0);
    exception_of(claims)->column = MAX(position.column, 0);
    return TRUE;
}

static gboolean on_figure_lost(Claims *claims, FrameType type, const char *body, gsize size)
{
    g_autofree char *reason = text_new(body, size);

    if (claims->result->skipped->len < MAX_LOST_FIGURES)
        result_add_skipped(claims->result, "(a figure)", reason);
    return TRUE;
}

static gboolean on_png(Claims *claims, FrameType type, const char *body, gsize size)
{
    static const char too_many[] = "a result holds at most 64 images and 64 MiB of them";

    if (claims->result->images->len >= MAX_IMAGES || claims->image_bytes + size > MAX_IMAGE_BYTES)
        return on_figure_lost(claims, type, too_many, strlen(too_many));
    g_autoptr(GBytes) png = g_bytes_new(body, size);

    claims->image_bytes += size;
    result_add_image(claims->result, "image/png", png);
    return TRUE;
}

static gboolean on_value(Claims *claims, FrameType type, const char *body, gsize size)
{
    if (!claims->value)
        claims->value = capture_new(claims->max_value_bytes);
    capture_add(claims->value, body, size);
    return claims->is_cell;
}

static gboolean on_milestone(Claims *claims, FrameType type, const char *body, gsize size)
{
    if (type == FRAME_STARTED)
        claims->phase = PHASE_RUNNING;
    claims->started |= type == FRAME_STARTED;
    claims->test_started |= type == FRAME_TEST_STARTED;
    claims->finished |= type == FRAME_FINISHED;
    claims->alone |= type == FRAME_ALONE;
    return TRUE;
}

static gboolean on_cell_done(Claims *claims, FrameType type, const char *body, gsize size)
{
    memcpy(&claims->cell_done, body, size);
    claims->cell_is_done = claims->is_cell;
    claims->phase = PHASE_IDLE;
    return claims->is_cell;
}

#define EXACTLY(type) sizeof(type), sizeof(type)

static const FrameRule frame_rules[N_FRAME_TYPES] = {
    [FRAME_READY] = { ANY_TIME, EXACTLY(FrameReady), on_ready },
    [FRAME_REFUSED] = { IN_TASK, EXACTLY(guint32), on_refused },
    [FRAME_NOTE] = { IN_TASK, 0, FRAME_MAX_TEXT, on_text },
    [FRAME_EXCEPTION_TYPE] = { IN_TASK, 0, FRAME_MAX_TEXT, on_text },
    [FRAME_EXCEPTION_MESSAGE] = { IN_TASK, 0, FRAME_MAX_TEXT, on_text },
    [FRAME_EXCEPTION_POSITION] = { IN_TASK, EXACTLY(FramePosition), on_position },
    [FRAME_TRACEBACK] = { IN_TASK, 0, FRAME_MAX_TEXT, on_text },
    /* A session's threads may draw between cells. Those figures are dropped with the old claims. */
    [FRAME_PNG] = { IN_TASK | PHASE_IDLE, 1, FRAME_MAX_PNG, on_png },
    [FRAME_FIGURE_LOST] = { IN_TASK | PHASE_IDLE, 0, 2048, on_figure_lost },
    [FRAME_VALUE] = { PHASE_RUNNING, 0, FRAME_MAX_TEXT, on_value },
    [FRAME_STARTED] = { PHASE_CHECKING, 0, 0, on_milestone },
    [FRAME_TEST_STARTED] = { PHASE_RUNNING, 0, 0, on_milestone },
    [FRAME_FINISHED] = { PHASE_RUNNING, 0, 0, on_milestone },
    [FRAME_ALONE] = { IN_TASK, 0, 0, on_milestone },
    [FRAME_CELL_DONE] = { IN_TASK, EXACTLY(FrameCellDone), on_cell_done },
};

Claims *claims_new(gsize max_value_bytes)
{
    Claims claims = { PHASE_CONFINING, .result = result_new(), .max_value_bytes = max_value_bytes,
                      .pending = g_byte_array_new() };

    return g_memdup2(&claims, sizeof claims);
}

static void claims_clear_task(Claims *claims)
{
    g_free(claims->note);
    capture_free(claims->value);
    result_free(claims->result);
}

void claims_free(Claims *claims)
{
    if (!claims)
        return;
    claims_clear_task(claims);
    g_byte_array_unref(claims->pending);
    g_free(claims);
}

void claims_begin(Claims *claims, gboolean is_cell)
{
    claims_clear_task(claims);
    *claims = (Claims){
        .phase = claims->phase == PHASE_BROKEN ? PHASE_BROKEN : PHASE_CHECKING,
        .rehearsing = claims->rehearsing,
        .ready = claims->ready,
        .is_cell = is_cell,
        .result = result_new(),
        .max_value_bytes = claims->max_value_bytes,
        .pending = claims->pending,
    };
}

/* Returns the size of the frame that it has handled, 0 if that is incomplete, or -1. */
static gssize take_frame(Claims *claims, const char *bytes, gsize size)
{
    FrameHeader header;

    if (size < sizeof header)
        return 0;
    memcpy(&header, bytes, sizeof header);
    const FrameRule *rule = header.type < N_FRAME_TYPES ? &frame_rules[header.type] : NULL;

    if (!rule || !(rule->phases & claims->phase) || header.size < rule->min_bytes ||
        header.size > rule->max_bytes)
        return -1;
    if (size < sizeof header + header.size)
        return 0;
    if (!rule->handle(claims, header.type, bytes + sizeof header, header.size))
        return -1;
    return sizeof header + header.size;
}

void claims_feed(Claims *claims, const char *bytes, gsize size)
{
    GByteArray *pending = claims->pending;
    gsize used = 0;
    gssize taken;

    if (claims->phase == PHASE_BROKEN || size == 0)
        return;
    g_byte_array_append(pending, (const guint8 *)bytes, size);
    while ((taken = take_frame(claims, (const char *)pending->data + used, pending->len - used)) >
           0)
        used += taken;
    if (taken < 0)
        claims->phase = PHASE_BROKEN;
    if (used)
        g_byte_array_remove_range(pending, 0, used);
}
