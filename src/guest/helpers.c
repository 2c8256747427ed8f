#include "guest/helpers.h"

#include "base/embed.h"
#include "base/must.h"
#include "helpers_stamp.h"

EMBED(calling_source, "guest/calling.py");
EMBED(cases_source, "guest/cases.py");
EMBED(copies_source, "guest/copies.py");
EMBED(crossing_source, "guest/crossing.py");
EMBED(displays_source, "guest/displays.py");
EMBED(effects_source, "guest/effects.py");
EMBED(figures_source, "guest/figures.py");
EMBED(hints_source, "guest/hints.py");
EMBED(hooks_source, "guest/hooks.py");
EMBED(imports_source, "guest/imports.py");
EMBED(installs_source, "guest/installs.py");
EMBED(isolated_code_source, "guest/isolated_code.py");
EMBED(isolated_errors_source, "guest/isolated_errors.py");
EMBED(isolated_names_source, "guest/isolated_names.py");
EMBED(isolated_test_source, "guest/isolated_test.py");
EMBED(kept_values_source, "guest/kept_values.py");
EMBED(limits_source, "guest/limits.py");
EMBED(monkey_patches_source, "guest/monkey_patches.py");
EMBED(notebook_source, "guest/notebook.py");
EMBED(packages_source, "guest/packages.py");
EMBED(parts_source, "guest/parts.py");
EMBED(pip_source, "guest/pip.py");
EMBED(plain_cases_source, "guest/plain_cases.py");
EMBED(preloads_source, "guest/preloads.py");
EMBED(pytest_cases_source, "guest/pytest_cases.py");
EMBED(samples_source, "guest/samples.py");
EMBED(seeds_source, "guest/seeds.py");
EMBED(shell_source, "guest/shell.py");
EMBED(startup_source, "guest/startup.py");
EMBED(syntax_source, "guest/syntax.py");
EMBED(testing_source, "guest/testing.py");
EMBED(tools_source, "guest/tools.py");
EMBED(unittest_cases_source, "guest/unittest_cases.py");
EMBED(warmup_source, "guest/warmup.py");

static struct Helper {
    const char *name;
    const char *source;
    PyObject *module;
} helpers[] = {
    { "calling", calling_source },
    { "cases", cases_source },
    { "copies", copies_source },
    { "crossing", crossing_source },
    { "displays", displays_source },
    { "effects", effects_source },
    { "figures", figures_source },
    { "hints", hints_source },
    { "hooks", hooks_source },
    { "imports", imports_source },
    { "installs", installs_source },
    { "isolated_code", isolated_code_source },
    { "isolated_errors", isolated_errors_source },
    { "isolated_names", isolated_names_source },
    { "isolated_test", isolated_test_source },
    { "kept_values", kept_values_source },
    { "limits", limits_source },
    { "monkey_patches", monkey_patches_source },
    { "notebook", notebook_source },
    { "packages", packages_source },
    { "parts", parts_source },
    { "pip", pip_source },
    { "plain_cases", plain_cases_source },
    { "preloads", preloads_source },
    { "pytest_cases", pytest_cases_source },
    { "samples", samples_source },
    { "seeds", seeds_source },
    { "shell", shell_source },
    { "startup", startup_source },
    { "syntax", syntax_source },
    { "testing", testing_source },
    { "tools", tools_source },
    { "unittest_cases", unittest_cases_source },
    { "warmup", warmup_source },
    { NULL },
};

static struct Helper *helper_find(const char *name)
{
    struct Helper *helper = helpers;

    while (helper->name && strcmp(helper->name, name) != 0)
        helper++;
    return helper;
}

PyObject *helper_load(const char *name)
{
    struct Helper *helper = helper_find(name);

    if (!helper->name)
        return PyErr_Format(PyExc_ImportError, "no helper named %s", name);
    if (helper->module)
        return helper->module;

    auto_object module = PyModule_New(name);
    auto_object code = Py_CompileString(helper->source, HELPER_FILENAME, Py_file_input);
    if (!module || !code || PyModule_AddObjectRef(module, "__builtins__", PyEval_GetBuiltins()) < 0)
        return NULL;
    auto_object done = PyEval_EvalCode(code, PyModule_GetDict(module), PyModule_GetDict(module));
    return done ? helper->module = Py_NewRef(module) : NULL;
}

bool helper_is_loaded(const char *name)
{
    return helper_find(name)->module != NULL;
}

PyObject *helper_call(const char *name, const char *function, const char *format, ...)
{
    PyObject *module = helper_load(name);
    auto_object callable = module ? PyObject_GetAttrString(module, function) : NULL;
    va_list values;

    va_start(values, format);
    auto_object arguments = callable ? Py_VaBuildValue(format, values) : NULL;
    va_end(values);
    return arguments ? PyObject_CallObject(callable, arguments) : NULL;
}

PyObject *helper_require(const char *module_name, const char *name)
{
    auto_object module = PyImport_ImportModule(module_name);
    PyObject *member = attribute(module, name);

    if (!member)
        die("cannot use this Python: it has no %s.%s\n", module_name, name);
    return member;
}
