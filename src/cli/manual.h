/* The man page and shell completions, made from the commands' own tables. */
#pragma once

#include "cli/command.h"

/* `format` is man, bash or fish. Returns the exit status. */
int manual_print(const char *format, const Command *const *commands);
