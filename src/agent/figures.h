/* Catches a model that misquotes its program, or does sums of its own. */
#pragma once

#include <glib.h>

/*
 * The figures in `prose` that are in none of the NULL-terminated `sources`, not even rounded or as
 * a percentage: the first few, joined by commas, or NULL. Whole numbers up to ten are let pass.
 */
char *figures_unsupported(const char *prose, const char *const *sources);
