#include "guest/shutdown.h"

#include <sched.h>

#include "core/must.h"
#include "guest/channel.h"
#include "guest/helpers.h"

static struct {
    Py_ssize_t module_count;
    PyObject *run_exit_functions;
    PyObject *count_threads;
    PyObject *get_objects;
    PyObject *weak_reference;
} frozen;

static PyObject *builtin_function(const char *module_name, const char *name)
{
    auto_object module = PyImport_ImportModule(module_name);
    PyObject *function = attribute(module, name);

    if (!function)
        die("cannot use this Python: it has no %s.%s\n", module_name, name);
    return function;
}

void shutdown_freeze(void)
{
    auto_object freeze = builtin_function("gc", "freeze");

    frozen.run_exit_functions = builtin_function("atexit", "_run_exitfuncs");
    frozen.count_threads = builtin_function("_thread", "_count");
    frozen.get_objects = builtin_function("gc", "get_objects");
    frozen.weak_reference = builtin_function("_weakref", "ref");
    frozen.module_count = PyDict_Size(PyImport_GetModuleDict());
    Py_DecRef(PyObject_CallNoArgs(freeze));
}

static void finish_call(PyObject *result, PyObject *culprit)
{
    if (!result)
        PyErr_WriteUnraisable(culprit);
    Py_DecRef(result);
}

static bool flush_stream(const char *name, bool complain)
{
    auto_object stream = Py_XNewRef(PySys_GetObject(name));

    if (!stream || stream == Py_None)
        return true;
    auto_object closed = attribute(stream, "closed");
    auto_object done =
        closed == Py_True ? Py_NewRef(closed) : PyObject_CallMethod(stream, "flush", NULL);

    if (!done && complain)
        PyErr_WriteUnraisable(stream);
    return quietly(done) != NULL;
}

bool shutdown_flush_streams(void)
{
    bool flushed = flush_stream("stdout", true);

    flush_stream("stderr", false);
    if (PySys_GetObject("__stdout__") != PySys_GetObject("stdout"))
        flush_stream("__stdout__", false);
    if (PySys_GetObject("__stderr__") != PySys_GetObject("stderr"))
        flush_stream("__stderr__", false);
    return flushed;
}

static bool has_finalizer(PyObject *object)
{
    return PyType_GetSlot(Py_TYPE(object), Py_tp_finalize) != NULL;
}

static bool has_callback_in_program(PyObject *object)
{
    if (!PyType_IsSubtype(Py_TYPE(object), (PyTypeObject *)frozen.weak_reference))
        return false;
    auto_object callback = attribute(object, "__callback__");
    return callback && callback != Py_None &&
           (PyCFunction_Check(callback) ? has_text(callback, "__module__", "builtins")
                                        : has_text(callback, "__module__", "__main__"));
}

/*
 * Whether freeing the program's objects could be noticed: through a finalizer, a callback, or a
 * module of its own importing, which may be an extension that does its closing when it is freed.
 */
static bool teardown_matters(void)
{
    if (PyDict_Size(PyImport_GetModuleDict()) != frozen.module_count)
        return true;
    auto_object objects = quietly(PyObject_CallNoArgs(frozen.get_objects));
    for (Py_ssize_t i = objects ? PyList_Size(objects) : 0; i-- > 0;) {
        PyObject *object = PyList_GetItem(objects, i);

        if (has_finalizer(object) || has_callback_in_program(object))
            return true;
    }
    return false;
}

static int hold_memory(void *unused)
{
    return pause();
}

/*
 * A parent learns of an exit only after the kernel has freed the memory, which takes longer than
 * most programs. A process that shares it keeps it alive until the cell is swept.
 */
static void leave_memory_behind(void)
{
    static char stack[4096] __attribute__((aligned(16)));

    if (channel_is_ours() && clone(hold_memory, stack + sizeof stack,
                                   CLONE_VM | CLONE_FILES | CLONE_FS, NULL) == getpid() + 1)
        channel_send(FRAME_ALONE, NULL, 0);
}

void shutdown_interpreter(int status, bool hurry)
{
    PyObject *threading = loaded_module("threading");

    shutdown_flush_streams();
    if (threading) {
        channel_flush();
        finish_call(PyObject_CallMethod(threading, "_shutdown", NULL), threading);
    }
    /* Before the exit functions, because one of those closes all figures. */
    if (helper_is_loaded("figures"))
        finish_call(helper_call("figures", "send_all", "()"), NULL);
    finish_call(PyObject_CallNoArgs(frozen.run_exit_functions), NULL);
    bool flushed = shutdown_flush_streams();

    auto_object threads = PyObject_CallNoArgs(frozen.count_threads);
    if (PyObject_IsTrue(threads)) {
        /* Only Python itself can stop daemon threads. */
        channel_flush();
        flushed = Py_FinalizeEx() == 0;
    } else if (teardown_matters()) {
        channel_flush();
        finish_call(helper_call("teardown", "tear_down", "(n)", frozen.module_count), NULL);
        shutdown_flush_streams();
    }
    fflush(NULL);
    if (hurry && status >= 0)
        leave_memory_behind();
    channel_flush();
    if (status < 0) {
        signal(-status, SIG_DFL);
        raise(-status);
    }
    _exit(flushed ? status : 120);
}
