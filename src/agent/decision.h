/* Whether a question needs code: how a model is asked, and how its answer is read. */
#pragma once

#include "core/json.h"

extern const char decision_instructions[];
/* The `response_format` of that request. */
json_t *decision_format(void);

/*
 * The decision in `text`, wherever prose or a fence has put it, as an object with exactly
 * `code_needed`, `kind` and `rationale`. NULL if there is none.
 */
json_t *decision_find(const char *text);
