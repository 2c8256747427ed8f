/*
 * The part of Python's shutdown that frees objects, applied to the program's objects alone. It runs
 * no Python of its own, so it works whatever the program has done to `builtins` or `sys`.
 */
#pragma once

#include "guest/python.h"

/* In the template, last of all: what exists now is never torn down. */
void teardown_freeze(void);
/* In a guest, the same for what a rehearsal has left. */
void teardown_forget(void);
/* Whether freeing the program's objects could be noticed. */
bool teardown_matters(void);
void teardown_run(void);
