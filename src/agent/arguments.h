/* The code in a tool call's JSON arguments, both while they arrive and once they are whole. */
#pragma once

#include <glib.h>

/*
 * Appends to `code` what `arguments` holds of it past `*offset`, which starts at 0, and moves that
 * on. It waits at an escape that is not yet whole, and gives nothing unless "code" comes first.
 */
void arguments_decode_more(const char *arguments, gsize *offset, GString *code);
/* The code in whole arguments. Fails with a sentence for the model that wrote them. */
GString *arguments_code(const char *arguments, GError **error);
