/* What a model is told about the tools. */
#include "dialects/mcp/catalogue.h"

#include "agent/briefing.h"
#include "core/folder.h"
#include "core/path.h"

enum {
    /* Some clients cut a description at 2 KiB. */
    MAX_DESCRIPTION_BYTES = 1950,
};

static void append_files(GString *text, const McpHost *host, GStrv mounts)
{
    g_string_append(text, "\n\nThe working directory is " WORK_DIR);
    g_string_append(text, mounts && *mounts ? "." : "; no other file of the user's is visible.");
    for (char **path = host->files; path && *path; path++) {
        g_autofree char *name = folder_name(*path);

        g_string_append_printf(
            text, "%s%s%s%s", path == host->files ? " The user has put there: " : "", name,
            g_file_test(*path, G_FILE_TEST_IS_DIR) ? "/" : "", path[1] ? ", " : ".");
    }
    if (host->out)
        g_string_append_printf(text,
                               " Charts, and files that the code writes there, are saved for the "
                               "user in %s; those from write_file are not.",
                               host->out);
    briefing_append_mounts(text, mounts);
}

static gboolean may_install(const Conversation *conversation)
{
    return conversation->host.service->settings->install.allowed;
}

static json_t *describe_run_python(const Conversation *conversation, const Description *description)
{
    const Limits *limits = conversation->host.limits;
    const char *version = description ? description->python_version : NULL;
    g_autofree char *memory = text_size(limits->memory_bytes),
                    *disk = text_size(limits->disk_bytes);
    g_autofree char *network =
        briefing_describe_network(conversation->host.service, description, "Expect no network");
    g_autoptr(GString) text = g_string_new(NULL);

    g_string_printf(
        text,
        "Run Python %s in a private sandbox, as a cell of a notebook: variables, imports and files "
        "last from one call to the next%s. You get what it prints, the value of its last "
        "expression, and any matplotlib figure or PIL image that it shows. Long output loses its "
        "middle, so print summaries. IPython's magics, !commands, display() and top-level await "
        "work. You cannot see Plotly or Altair charts.",
        version ?: "3",
        conversation->tracking == TRACK_BY_ARGUMENT
            ? " if you pass the `session` that the first call returns"
            : "");
    append_files(text, &conversation->host, description ? description->mounts : NULL);
    g_string_append_printf(text,
                           "\n\nLimits: %g s a call unless you set `timeout`, %s of memory, %s of "
                           "files. %s, %s.",
                           limits->timeout_ms / 1e3, memory, disk, network,
                           may_install(conversation)
                               ? "but `%pip install` and `packages` install wheels"
                               : "and do not try to install packages");
    if (description && description->packages)
        briefing_append_packages(text, description->packages, MAX_DESCRIPTION_BYTES);
    return json_text(text->str, text->len);
}

static json_t *string_schema(const char *description)
{
    return json_pack("{ss ss}", "type", "string", "description", description);
}

/* Takes the JSON values. `required` may be NULL. */
static json_t *tool_new(const Conversation *conversation, const char *name, json_t *description,
                        json_t *properties, json_t *required)
{
    if (conversation->tracking == TRACK_BY_ARGUMENT)
        json_object_set_new(properties, "session",
                            string_schema("From an earlier answer. Leave it out to start afresh."));
    return json_pack("{ss so s{ss so so* sb} s{sb sb}}", "name", name, "description", description,
                     "inputSchema", "type", "object", "properties", properties, "required",
                     required, "additionalProperties", FALSE, "annotations", "readOnlyHint",
                     g_str_equal(name, "read_file"), "openWorldHint", FALSE);
}

static json_t *run_python_arguments(const Conversation *conversation)
{
    json_t *packages =
        may_install(conversation)
            ? json_pack("{ss s{ss} ss}", "type", "array", "items", "type", "string", "description",
                        "To install first, each NAME or NAME==VERSION.")
            : NULL;

    return json_pack("{so s{ss ss sf} so*}", "code", string_schema("Python source."), "timeout",
                     "type", "number", "description", "Seconds.", "maximum",
                     conversation->host.limits->max_timeout_ms / 1e3, "packages", packages);
}

json_t *catalogue_new(const Conversation *conversation, const Description *description)
{
    const char *path = "Relative to " WORK_DIR ".";

    return json_pack(
        "[ooooo]",
        tool_new(conversation, "run_python", describe_run_python(conversation, description),
                 run_python_arguments(conversation), json_pack("[s]", "code")),
        tool_new(
            conversation, "write_file",
            json_string("Put a file where run_python can read it, replacing any of that name."),
            json_pack("{so so s{ss s[ss] ss}}", "path", string_schema(path), "content",
                      string_schema("The whole file."), "encoding", "type", "string", "enum",
                      "text", "base64", "description", "Of `content`; text by default."),
            json_pack("[ss]", "path", "content")),
        tool_new(conversation, "read_file",
                 json_string("Get a file from the sandbox: as text, an image or an attachment."),
                 json_pack("{so}", "path", string_schema(path)), json_pack("[s]", "path")),
        tool_new(conversation, "undo",
                 json_string("Put the variables back as they were before the last run_python, for "
                             "example after it overwrote data. It goes back one call only, and "
                             "files stay as that call left them."),
                 json_object(), NULL),
        tool_new(conversation, "reset_python",
                 json_string("Discard the sandbox, with every variable and every file made in it."),
                 json_object(), NULL));
}
