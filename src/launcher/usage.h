/* What the processes of a cell use, as /proc tells it. */
#pragma once

#include "launcher/cell.h"

int64_t usage_file_bytes(const Cell *cell);
/*
 * Memory that is in use and cannot be dropped, files included: address space that is only reserved
 * does not count. Below the cell's limit this may be an overestimate.
 */
int64_t usage_memory_bytes(const Cell *cell);
/* How long a process has been ready to run and without a core. */
int64_t usage_delay_us(const Cell *cell, pid_t pid);
