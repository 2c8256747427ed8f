/*
 * Honours a Job's environment. Some variables are read only as a process or a library starts, and
 * no template may see a Job. So for those the guest, confined as it is, starts Python again.
 */
#pragma once

#include "guest/channel.h"

typedef struct {
    bool in_session;
    const char *sandbox_path; /* empty with namespaces */
} Restart;

/* Notes how this interpreter was started, while `sys` still says so. */
void environment_remember_start(void);
bool environment_has_namespaces(void);
/* In a template: keeps MODULE_FD as KEPT_MODULE_FD if there is no other way to our module. */
void environment_keep_module(void);

/* Returns only if the task can do without a new interpreter. */
void environment_restart_if_needed(const Task *task, const char *sandbox_path);
/* True in that new interpreter. */
bool environment_was_restarted(Restart *restart);
/* The name of a variable that only a new interpreter would honour, to be freed; or NULL. */
char *environment_too_late(const Task *task);
/* Sets one NAME=value, for Python and for the programs that it starts. */
void environment_set(const char *entry);
void environment_apply(const Task *task);
/* For a command that is about to start: lets it find what cells have installed (installs.py). */
void environment_add_installed(void);
