/* The first process of a cell, once that is built. Its exit kills everything in the cell. */
#pragma once

#include "launcher/cell.h"

/* Reaps orphans, enforces the memory limit and answers the supervisor, until that hangs up. */
__attribute__((noreturn)) void init_serve(const Cell *cell, int control_fd, int files_fd);
