/* In C, because the same in Python would copy enough pages to add a quarter to a short run. */
#include "guest/preloads.h"

#include <dirent.h>
#include <fcntl.h>
#include <time.h>

#include "base/fd.h"
#include "base/must.h"
#include "guest/channel.h"
#include "guest/helpers.h"

/* See preloads.py. */
static struct {
    PyObject *positions, *names, *modules, *needs, *attributes, *replays;
    PyObject *origins, *path, *meta_path, *variables, *packages;
    char *hidden, *replaced, *conditional;
    Py_ssize_t count;
} table;

static PyObject *real_find_and_load, *sys_dict, *path_name, *meta_path_name;

static bool set_has(const char *set, Py_ssize_t position)
{
    return set[position / 8] >> position % 8 & 1;
}

static bool same_items(PyObject *list, Py_ssize_t skipped, PyObject *expected)
{
    if (!list || !PyList_Check(list) || PyList_Size(list) != skipped + PyList_Size(expected))
        return false;
    for (Py_ssize_t i = 0; i < PyList_Size(expected); i++) {
        if (PyList_GetItem(list, skipped + i) != PyList_GetItem(expected, i))
            return false;
    }
    return true;
}

/* Whether anything in it is named like a hidden module. True if that cannot be told. */
static bool directory_may_shadow(PyObject *path)
{
    const char *text = PyUnicode_AsUTF8AndSize(path, NULL);
    auto_fd int fd = text ? open(*text ? text : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    _Alignas(struct dirent64) char buffer[1024];
    ssize_t size;

    PyErr_Clear();
    while ((size = getdents64(fd, buffer, sizeof buffer)) > 0) {
        for (ssize_t at = 0; at < size; at += ((struct dirent64 *)(buffer + at))->d_reclen) {
            char *name = ((struct dirent64 *)(buffer + at))->d_name;

            *strchrnul(name, '.') = '\0';
            if (*name && PyDict_GetItemString(table.origins, name))
                return true;
        }
    }
    return size < 0;
}

/* Whether an import would now find just what the template's did. */
static bool is_undisturbed(const char *needs)
{
    PyObject *path = PyDict_GetItem(sys_dict, path_name), *modules = PyImport_GetModuleDict();

    for (Py_ssize_t i = 0; i < table.count; i++) {
        if (!set_has(needs, i))
            continue;
        PyObject *expected = set_has(table.hidden, i) ? NULL : PyList_GetItem(table.modules, i);

        if (set_has(table.replaced, i) ||
            PyDict_GetItem(modules, PyList_GetItem(table.names, i)) != expected)
            return false;
    }
    return same_items(path, 1, table.path) &&
           same_items(PyDict_GetItem(sys_dict, meta_path_name), 0, table.meta_path) &&
           !directory_may_shadow(PyList_GetItem(path, 0));
}

static bool is_available(Py_ssize_t position)
{
    return set_has(table.hidden, position) && !set_has(table.replaced, position);
}

static bool has_premises(const char *needs)
{
    for (Py_ssize_t i = 0; i <= table.count / 8; i++) {
        if (needs[i] & table.hidden[i] & table.conditional[i])
            return true;
    }
    return false;
}

static bool put_back(Py_ssize_t position)
{
    PyObject *module = PyList_GetItem(table.modules, position);
    PyObject *place = PyList_GetItem(table.attributes, position);

    table.hidden[position / 8] &= ~(1 << position % 8);
    return PyDict_SetItem(PyImport_GetModuleDict(), PyList_GetItem(table.names, position),
                          module) == 0 &&
           (place == Py_None ||
            PyDict_SetItem(PyTuple_GetItem(place, 0), PyTuple_GetItem(place, 1), module) == 0);
}

static bool call_helper(const char *function, Py_ssize_t position)
{
    auto_object done = helper_call("preloads", function, "(n)", position);

    return done != NULL;
}

/* False if there is an exception. A module that has been replaced stays hidden. */
static bool reveal(Py_ssize_t position)
{
    const char *needs = PyBytes_AsString(PyList_GetItem(table.needs, position));
    char replaying[table.count / 8 + 1];

    if (has_premises(needs) && !call_helper("check_premises", position))
        return false;
    if (!is_undisturbed(needs) && !call_helper("mark_replaced", position))
        return false;
    if (!is_available(position))
        return true;
    memset(replaying, 0, sizeof replaying);
    /* No Python runs in this loop, so another thread sees all of the modules or none. */
    for (Py_ssize_t i = 0; i < table.count; i++) {
        if (!set_has(needs, i) || !is_available(i))
            continue;
        if (!put_back(i))
            return false;
        if (PyList_GetItem(table.replays, i) != Py_None)
            replaying[i / 8] |= 1 << i % 8;
    }
    for (Py_ssize_t i = 0; i < table.count; i++) {
        if (set_has(replaying, i) && !call_helper("replay", i))
            return false;
    }
    return true;
}

static int64_t thread_cpu_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Whether it belongs to the standard library or an installed package, and not to the program. */
static bool could_be_warm(const char *name)
{
    auto_object package =
        quietly(PyUnicode_FromStringAndSize(name, (Py_ssize_t)strcspn(name, ".")));

    return package && PySet_Contains(table.packages, package) == 1;
}

/* Tells the supervisor, which learns from it. What the module imports in turn goes with it. */
static PyObject *load_cold(PyObject *name, PyObject *args)
{
    static __thread bool is_loading;
    struct {
        uint32_t cpu_us;
        char name[128];
    } frame;
    bool is_news = !is_loading && !PyDict_GetItem(PyImport_GetModuleDict(), name);
    const char *text = is_news ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;

    PyErr_Clear();
    if (!text || strlen(text) >= sizeof frame.name || !could_be_warm(text) || !channel_is_ours())
        return PyObject_CallObject(real_find_and_load, args);
    int64_t began_us = thread_cpu_us();

    is_loading = true;
    PyObject *module = PyObject_CallObject(real_find_and_load, args);

    is_loading = false;
    frame.cpu_us = thread_cpu_us() - began_us;
    memcpy(frame.name, text, strlen(text) + 1);
    if (module)
        channel_send(FRAME_IMPORTED, &frame, sizeof frame.cpu_us + strlen(text));
    return module;
}

/* Every import of a module that is not in sys.modules passes through importlib's function. */
static PyObject *find_and_load(PyObject *self, PyObject *args)
{
    PyObject *modules = PyImport_GetModuleDict(), *name = PyTuple_GetItem(args, 0);
    PyObject *position = name ? PyDict_GetItem(table.positions, name) : NULL;

    if (position && is_available(PyLong_AsSsize_t(position)) && !PyDict_GetItem(modules, name)) {
        if (!reveal(PyLong_AsSsize_t(position)))
            return NULL;
        if (PyDict_GetItem(modules, name) ==
            PyList_GetItem(table.modules, PyLong_AsSsize_t(position)))
            return PyObject_GetItem(modules, name);
    }
    return name ? load_cold(name, args) : NULL;
}

void preloads_hook_imports(void)
{
    static PyMethodDef definition = { "_find_and_load", find_and_load, METH_VARARGS };
    auto_object hook = PyCFunction_New(&definition, NULL);
    PyObject *helper = helper_load("preloads");

    table.positions = attribute(helper, "positions");
    table.names = attribute(helper, "names");
    table.modules = attribute(helper, "modules");
    table.needs = attribute(helper, "needs");
    table.attributes = attribute(helper, "attributes");
    table.replays = attribute(helper, "replays");
    table.origins = attribute(helper, "origins");
    table.path = attribute(helper, "path");
    table.meta_path = attribute(helper, "meta_path");
    table.variables = attribute(helper, "variables");
    table.packages = attribute(helper, "packages");
    /* These three keep their size, and so their place, for as long as the hook is there. */
    table.hidden = PyByteArray_AsString(attribute(helper, "hidden"));
    table.replaced = PyByteArray_AsString(attribute(helper, "replaced"));
    table.conditional = PyByteArray_AsString(attribute(helper, "conditional"));
    table.count = PyList_Size(table.names);
    sys_dict = PyModule_GetDict(loaded_module("sys"));
    path_name = PyUnicode_InternFromString("path");
    meta_path_name = PyUnicode_InternFromString("meta_path");
    real_find_and_load = helper_require("_frozen_importlib", definition.ml_name);
    if (PyObject_SetAttrString(loaded_module("_frozen_importlib"), definition.ml_name, hook) < 0)
        die("cannot use this Python: its imports cannot be hooked\n");
}

void preloads_unhook_imports(void)
{
    PyObject_SetAttrString(loaded_module("_frozen_importlib"), "_find_and_load",
                           real_find_and_load);
    table.count = 0;
}

void preloads_pack_names(void)
{
    for (Py_ssize_t i = 0; i < table.count; i++) {
        const char *name = PyUnicode_AsUTF8AndSize(PyList_GetItem(table.names, i), NULL);
        PyObject *copy = name ? PyUnicode_FromString(name) : NULL;

        if (quietly(copy) && PyObject_Hash(copy) != -1)
            PyList_SetItem(table.names, i, copy);
    }
}

bool preloads_has_loaded(const char *module)
{
    return loaded_module(module) || (table.count && PyDict_GetItemString(table.positions, module));
}

bool preloads_have_read(const char *entry)
{
    auto_object name =
        quietly(PyUnicode_DecodeFSDefaultAndSize(entry, (Py_ssize_t)strcspn(entry, "=")));

    return name && table.count && PySet_Contains(table.variables, name) == 1;
}

Py_ssize_t preloads_revealed_count(void)
{
    Py_ssize_t count = 0;

    for (Py_ssize_t i = 0; i < table.count; i++)
        count += !set_has(table.hidden, i);
    return count;
}
