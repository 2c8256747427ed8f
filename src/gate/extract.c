#include "gate/extract.h"

#include <cmark.h>

#include "core/error.h"

Extraction *extraction_new(GBytes *reply, BlockChoice choice, GError **error)
{
    gsize size;
    const char *text = g_bytes_get_data(reply, &size) ?: "";
    cmark_node *document = cmark_parse_document(text, size, CMARK_OPT_DEFAULT);
    Extraction *self = g_new0(Extraction, 1);

    for (cmark_node *node = cmark_node_last_child(document); node && !self->code;
         node = cmark_node_previous(node)) {
        const char *code = cmark_node_get_literal(node);

        if (cmark_node_get_type(node) == CMARK_NODE_CODE_BLOCK)
            self->code = g_bytes_new(code, strlen(code));
    }
    cmark_node_free(document);
    self->may_be_prose = !self->code;
    self->code = self->code ?: g_bytes_ref(reply);
    return self;
}

void extraction_free(Extraction *extraction)
{
    if (!extraction)
        return;
    g_bytes_unref(extraction->code);
    json_decref(extraction->report);
    g_free(extraction);
}
