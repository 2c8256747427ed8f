/*
 * E2B's contexts, each of which is a Jupyter kernel there. One for Python is an interpreter of the
 * session. One for bash is a file, which carries the shell's state from each command to the next.
 */
#include "base/embed.h"
#include "core/error.h"
#include "dialects/e2b/e2b.h"
#include "e2b_stamp.h"

EMBED(kernel_py, "dialects/e2b/kernel.py");
EMBED(cell_bash, "dialects/e2b/cell.bash");

/*
 * On one line, so that the shell's messages number a cell's lines as its author does. It calls
 * e2b_save itself, because a cell may replace the trap that does so on exit.
 */
#define RUN_BASH \
    "/bin/bash", "-c", "eval \"shift; $1\"; eval \"$e2b_code\"; e2b_save", "bash", cell_bash

#define DEFAULT_PYTHON "default"
#define DEFAULT_BASH "default-bash"

CodeContext *code_context_ref(CodeContext *context)
{
    return g_rc_box_acquire(context);
}

static void code_context_clear(void *data)
{
    CodeContext *context = data;

    g_free(context->id);
    g_free(context->cwd);
}

void code_context_unref(void *context)
{
    g_rc_box_release_full(context, code_context_clear);
}

static CodeContext *code_context_new(const char *id, gboolean is_bash, const char *cwd)
{
    CodeContext context = { g_strdup(id), g_strdup(cwd), is_bash, .turns.room = 1 };

    return g_rc_box_dup(sizeof context, &context);
}

static gboolean read_language(const char *language, gboolean *is_bash, GError **error)
{
    *is_bash = language && g_ascii_strcasecmp(language, "bash") == 0;
    return *is_bash || !language || !*language || g_ascii_strcasecmp(language, "python") == 0 ||
           error_set(error, ERROR_UNSUPPORTED,
                     "cinderbox does not support the language '%.100s' in a context; it supports "
                     "python and bash",
                     language);
}

static gboolean is_default(const char *id)
{
    return g_str_equal(id, DEFAULT_PYTHON) || g_str_equal(id, DEFAULT_BASH);
}

CodeContext *code_context_find(E2bSandbox *sandbox, const char *id, const char *language,
                               GError **error)
{
    gboolean is_bash;

    if (!read_language(language, &is_bash, error))
        return NULL;
    if (!id || !*id)
        id = is_bash ? DEFAULT_BASH : DEFAULT_PYTHON;
    for (GList *link = sandbox->contexts.head; link; link = link->next) {
        if (g_str_equal(((CodeContext *)link->data)->id, id))
            return link->data;
    }
    if (!is_default(id)) {
        error_set(error, ERROR_NOT_FOUND, "there is no context '%.200s'", id);
        return NULL;
    }
    g_queue_push_head(&sandbox->contexts,
                      code_context_new(id, g_str_equal(id, DEFAULT_BASH), NULL));
    return sandbox->contexts.head->data;
}

gboolean code_context_restart(E2bSandbox *sandbox, CodeContext *context, GError **error)
{
    for (GList *link = context->fibers.head; link; link = link->next)
        fiber_cancel(link->data);
    context->cells = 0;
    if (!context->is_bash) {
        g_auto(Call) call = { CALL_RESET, .fd = -1, .interpreter = context->interpreter };

        return session_await(sandbox->session, &call, error);
    }
    g_autoptr(Job) job = translate_command((const char *[]){ RUN_BASH, context->id, NULL });
    g_autoptr(Result) result = shell_files_run(sandbox->session, job, "restart", "bash", error);

    return result != NULL;
}

CodeContext *code_context_add(E2bSandbox *sandbox, const char *language, const char *cwd,
                              GError **error)
{
    gint64 most = sandbox->session->service->settings->limits.processes;
    g_autofree char *id = g_uuid_string_random();
    gboolean is_bash;

    if (!read_language(language, &is_bash, error))
        return NULL;
    if (sandbox->contexts.length >= most) {
        error_set(error, ERROR_TOO_LARGE, "a sandbox may have %d contexts (--processes)",
                  (int)most);
        return NULL;
    }
    CodeContext *context = code_context_new(id, is_bash, cwd);

    context->interpreter = is_bash ? 0 : ++sandbox->serial;
    /* A back end that has no further interpreters says so now, and not at the first cell. */
    if (!is_bash && !code_context_restart(sandbox, context, error)) {
        code_context_unref(context);
        return NULL;
    }
    g_queue_push_tail(&sandbox->contexts, context);
    return context;
}

/* A default context is there again as soon as it is asked for. */
gboolean code_context_remove(E2bSandbox *sandbox, CodeContext *context, GError **error)
{
    g_queue_remove(&sandbox->contexts, context);
    gboolean is_gone = code_context_restart(sandbox, context, error);

    code_context_unref(context);
    return is_gone;
}

static Job *bash_job(const CodeContext *context, GBytes *code, const json_t *variables)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    Job *job = job_new();
    const char *name;
    json_t *value;

    g_strv_builder_add_many(words, RUN_BASH, context->id, context->cwd ?: ".", NULL);
    json_object_foreach ((json_t *)variables, name, value)
        g_strv_builder_add_many(words, name, json_string_value(value), NULL);
    job->command = g_strv_builder_end(words);
    job->stdin_data = g_bytes_ref(code);
    return job;
}

/*
 * We do not know when an interpreter is new, so each cell's setup has kernel.py, and loads it if it
 * is not there. Strings, and objects of them, are written in Python as they are in JSON.
 */
static Job *python_job(const CodeContext *context, GBytes *code, const json_t *variables)
{
    g_autoptr(json_t) source = json_string(kernel_py);
    g_autoptr(json_t) arguments = json_pack(
        "[s o]", context->cwd ?: ".", variables ? json_copy((json_t *)variables) : json_object());
    GString *setup = g_string_new("if '_e2b_kernel' not in __import__('sys').modules: exec(");
    Job *job = job_new();

    json_append(setup, source);
    g_string_append(setup, ", {'__name__': '_e2b_kernel'})\n"
                           "__import__('sys').modules['_e2b_kernel'].begin_cell(*");
    json_append(setup, arguments);
    job->setup = g_string_free_to_bytes(g_string_append(setup, ")"));
    job->code = g_bytes_ref(code);
    job_set_collect(job, (char *[]){ "images", NULL }, NULL);
    return job;
}

Job *code_context_job(const CodeContext *context, GBytes *code, const json_t *variables)
{
    return (context->is_bash ? bash_job : python_job)(context, code, variables);
}
