#include "agent/arguments.h"

#include "core/error.h"
#include "core/json.h"

/* The offset just inside the string's opening quote, or 0. */
static gsize find_code(const char *arguments)
{
    static const char *const tokens[] = { "{", "\"code\"", ":", "\"" };
    const char *next = arguments;

    for (gsize i = 0; i < G_N_ELEMENTS(tokens); i++) {
        next += strspn(next, " \t\r\n");
        if (strncmp(next, tokens[i], strlen(tokens[i])) != 0)
            return 0;
        next += strlen(tokens[i]);
    }
    return next - arguments;
}

/* A surrogate pair counts as one escape. */
static gsize escape_size(const char *escape)
{
    if (escape[1] != 'u')
        return 2;
    return g_ascii_tolower(escape[2]) == 'd' && g_ascii_xdigit_value(escape[3]) >= 8 ? 12 : 6;
}

void arguments_decode_more(const char *arguments, gsize *offset, GString *code)
{
    *offset = *offset ?: find_code(arguments);
    if (!*offset)
        return;
    const char *start = arguments + *offset, *end = start;

    for (gsize size; *(end += strcspn(end, "\"\\")) == '\\'; end += size) {
        size = escape_size(end);
        if (strnlen(end, size) < size)
            break;
    }
    g_autofree char *quoted = g_strdup_printf("\"%.*s\"", (int)(end - start), start);
    g_autoptr(json_t) piece = json_parse(quoted, strlen(quoted), NULL);

    /* What is not JSON is skipped here, and refused once the arguments are whole. */
    *offset = end - arguments;
    if (piece)
        g_string_append_len(code, json_string_value(piece), json_string_length(piece));
}

GString *arguments_code(const char *arguments, GError **error)
{
    g_autoptr(GError) why = NULL;
    g_autoptr(json_t) object = json_parse(arguments, strlen(arguments), &why);
    const json_t *code = json_object_get(object, "code");

    if (json_is_string(code))
        return g_string_new_len(json_string_value(code), json_string_length(code));
    error_set(error, ERROR_INVALID,
              "Nothing was run: the arguments must be a JSON object like {\"code\": \"print(1)\"}"
              "%s%s.",
              why ? ", and these are " : "", why ? why->message : "");
    return NULL;
}
