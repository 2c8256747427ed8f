/*
 * The daemon's calls on directories and the entries in them. Each is a line of shell, which has
 * just the rights of the sandbox's commands. It ends by describing entries, or prints nothing if
 * there is none to work on.
 */
#include "core/error.h"
#include "dialects/e2b/e2b.h"

#define UNLESS_MISSING "[ -e \"$1\" ] || [ -L \"$1\" ] || exit 0; "
/* The parts of an Entry, each with a NUL after it. */
#define DESCRIBE " -printf '%y\\0%Y\\0%s\\0%m\\0%M\\0%u\\0%g\\0%T@\\0%l\\0%p\\0'"

typedef enum {
    PART_TYPE,
    PART_TARGET_TYPE,
    PART_SIZE,
    PART_MODE,
    PART_PERMISSIONS,
    PART_OWNER,
    PART_GROUP,
    PART_MODIFIED,
    PART_TARGET,
    PART_PATH,
    N_PARTS,
} Part;

static json_t *entry_new(const char *const *parts)
{
    gboolean is_link = *parts[PART_TYPE] == 'l';
    const char *type = *parts[PART_TARGET_TYPE] == 'd'              ? "FILE_TYPE_DIRECTORY"
                       : is_link && *parts[PART_TARGET_TYPE] != 'f' ? "FILE_TYPE_SYMLINK"
                                                                    : "FILE_TYPE_FILE";
    g_autofree char *name = g_path_get_basename(parts[PART_PATH]);
    double seconds = g_ascii_strtod(parts[PART_MODIFIED], NULL);

    return json_pack(
        "{ss ss ss sI sI ss ss ss so ss* sb}", "name", name, "type", type, "path", parts[PART_PATH],
        "size", (json_int_t)g_ascii_strtoll(parts[PART_SIZE], NULL, 10), "mode",
        (json_int_t)g_ascii_strtoll(parts[PART_MODE], NULL, 8) & 0777, "permissions",
        parts[PART_PERMISSIONS], "owner", parts[PART_OWNER], "group", parts[PART_GROUP],
        "modifiedTime", e2b_time(seconds > 0 && seconds < 1e11 ? (gint64)(seconds * 1e6) : 0),
        "symlinkTarget", is_link ? parts[PART_TARGET] : NULL, "isSymlink", is_link);
}

typedef struct {
    const GString *text;
    json_t *entries;
} Listing;

static void parse_listing(void *data)
{
    const Listing *listing = data;
    const char *parts[N_PARTS], *end = listing->text->str + listing->text->len;
    gsize count = 0;

    for (const char *at = listing->text->str; at < end; at += strlen(at) + 1) {
        parts[count++ % N_PARTS] = at;
        if (count % N_PARTS == 0)
            json_array_append_new(listing->entries, entry_new(parts));
    }
}

typedef struct {
    const char *verb;
    const char *script; /* its $1 is the first field's path, and its $2 the second's or `depth` */
    const char *fields[3];
    gboolean needs_absence; /* so printing nothing means that it exists */
    gboolean needs_path;    /* for the others, an empty one is the home directory */
} Operation;

static char *read_argument(const Request *request, E2bSandbox *sandbox, const Operation *operation,
                           const char *field, GError **error)
{
    const char *path = "";
    double depth = 1;

    if (!field)
        return g_strdup("");
    if (g_str_equal(field, "depth"))
        return json_read_number(request->json, field, &depth, error)
                   ? g_strdup_printf("%d", (int)CLAMP(depth, 1, PATH_MAX))
                   : NULL;
    if (!json_read_string(request->json, field, &path, error))
        return NULL;
    if (!*path && operation->needs_path) {
        error_set(error, ERROR_INVALID, "'%s' is required", field);
        return NULL;
    }
    return e2b_resolve_path(request, sandbox, operation->verb, path, error);
}

/* The entries that the operation has described. */
static json_t *carry_out(const Request *request, E2bSandbox *sandbox, const Operation *operation,
                         GError **error)
{
    if (!translate_check_fields(request->json, operation->fields, error))
        return NULL;
    g_autofree char *first =
        read_argument(request, sandbox, operation, operation->fields[0], error);
    g_autofree char *second =
        first ? read_argument(request, sandbox, operation, operation->fields[1], error) : NULL;

    if (!second)
        return NULL;
    g_autofree char *script = g_strconcat(WITH_SYSTEM_TOOLS, operation->script, NULL);
    g_autoptr(Job) job =
        translate_command((const char *[]){ "/bin/sh", "-c", script, "sh", first, second, NULL });

    job->whole_output = e2b_is_local(request);
    g_autoptr(Result) result =
        shell_files_run(sandbox->session, job, operation->verb, first, error);

    if (!result)
        return NULL;
    if (result->output[STREAM_STDOUT].cut) {
        error_set(error, ERROR_TOO_LARGE, "the listing is longer than --max-output");
        return NULL;
    }
    Listing listing = { result->output[STREAM_STDOUT].text, json_array() };

    fiber_offload(listing.text->len, parse_listing, &listing);
    return listing.entries;
}

/* Returns at least one entry, which the Request owns; or NULL, and the request has failed. */
static json_t *perform(Request *request, const Operation *operation)
{
    E2bSandbox *sandbox = e2b_sandbox_enter(request);
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) entries = sandbox ? carry_out(request, sandbox, operation, &error) : NULL;
    const char *path =
        json_string_value(json_object_get(request->json, operation->fields[0])) ?: "";

    if (json_array_size(entries))
        return g_steal_pointer(&entries);
    if (error)
        e2b_fail(request, sandbox, error);
    else if (entries && operation->needs_absence)
        request_fail_with(request, 409, "exists", "the directory '%.1000s' exists", path);
    else if (entries)
        request_fail_with(request, 404, "not_found", "there is no '%.1000s'", path);
    return NULL;
}

static void reply_entry(Request *request, const Operation *operation)
{
    g_autoptr(json_t) entries = perform(request, operation);

    if (entries)
        request_reply_json(request, 200,
                           json_pack("{so}", "entry", json_deep_copy(json_array_get(entries, 0))));
}

void filesystem_stat(Request *request)
{
    reply_entry(
        request,
        &(Operation){ "examine", UNLESS_MISSING "find \"$1\" -maxdepth 0" DESCRIBE, { "path" } });
}

void filesystem_make_directory(Request *request)
{
    static const char script[] =
        "[ -d \"$1\" ] && exit 0; mkdir -p \"$1\" && find \"$1\" -maxdepth 0" DESCRIBE;

    reply_entry(request, &(Operation){ "make", script, { "path" }, .needs_absence = TRUE });
}

void filesystem_move(Request *request)
{
    static const char script[] =
        UNLESS_MISSING "mkdir -p \"${2%/*}/\" &&"
                       "{ [ \"$1\" = \"$2\" ] || mv -fT \"$1\" \"$2\"; } &&"
                       "find \"$2\" -maxdepth 0" DESCRIBE;

    reply_entry(request,
                &(Operation){ "move", script, { "source", "destination" }, .needs_path = TRUE });
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(json_string_value(json_object_get(*(json_t *const *)a, "path")),
                  json_string_value(json_object_get(*(json_t *const *)b, "path")));
}

/* The first entry is the directory itself. One below it that cannot be read is listed as empty. */
void filesystem_list(Request *request)
{
    static const char script[] =
        UNLESS_MISSING "[ -d \"$1\" ] || { echo it is not a directory >&2; exit 1; };"
                       "find -H \"$1\" -maxdepth \"$2\"" DESCRIBE " || [ -r \"$1\" ]";
    g_autoptr(json_t) entries =
        perform(request, &(Operation){ "list", script, { "path", "depth" } });
    g_autoptr(GPtrArray) sorted = g_ptr_array_new();

    if (!entries)
        return;
    json_t *listed = json_array();

    for (gsize i = 1; i < json_array_size(entries); i++)
        g_ptr_array_add(sorted, json_array_get(entries, i));
    g_ptr_array_sort(sorted, compare_paths);
    for (guint i = 0; i < sorted->len; i++)
        json_array_append(listed, sorted->pdata[i]);
    g_clear_pointer(&entries, json_decref);
    request_reply_json(request, 200, json_pack("{so}", "entries", listed));
}

void filesystem_remove(Request *request)
{
    static const Operation removal = { "remove", "rm -rf \"$1\"", { "path" }, .needs_path = TRUE };
    E2bSandbox *sandbox = e2b_sandbox_enter(request);
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) nothing = sandbox ? carry_out(request, sandbox, &removal, &error) : NULL;

    if (nothing)
        request_reply_json(request, 200, json_object());
    else if (sandbox)
        e2b_fail(request, sandbox, error);
}
