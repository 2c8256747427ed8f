/* The Python files of this directory. They are embedded, and kept out of sys.modules. */
#pragma once

#include "guest/python.h"

/*
 * The file name of their code. It marks frames to drop from tracebacks, and `warnings` passes over
 * frames with such a name when it looks for the caller.
 */
#define HELPER_FILENAME "<cinderbox importlib._bootstrap>"

/* Borrowed. Loads it on first use; NULL with an exception set on failure. */
PyObject *helper_load(const char *name);
bool helper_is_loaded(const char *name);
/* Calls `function` with a tuple of arguments built from `format`. */
PyObject *helper_call(const char *name, const char *function, const char *format, ...);
/* A member of one of Python's own modules. Ends the process if there is none. */
PyObject *helper_require(const char *module_name, const char *name);
