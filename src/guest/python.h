/* CPython's stable ABI as of 3.10, so that one build loads into every later version. */
#pragma once

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <stdbool.h>

static inline void object_release(PyObject **object)
{
    Py_DecRef(*object);
}

/* `auto_object x = ...;` releases a new reference, or NULL, at the end of the scope. */
#define auto_object __attribute__((cleanup(object_release))) PyObject *

/* These take NULL for an object and then return NULL. They never leave an exception set. */
static inline PyObject *quietly(PyObject *result)
{
    if (!result)
        PyErr_Clear();
    return result;
}

static inline PyObject *attribute(PyObject *object, const char *name)
{
    return object ? quietly(PyObject_GetAttrString(object, name)) : NULL;
}

static inline bool has_text(PyObject *object, const char *name, const char *text)
{
    auto_object value = attribute(object, name);

    return value && PyUnicode_Check(value) && PyUnicode_CompareWithASCIIString(value, text) == 0;
}

/* Borrowed, or NULL if the module has not been imported. */
static inline PyObject *loaded_module(const char *name)
{
    return PyDict_GetItemString(PyImport_GetModuleDict(), name);
}

/* The pending exception, as one object with its traceback. */
static inline PyObject *exception_take(void)
{
    PyObject *type, *value, *traceback;

    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_DecRef(type);
    Py_DecRef(traceback);
    return value;
}
