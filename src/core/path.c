#include "core/path.h"

#include <string.h>

#include "core/error.h"
#include "core/text.h"

static char *refuse(const char *name, const char *why, GError **error)
{
    g_autofree char *shown = text_new(name, strnlen(name, 100));

    error_set(error, ERROR_INVALID, "the file name '%s' %s", shown, why);
    return NULL;
}

char *path_normalize(const char *name, GError **error)
{
    const char *relative = g_str_has_prefix(name, WORK_DIR "/") ? name + sizeof WORK_DIR : name;

    if (strlen(relative) > PATH_MAX_BYTES)
        return refuse(name, "is longer than 1024 bytes", error);
    if (!g_utf8_validate(relative, -1, NULL))
        return refuse(name, "is not UTF-8", error);
    if (relative[0] == '/')
        return refuse(name, "must be relative to " WORK_DIR, error);

    g_auto(GStrv) parts = g_strsplit(relative, "/", -1);
    g_autoptr(GString) path = g_string_new(NULL);
    int depth = 0;

    for (char **part = parts; *part; part++) {
        if (!**part || g_str_equal(*part, "."))
            continue;
        if (g_str_equal(*part, ".."))
            return refuse(name, "may not contain '..'", error);
        if (strlen(*part) > NAME_MAX)
            return refuse(name, "has a part longer than 255 bytes", error);
        if (++depth > PATH_MAX_DEPTH)
            return refuse(name, "is more than 32 levels deep", error);
        g_string_append_printf(path, "%s%s", path->len ? "/" : "", *part);
    }
    if (!path->len)
        return refuse(name, "is empty", error);
    return g_string_free(g_steal_pointer(&path), FALSE);
}

char *path_numbered(const char *path, const char *part, int number)
{
    const char *extension = part + 1 + strcspn(part + 1, "./");

    if (number == 1)
        return g_strdup(path);
    return g_strdup_printf("%.*s-%d%s", (int)(extension - path), path, number, extension);
}

const char *path_mime_type(const char *path)
{
    static const struct {
        const char *extension, *type;
    } types[] = {
        { ".csv", "text/csv" },
        { ".docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document" },
        { ".gif", "image/gif" },
        { ".gz", "application/gzip" },
        { ".html", "text/html" },
        { ".jpeg", "image/jpeg" },
        { ".jpg", "image/jpeg" },
        { ".json", "application/json" },
        { ".jsonl", "application/jsonl" },
        { ".log", "text/plain" },
        { ".md", "text/markdown" },
        { ".mp4", "video/mp4" },
        { ".parquet", "application/vnd.apache.parquet" },
        { ".pdf", "application/pdf" },
        { ".png", "image/png" },
        { ".pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation" },
        { ".py", "text/x-python" },
        { ".svg", "image/svg+xml" },
        { ".tsv", "text/tab-separated-values" },
        { ".txt", "text/plain" },
        { ".wav", "audio/wav" },
        { ".webp", "image/webp" },
        { ".xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet" },
        { ".xml", "application/xml" },
        { ".yaml", "application/yaml" },
        { ".zip", "application/zip" },
    };
    const char *extension = strrchr(path, '.');

    for (gsize i = 0; extension && i < G_N_ELEMENTS(types); i++) {
        if (g_ascii_strcasecmp(extension, types[i].extension) == 0)
            return types[i].type;
    }
    return "application/octet-stream";
}
