/* JSON into a line of text, on a worker thread if it is large: see loop_offload_if_large(). */
#pragma once

#include "core/result.h"

/* Takes `line`, which ends with its newline. It is called from the loop, or at once. */
typedef void (*EncodedFunc)(GString *line, void *data);
/* Gives a Result its JSON form. It may run on a worker thread. */
typedef json_t *(*ShapeFunc)(const Result *result, const void *context);

/* A new line, here and now. */
GString *encode_line(const json_t *json);
/* Takes `json`, in which nothing may change later. */
void encode_json(json_t *json, EncodedFunc done, void *data);
/* Takes `result`. Without a `shape` it has its usual form; `data` is also the shape's context. */
void encode_result(Result *result, ShapeFunc shape, EncodedFunc done, void *data);
