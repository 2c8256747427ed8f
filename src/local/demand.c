#include "local/demand.h"

#include "local/imports.h"

enum {
    MAX_NAMED = 128,
    MAX_MODULES = 384,
};

/* The `preload` of a session that gives none, unless the operator has a list. */
static const char *const usual_hint[] = { "numpy", "pandas", "matplotlib.pyplot", NULL };

typedef struct {
    Demand *demand;
    const Catalog *catalog;
    gboolean has_own_setup; /* one of its modules may configure, before any import of ours */
} Reading;

static gboolean has_module(const Demand *self, const char *module)
{
    return g_ptr_array_find_with_equal_func(self->modules, module, g_str_equal, NULL);
}

/* Whether one of the first `count` modules is of the same package. */
static gboolean has_package(const Demand *self, guint count, const char *module)
{
    const char *package = PACKAGE_OF(module);

    for (guint i = 0; i < count; i++) {
        if (g_str_equal(PACKAGE_OF(self->modules->pdata[i]), package))
            return TRUE;
    }
    return FALSE;
}

static gboolean is_own(const Demand *self, const char *module)
{
    return self->clashes && g_strv_contains((const char **)self->clashes, PACKAGE_OF(module));
}

static void add_module(Demand *self, const Catalog *catalog, const char *module)
{
    if (self->modules->len < MAX_MODULES && module_name_is_valid(span_of(module)) &&
        catalog_may_warm(catalog, module) && !has_module(self, module) && !is_own(self, module))
        g_ptr_array_add(self->modules, g_strdup(module));
}

static void add_modules(Demand *self, const Catalog *catalog, const char *const *modules)
{
    for (; modules && *modules; modules++)
        add_module(self, catalog, *modules);
}

static void add_companions(Demand *self, const Catalog *catalog, const char *package)
{
    const GPtrArray *companions = catalog_companions(catalog, package);

    for (guint i = 0; companions && i < companions->len; i++) {
        const char *module = companions->pdata[i];

        if (!self->configures || !catalog_is_library(catalog, module) ||
            demand_names_package(self, module))
            add_module(self, catalog, module);
    }
}

static void on_import(const char *module, gboolean is_leading, void *data)
{
    const Reading *reading = data;
    Demand *self = reading->demand;

    if (self->modules->len < MAX_NAMED &&
        (!self->configures || (is_leading && !reading->has_own_setup) ||
         !catalog_is_library(reading->catalog, module)))
        add_module(self, reading->catalog, module);
    /* Its companions stand in for a module that is left cold. */
    if (!has_package(self, self->modules->len, module) && !is_own(self, module))
        add_companions(self, reading->catalog, PACKAGE_OF(module));
}

static gboolean may_configure(const Job *job, const Catalog *catalog,
                              gboolean (*mentions)(const Job *job, const char *text))
{
    static const char *const signs[] = { ".environ",       "environ[", "environ.",
                                         "import environ", "putenv",   "dotenv" };

    for (gsize i = 0; i < G_N_ELEMENTS(signs); i++) {
        if (mentions(job, signs[i]))
            return TRUE;
    }
    for (const char *const *file = catalog_config_files(catalog); *file; file++) {
        if (mentions(job, *file))
            return TRUE;
    }
    return FALSE;
}

/* The guest notices most of these itself, but it cannot load an extension module a second time. */
static GStrv find_clashes(const Job *job)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();

    for (guint i = 0; i < job->files->len; i++) {
        const char *path = ((const InputFile *)job->files->pdata[i])->path;
        gboolean is_module = g_str_has_suffix(path, ".py") || g_str_has_suffix(path, ".pyc") ||
                             g_str_has_suffix(path, ".so");
        g_autofree char *name = g_strndup(path, strcspn(path, is_module ? "./" : "/"));

        /* A file's name is marked, since a file called "random" shadows no module. */
        g_autofree char *marked = g_strconcat(is_module ? "" : "/", name, NULL);

        g_strv_builder_add(names, marked);
    }
    return g_strv_builder_end(names);
}

static void read_job(Demand *self, const Catalog *catalog)
{
    const Job *job = self->job;
    Reading reading = { self, catalog, may_configure(job, catalog, job_modules_mention) };

    self->clashes = job->files->len ? find_clashes(job) : NULL;
    self->configures = reading.has_own_setup || may_configure(job, catalog, job_mentions);
    /* Its arguments and its result go through this module. */
    if (job->function)
        add_module(self, catalog, "json");
    job_visit_imports(job, on_import, &reading);
}

static gboolean has_fixed_hashes(const Demand *self)
{
    const char *seed =
        self->job ? g_environ_getenv(self->job->environment, "PYTHONHASHSEED") : NULL;

    if (!seed && self->session)
        seed = g_environ_getenv(self->session->environment, "PYTHONHASHSEED");
    return g_strcmp0(seed, SEEDED_HASH_SEED) == 0;
}

/* Whoever wants one of the operator's modules gets them all, in one template. */
static void add_preload(Demand *self, const Catalog *catalog, GStrv preload)
{
    for (char **module = preload; module && *module; module++)
        self->wants_preload |= has_package(self, self->modules->len, *module);
    if (self->wants_preload && !self->configures)
        add_modules(self, catalog, (const char **)preload);
}

void demand_read(Demand *self, const Settings *settings, const Catalog *catalog)
{
    const Job *job = self->job;
    GStrv given_hint = self->session ? self->session->preload : NULL;
    const char *const *hint = (const char **)(given_hint ?: settings->preload) ?: usual_hint;

    demand_clear(self);
    self->modules = g_ptr_array_new_with_free_func(g_free);
    self->named = self->configures = self->names_library = self->wants_preload = 0;
    self->kind = self->session || job->is_cell ? TEMPLATE_NOTEBOOK : 0;
    if (job && (job->static_only || job->command))
        return;
    self->kind |= has_fixed_hashes(self) ? TEMPLATE_SEEDED : 0;
    if (job)
        read_job(self, catalog);
    else
        add_modules(self, catalog, hint);
    add_preload(self, catalog, settings->preload);
    self->named = self->modules->len;

    for (guint i = 0; i < self->named; i++)
        add_companions(self, catalog, PACKAGE_OF(self->modules->pdata[i]));
    if (self->session && !self->configures)
        add_modules(self, catalog, hint);
    add_preload(self, catalog, settings->preload);
    for (guint i = 0; i < self->modules->len; i++)
        self->names_library |= catalog_is_library(catalog, self->modules->pdata[i]);
}

void demand_clear(Demand *self)
{
    g_clear_pointer(&self->modules, g_ptr_array_unref);
    g_clear_pointer(&self->clashes, g_strfreev);
}

gboolean demand_names_package(const Demand *self, const char *module)
{
    return has_package(self, self->named, module);
}

gboolean demand_clashes_with(const Demand *self, const Findings *findings)
{
    for (char **name = self->clashes; name && *name; name++) {
        gboolean is_file = **name == '/';

        if (findings_have(findings, is_file ? MODULES_FILES : MODULES_SOUGHT, *name + is_file))
            return TRUE;
    }
    return FALSE;
}
