/* Help texts, made from the commands' own tables. `commands` is NULL-terminated. */
#pragma once

#include <stdio.h>

#include "cli/command.h"

void help_print_overview(FILE *out, const Command *const *commands);
void help_print_command(const Command *command);
