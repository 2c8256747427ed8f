#include "guest/python.h"

#include <fcntl.h>

#include "base/message.h"
#include "base/must.h"
#include "guest/environment.h"
#include "guest/preloads.h"

/* A name that ends in '=' is whole. With a module, it matters only if that is already imported. */
static const struct {
    const char *prefix, *module;
} read_at_start[] = {
    { "PYTHON" },
    { "LANG=" },
    { "LC_" },
    { "LOCPATH=" },
    { "LD_" },
    { "MALLOC_" },
    { "GLIBC_TUNABLES=" },
    { "HOME=", "site" },
    { "TMPDIR=", "tempfile" },
    { "OPENSSL_", "_hashlib" },
    { "OMP_", "numpy" },
    { "GOMP_", "numpy" },
    { "KMP_", "numpy" },
    { "OPENBLAS_", "numpy" },
    { "GOTO_", "numpy" },
    { "MKL_", "numpy" },
    { "BLIS_", "numpy" },
    { "NPY_", "numpy" },
    { "NUMPY_", "numpy" },
    { "NUMEXPR_", "numexpr" },
    { "NUMBA_", "numba" },
    { "ARROW_", "pyarrow" },
    { "JE_ARROW_", "pyarrow" },
    { "POLARS_", "polars" },
    { "PANDAS_", "pandas" },
    { "SCIPY_", "scipy" },
    { "SKLEARN_", "sklearn" },
    { "JOBLIB_", "joblib" },
    { "SYMPY_", "sympy" },
    { "MPMATH_", "mpmath" },
    { "MPL", "matplotlib" },
    { "MATPLOTLIB", "matplotlib" },
    { "XDG_", "matplotlib" },
};

static struct {
    char *python, *bootstrap, *module, *role, *argument;
} start;

static char *copy_word(PyObject *word)
{
    auto_object bytes = word ? PyUnicode_EncodeFSDefault(word) : NULL;

    if (!bytes)
        die("cannot use this Python: it does not say how it was started\n");
    return strdup(PyBytes_AsString(bytes));
}

void environment_remember_start(void)
{
    PyObject *command = PySys_GetObject("orig_argv");

    start.python = copy_word(PyList_GetItem(command, 0));
    start.bootstrap = copy_word(PyList_GetItem(command, 2));
    start.module = copy_word(PyList_GetItem(command, 3));
    start.role = copy_word(PyList_GetItem(command, 4));
    start.argument = copy_word(PyList_GetItem(command, 5));
}

/* Without them, the module is a sealed file in memory, and has no path of its own. */
bool environment_has_namespaces(void)
{
    return strncmp(start.module, "/proc/", strlen("/proc/")) != 0;
}

void environment_keep_module(void)
{
    if (!environment_has_namespaces())
        must("keep our module", dup3(MODULE_FD, KEPT_MODULE_FD, O_CLOEXEC));
}

static const char *next_entry(const Task *task, const char *entry)
{
    const char *first = task->parts[PART_ENVIRONMENT];

    entry = entry ? entry + strlen(entry) + 1 : first;
    return first && entry < first + task->header.sizes[PART_ENVIRONMENT] ? entry : NULL;
}

/* False if the variable has this value already, or if a later entry overrides it. */
static bool changes_something(const Task *task, const char *entry)
{
    for (const char *later = entry; (later = next_entry(task, later));) {
        if (strncmp(later, entry, strcspn(entry, "=") + 1) == 0)
            return false;
    }
    for (char **present = environ; *present; present++) {
        if (strcmp(*present, entry) == 0)
            return false;
    }
    return true;
}

static const char *find_start_up_entry(const Task *task, bool of_libraries_too)
{
    for (const char *entry = NULL; (entry = next_entry(task, entry));) {
        if (of_libraries_too && preloads_have_read(entry) && changes_something(task, entry))
            return entry;
        for (size_t i = 0; i < sizeof read_at_start / sizeof *read_at_start; i++) {
            const char *prefix = read_at_start[i].prefix, *module = read_at_start[i].module;

            if (strncmp(entry, prefix, strlen(prefix)) == 0 &&
                (!module || (of_libraries_too && preloads_has_loaded(module))) &&
                changes_something(task, entry))
                return entry;
        }
    }
    return NULL;
}

void environment_restart_if_needed(const Task *task, const char *sandbox_path)
{
    char module[32];
    const char *argv[] = { start.python,
                           "-c",
                           start.bootstrap,
                           start.module,
                           task->header.kind == TASK_CELL ? "session" : "run",
                           sandbox_path,
                           NULL };

    if (!find_start_up_entry(task, true))
        return;
    for (const char *entry = NULL; (entry = next_entry(task, entry));)
        putenv((char *)entry);
    if (!environment_has_namespaces()) {
        /* A descriptor of our own, because the template's shares its offset with other guests. */
        snprintf(module, sizeof module, "/proc/self/fd/%d", KEPT_MODULE_FD);
        int fd = must("open our module", open(module, O_RDONLY | O_CLOEXEC));

        must("open our module", dup2(fd, KEPT_MODULE_FD));
        argv[3] = module;
    }
    channel_set_inheritable(true);
    execv(start.python, (char **)argv);
    die("cannot start Python again: %s\n", strerror(errno));
}

bool environment_was_restarted(Restart *restart)
{
    *restart = (Restart){ strcmp(start.role, "session") == 0, start.argument };
    return restart->in_session || strcmp(start.role, "run") == 0;
}

char *environment_too_late(const Task *task)
{
    const char *entry = find_start_up_entry(task, false);

    return entry ? strndup(entry, strcspn(entry, "=")) : NULL;
}

void environment_set(const char *entry)
{
    auto_object os = PyImport_ImportModule("os");
    auto_object variables = attribute(os, "environb");
    const char *equals = strchr(entry, '=');

    if (equals)
        Py_DecRef(quietly(PyObject_CallMethod(variables, "__setitem__", "y#y", entry,
                                              (Py_ssize_t)(equals - entry), equals + 1)));
}

static void prepend_path(const char *name, const char *site, const char *suffix)
{
    const char *rest = getenv(name) ?: "";
    char *value;

    must("extend a path", asprintf(&value, "%s%s%s%s", site, suffix, *rest ? ":" : "", rest));
    setenv(name, value, true);
    free(value);
}

void environment_add_installed(void)
{
    char site[PATH_MAX];

    snprintf(site, sizeof site, "%s/.packages", getenv("HOME") ?: "");
    if (access(site, F_OK) < 0)
        return;
    prepend_path("PYTHONPATH", site, "");
    prepend_path("PATH", site, "/bin");
}

void environment_apply(const Task *task)
{
    if (!task->parts[PART_ENVIRONMENT])
        return;
    for (const char *entry = NULL; (entry = next_entry(task, entry));)
        environment_set(entry);
    /* The time zone was read when the template started. */
    if (getenv("TZ")) {
        auto_object time = PyImport_ImportModule("time");

        Py_DecRef(quietly(PyObject_CallMethod(time, "tzset", NULL)));
    }
}
