#include "agent/decision.h"

enum {
    /* Each opening brace starts a parse, so these two bound the work. */
    MAX_STARTS = 64,
    MAX_OBJECT_BYTES = 8192,
};

static const char *const kinds[] = { "calculation",   "statistics", "data_processing",
                                     "visualization", "none",       NULL };

const char decision_instructions[] =
    "Decide whether answering the user's question requires running Python code. Do not answer the "
    "question.\n"
    "Code is needed for arithmetic and other calculation, for statistics, for processing the data "
    "in files, and for charts.\n"
    "Code is not needed for summaries, explanations, definitions, opinions and other conceptual "
    "questions. When in doubt, it is not needed.\n"
    "Reply with one JSON object and nothing else. Its fields are \"rationale\" (one short "
    "sentence), \"kind\" (\"calculation\", \"statistics\", \"data_processing\", \"visualization\" "
    "or \"none\") and \"code_needed\" (true or false).";

json_t *decision_format(void)
{
    /* The rationale comes first, so that a model has reasoned by the time it decides. */
    json_t *properties =
        json_pack("{s{ss} s{ss so} s{ss}}", "rationale", "type", "string", "kind", "type", "string",
                  "enum", json_strings((GStrv)kinds), "code_needed", "type", "boolean");

    return json_pack("{ss s{ss sb s{ss so s[sss] sb}}}", "type", "json_schema", "json_schema",
                     "name", "decision", "strict", TRUE, "schema", "type", "object", "properties",
                     properties, "required", "rationale", "kind", "code_needed",
                     "additionalProperties", FALSE);
}

/* A boolean, or a word for one. Returns -1 for anything else. */
static int read_truth(const json_t *value)
{
    static const char *const words[] = { "false", "true", "no", "yes" };

    for (gsize i = 0; json_is_string(value) && i < G_N_ELEMENTS(words); i++) {
        if (g_ascii_strcasecmp(json_string_value(value), words[i]) == 0)
            return i % 2;
    }
    return json_is_boolean(value) ? json_is_true(value) : -1;
}

static json_t *decision_at(const char *start)
{
    g_autoptr(json_t) object =
        json_loadb(start, strnlen(start, MAX_OBJECT_BYTES), JSON_DISABLE_EOF_CHECK, NULL);
    const char *kind = json_string_value(json_object_get(object, "kind")) ?: "";
    int needed = read_truth(json_object_get(object, "code_needed"));

    if (needed < 0)
        return NULL;
    return json_pack("{sb ss? ss}", "code_needed", needed, "kind",
                     g_strv_contains(kinds, kind) ? kind : NULL, "rationale",
                     json_string_value(json_object_get(object, "rationale")) ?: "");
}

/* From the end, because a model that thinks aloud concludes last. */
json_t *decision_find(const char *text)
{
    const char *start = text + strlen(text);
    json_t *decision = NULL;

    for (int tries = 0; !decision && tries < MAX_STARTS; tries++) {
        start = memrchr(text, '{', start - text);
        if (!start)
            break;
        decision = decision_at(start);
    }
    return decision;
}
