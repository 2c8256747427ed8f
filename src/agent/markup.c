#include "agent/markup.h"

#include <cmark.h>
#include <stdlib.h>

#include "core/text.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(cmark_node, cmark_node_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(cmark_iter, cmark_iter_free)

void markup_append_text(GString *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("\\`*_[]<&", *text))
            g_string_append_c(out, '\\');
        g_string_append_c(out, g_ascii_isspace(*text) ? ' ' : *text);
    }
}

void markup_append_block(GString *out, const char *language, const char *text, gsize size)
{
    gsize longest = 2;

    for (gsize i = 0, run = 0; i < size; i++) {
        run = text[i] == '`' ? run + 1 : 0;
        longest = MAX(longest, run);
    }
    g_autofree char *fence = g_strnfill(longest + 1, '`');

    g_string_append_printf(out, "%s%s\n", fence, language);
    text_append(out, text, size);
    g_string_append_printf(out, "%s%s\n\n", size && text[size - 1] == '\n' ? "" : "\n", fence);
}

/* Each comes after those inside it. */
static GPtrArray *find_active_nodes(cmark_node *document)
{
    g_autoptr(cmark_iter) iter = cmark_iter_new(document);
    GPtrArray *nodes = g_ptr_array_new();

    for (cmark_event_type event; (event = cmark_iter_next(iter)) != CMARK_EVENT_DONE;) {
        cmark_node *node = cmark_iter_get_node(iter);
        cmark_node_type type = cmark_node_get_type(node);

        if (type == CMARK_NODE_HTML_BLOCK || type == CMARK_NODE_HTML_INLINE ||
            (type == CMARK_NODE_IMAGE && event == CMARK_EVENT_EXIT))
            g_ptr_array_add(nodes, node);
    }
    return nodes;
}

static void disarm(cmark_node *node)
{
    gboolean is_block = cmark_node_get_type(node) == CMARK_NODE_HTML_BLOCK;
    cmark_node *literal = cmark_node_new(is_block ? CMARK_NODE_CODE_BLOCK : CMARK_NODE_TEXT);

    cmark_node_set_literal(literal, cmark_node_get_literal(node) ?: "");
    if (is_block)
        cmark_node_set_fence_info(literal, "html");
    cmark_node_replace(node, literal);
    cmark_node_free(node);
}

/* It does if a rule that follows it is still a rule. */
static gboolean ends_cleanly(const char *markdown)
{
    g_autofree char *probe = g_strconcat(markdown, "\n\n***\n", NULL);
    g_autoptr(cmark_node) document = cmark_parse_document(probe, strlen(probe), CMARK_OPT_DEFAULT);

    return cmark_node_get_type(cmark_node_last_child(document)) == CMARK_NODE_THEMATIC_BREAK;
}

void markup_append_prose(GString *out, const char *markdown)
{
    g_autoptr(cmark_node) document =
        cmark_parse_document(markdown, strlen(markdown), CMARK_OPT_DEFAULT);
    g_autoptr(GPtrArray) active = find_active_nodes(document);

    for (guint i = 0; i < active->len; i++)
        disarm(active->pdata[i]);
    /* Rendering would spoil formulas, so prose that is harmless stays as it was written. */
    g_autofree char *text = active->len || !ends_cleanly(markdown)
                                ? cmark_render_commonmark(document, CMARK_OPT_DEFAULT, 0)
                                : g_strdup(markdown);
    g_string_append_printf(out, "%s\n\n", g_strchomp(text));
}

char *markup_finish(GString *document)
{
    g_autoptr(GString) raw = document;
    GString *text = g_string_sized_new(raw->len);

    /* Replaced and not dropped, or what stood on either side could join up as markup. */
    for (const char *next = raw->str; next < raw->str + raw->len; next = g_utf8_next_char(next)) {
        gunichar c = g_utf8_get_char(next);

        if (c == '\r' && next[1] == '\n')
            continue;
        c = c == '\r' ? '\n' : c;
        g_string_append_unichar(text, g_unichar_iscntrl(c) && c != '\n' && c != '\t' ? 0xfffd : c);
    }
    while (g_str_has_suffix(text->str + MAX(text->len, 2) - 2, "\n\n"))
        g_string_truncate(text, text->len - 1);
    return g_string_free(text, FALSE);
}
