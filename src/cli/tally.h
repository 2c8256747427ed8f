/* What a batch has answered so far: a progress line on a terminal, and a closing summary. */
#pragma once

#include "core/result.h"

typedef struct Tally Tally;

Tally *tally_new(void);
void tally_add(Tally *tally, const Result *result);
void tally_remove(Tally *tally, Status status);
/* Prints the summary and frees it. Returns FALSE if Jobs were to run and not one could. */
gboolean tally_close(Tally *tally);
