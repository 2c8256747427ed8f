/* Running tasks as the cells of a notebook. */
#pragma once

#include "guest/channel.h"

/* Runs one cell and reports that it is done. With `static_only`, it only checks it. */
void session_run_cell(const Task *task);
