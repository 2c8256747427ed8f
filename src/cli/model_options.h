/* The options of a command that talks to a model, as rows of its table. */
#pragma once

#include "agent/model.h"
#include "cli/command.h"

#define MODEL_FIELD(base, name) ((base) + G_STRUCT_OFFSET(ModelOptions, name))

/* `base` is the offset of the ModelOptions that they fill. */
/* clang-format off */
#define MODEL_OPTIONS(base)                                                                        \
    { "model-url", OPTION_STRING, MODEL_FIELD(base, url), "URL", NULL,                             \
      "a Chat Completions server (default: $OPENAI_BASE_URL); its key is $OPENAI_API_KEY" },       \
    { "model", OPTION_STRING, MODEL_FIELD(base, name), "NAME", NULL,                               \
      "the model, if the server has more than one", 'm' },                                         \
    { "code-model", OPTION_STRING, MODEL_FIELD(base, code_name), "NAME", NULL,                     \
      "another model, to write the code for a question" },                                         \
    { "model-timeout", OPTION_SECONDS, MODEL_FIELD(base, timeout_ms), "SECONDS", "10m",            \
      "the longest wait for one reply of the model" }
/* clang-format on */
