#include "cli/tenants_file.h"

#include "cli/options.h"
#include "core/error.h"
#include "core/mounts.h"
#include "core/net_rules.h"

enum {
    MAX_TENANTS = 1000,
    MAX_NAME_BYTES = 64,
};

/* The options that a section may have, besides its token. */
static const struct {
    const char *name;
    gboolean is_live;   /* it is read at each use; the others are built into a realm or a table */
    const char *bounds; /* the option that it may not be lower than */
} keys[] = {
    { "timeout" },
    { "max-timeout", TRUE, "timeout" },
    { "memory" },
    { "max-memory", TRUE, "memory" },
    { "processes" },
    { "disk" },
    { "max-disk", TRUE, "disk" },
    { "compile-timeout", TRUE },
    { "compile-memory", TRUE },
    { "max-output" },
    { "max-code", TRUE },
    { "max-body", TRUE },
    { "max-upload" },
    { "jobs", TRUE },
    { "queue", TRUE },
    { "max-sessions", TRUE },
    { "idle" },
    { "max-turns", TRUE },
    { "max-snapshots" },
    { "snapshot-memory" },
    { "sleep-after" },
    { "state-expiry" },
    { "state-size" },
    { "state-sessions" },
    { "mount" },
    { "allow-net" },
};

typedef struct {
    const TenantsFile *file;
    gboolean checks_mounts;
    GPtrArray *sections;
    Section *section; /* the last of them, or NULL */
    guint line, section_line;
    gboolean is_given[G_N_ELEMENTS(keys)]; /* in this section */
} Parser;

Section *section_ref(Section *section)
{
    return g_rc_box_acquire(section);
}

static void section_clear(void *data)
{
    Section *section = data;

    g_free(section->token);
    g_strfreev(section->settings.mounts);
    g_strfreev(section->settings.allow_net);
}

void section_unref(Section *section)
{
    g_rc_box_release_full(section, section_clear);
}

static const Option *option_named(const Option *table, const char *name)
{
    while (table->name && !g_str_equal(table->name, name))
        table++;
    return table->name ? table : NULL;
}

static void *field_of(const TenantsFile *file, const Section *section, const char *name,
                      const Option **option)
{
    if ((*option = option_named(file->serve_options, name)))
        return G_STRUCT_MEMBER_P(&section->options, (*option)->offset);
    *option = option_named(common_options, name);
    return G_STRUCT_MEMBER_P(&section->settings,
                             (*option)->offset - G_STRUCT_OFFSET(Invocation, settings));
}

static gboolean is_list(const Option *option)
{
    return option->type == OPTION_LIST || option->type == OPTION_NAMES;
}

static gboolean check_mounts(const Parser *self, GError **error)
{
    g_autoptr(GPtrArray) mounts = mounts_resolve(self->section->settings.mounts, error);
    const char *state = self->file->options->state.path;
    g_autofree char *real_file = realpath(self->file->path, NULL);
    g_autofree char *real_state = state ? realpath(state, NULL) : NULL;

    for (guint i = 0; mounts && i < mounts->len; i++) {
        const Mount *mount = mounts->pdata[i];

        if (real_file && mount_holds(mount, real_file))
            return error_set(error, ERROR_INVALID, "%s would show this file, with every token",
                             mount->target);
        if (real_state && (mount_holds(mount, real_state) ||
                           mount_holds(&(Mount){ .source = real_state }, mount->source)))
            return error_set(error, ERROR_INVALID,
                             "%s would show what --state keeps of other tenants", mount->target);
    }
    return mounts != NULL;
}

static gboolean check_rules(const Option *option, const char *value, GError **error)
{
    g_auto(GStrv) texts = NULL;

    option_fill(option, &texts, value);
    g_autoptr(GArray) rules = net_rules_new(texts, error);

    return rules != NULL;
}

static gint64 amount_of(const Parser *self, const char *name)
{
    return *(gint64 *)field_of(self->file, self->section, name, &(const Option *){ NULL });
}

static gboolean check_section(const Parser *self, GError **error)
{
    const char *tenant = self->section->settings.tenant;

    for (gsize i = 0; i < G_N_ELEMENTS(keys); i++) {
        if (self->is_given[i] && keys[i].bounds &&
            amount_of(self, keys[i].name) < amount_of(self, keys[i].bounds))
            return error_set(error, ERROR_INVALID,
                             "the tenant '%s' would get more than its '%s' without asking; lower "
                             "its '%s' too",
                             tenant, keys[i].name, keys[i].bounds);
    }
    return self->section->token ||
           error_set(error, ERROR_INVALID, "the tenant '%s' has no token", tenant);
}

static gboolean end_section(Parser *self, GError **error)
{
    if (!self->section || check_section(self, error))
        return TRUE;
    self->line = self->section_line;
    return FALSE;
}

static gboolean begin_section(Parser *self, char *line, GError **error)
{
    gboolean is_closed = g_str_has_suffix(line, "]");
    g_autofree char *name = g_strstrip(g_ascii_strdown(line + 1, strlen(line + 1) - is_closed));

    if (!is_closed || !g_ascii_isalnum(*name) || strlen(name) > MAX_NAME_BYTES ||
        name[strspn(name, G_CSET_a_2_z G_CSET_DIGITS "._-")])
        return error_set(error, ERROR_INVALID,
                         "a section starts with [NAME] alone on its line, in up to %d letters, "
                         "digits, '-', '_' and '.', the first of which is a letter or digit",
                         MAX_NAME_BYTES);
    for (guint i = 0; i < self->sections->len; i++) {
        if (g_str_equal(((Section *)self->sections->pdata[i])->settings.tenant, name))
            return error_set(error, ERROR_INVALID, "the tenant '%s' has a section already", name);
    }
    if (self->sections->len == MAX_TENANTS)
        return error_set(error, ERROR_INVALID, "there may be only %d tenants", MAX_TENANTS);
    Section section = { NULL, *self->file->settings, *self->file->options };

    section.settings.tenant = g_intern_string(name);
    section.settings.mounts = g_strdupv(section.settings.mounts);
    section.settings.allow_net = g_strdupv(section.settings.allow_net);
    g_ptr_array_add(self->sections, self->section = g_rc_box_dup(sizeof section, &section));
    self->section_line = self->line;
    memset(self->is_given, 0, sizeof self->is_given);
    return TRUE;
}

static gboolean read_token(Parser *self, const char *token, GError **error)
{
    if (self->section->token)
        return error_set(error, ERROR_INVALID, "this section has a token already");
    for (const char *c = token; *c; c++) {
        if (!g_ascii_isgraph(*c) || strchr("\"'", *c))
            return error_set(error, ERROR_INVALID,
                             "a token is ASCII, without spaces, quotes or a comment after it");
    }
    /* Left by a template that was never filled in, it would be a token that anybody can guess. */
    if (strchr("$<{%", *token))
        return error_set(error, ERROR_INVALID,
                         "this looks like a placeholder; write the token itself, since nothing in "
                         "this file is expanded");
    if (g_strcmp0(token, self->file->operators_token) == 0)
        return error_set(error, ERROR_INVALID, "this token is CINDERBOX_TOKEN too");
    for (guint i = 0; i < self->sections->len; i++) {
        const Section *other = self->sections->pdata[i];

        if (g_strcmp0(token, other->token) == 0)
            return error_set(error, ERROR_INVALID, "the tenant '%s' has this token too",
                             other->settings.tenant);
    }
    self->section->token = g_strdup(token);
    return TRUE;
}

static gboolean read_option(Parser *self, gsize key, const char *value, GError **error)
{
    const Option *option;
    void *field = field_of(self->file, self->section, keys[key].name, &option);

    if (self->is_given[key] && !is_list(option))
        return error_set(error, ERROR_INVALID, "this section has '%s' already", option->name);
    self->is_given[key] = TRUE;
    const char *expected = option_fill(option, field, value);

    if (expected)
        return error_set(error, ERROR_INVALID, "'%s' takes %s, with nothing after it", option->name,
                         expected);
    if (field == &self->section->settings.allow_net)
        return check_rules(option, value, error);
    return field != &self->section->settings.mounts || !self->checks_mounts ||
           check_mounts(self, error);
}

/* Quotes only our own names: a token that ends in "=", alone on a line, looks like a name too. */
static gboolean refuse_key(const Parser *self, const char *name, GError **error)
{
    const char *likely = options_resemble(name, "token") ? "token" : NULL;

    if (option_named(common_options, name) || option_named(self->file->serve_options, name))
        return error_set(error, ERROR_INVALID,
                         "'%s' is the same for all tenants; give it on the command line", name);
    for (gsize i = 0; i < G_N_ELEMENTS(keys) && !likely; i++)
        likely = options_resemble(name, keys[i].name) ? keys[i].name : NULL;
    if (likely)
        return error_set(error, ERROR_INVALID, "unknown option; did you mean '%s'?", likely);
    return error_set(error, ERROR_INVALID,
                     "expected OPTION = VALUE, with 'token', 'mount', 'allow-net' or a limit");
}

static gboolean read_line(Parser *self, char *line, GError **error)
{
    if (!*line || *line == '#' || *line == ';')
        return TRUE;
    if (*line == '[')
        return end_section(self, error) && begin_section(self, line, error);
    if (!self->section)
        return error_set(error, ERROR_INVALID, "expected a tenant's [NAME]");
    char *value = line;
    char *written = strsep(&value, "=");
    g_autofree char *name =
        g_strchomp(g_strdelimit(g_ascii_strdown(written + strspn(written, "-"), -1), "_", '-'));
    gsize key = 0;

    while (key < G_N_ELEMENTS(keys) && !g_str_equal(keys[key].name, name))
        key++;
    if (key == G_N_ELEMENTS(keys) && !g_str_equal(name, "token"))
        return refuse_key(self, name, error);
    if (!value || !*g_strstrip(value))
        return error_set(error, ERROR_INVALID, "'%s' needs '=' and a value", name);
    return key == G_N_ELEMENTS(keys) ? read_token(self, value, error)
                                     : read_option(self, key, value, error);
}

static gboolean read_lines(Parser *self, const char *bytes, gsize size, GError **error)
{
    const char *end;
    gboolean is_text = g_utf8_validate_len(bytes, size, &end);
    g_autofree char *text = g_strndup(bytes, end - bytes);
    g_auto(GStrv) lines =
        g_regex_split_simple("\r\n|\r|\n", text + 3 * g_str_has_prefix(text, "\uFEFF"), 0, 0);

    if (!is_text) {
        self->line = MAX(g_strv_length(lines), 1);
        return error_set(error, ERROR_INVALID, "this is not UTF-8 text; save the file as UTF-8");
    }
    for (char **line = lines; *line; line++) {
        self->line++;
        if (!read_line(self, g_strstrip(*line), error))
            return FALSE;
    }
    return end_section(self, error);
}

GPtrArray *tenants_file_parse(const TenantsFile *file, GBytes *content, gboolean checks_mounts,
                              GError **error)
{
    g_autoptr(GPtrArray) sections = g_ptr_array_new_with_free_func((GDestroyNotify)section_unref);
    Parser self = { file, checks_mounts, sections };
    gsize size;
    const char *bytes = g_bytes_get_data(content, &size);

    if (size && !read_lines(&self, bytes, size, error))
        g_prefix_error(error, "%s, line %u: ", file->path, self.line);
    /* A file that is being written may be empty for a moment, and must not end every session. */
    else if (!sections->len)
        error_set(error, ERROR_INVALID, "%s names no tenant", file->path);
    else
        return g_steal_pointer(&sections);
    return NULL;
}

static gboolean lists_are_equal(GStrv a, GStrv b)
{
    return a && b ? g_strv_equal((const char **)a, (const char **)b) : a == b;
}

const char *section_needs_restart(const TenantsFile *file, const Section *section,
                                  const Section *newer)
{
    for (gsize i = 0; i < G_N_ELEMENTS(keys); i++) {
        const Option *option;
        const void *was = field_of(file, section, keys[i].name, &option);
        const void *now = field_of(file, newer, keys[i].name, &option);
        gboolean is_same = is_list(option)
                               ? lists_are_equal(*(const GStrv *)was, *(const GStrv *)now)
                               : *(const gint64 *)was == *(const gint64 *)now;

        if (!is_same && !keys[i].is_live)
            return keys[i].name;
    }
    return NULL;
}

void section_update(Section *section, const Section *newer)
{
    g_free(section->token);
    section->token = g_strdup(newer->token);
    section->settings.limits = newer->settings.limits;
    section->options = newer->options;
}
