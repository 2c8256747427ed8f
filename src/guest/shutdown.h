/*
 * Ending a guest with the effects of Python's own shutdown, and without its cost: that visits every
 * object, which in a fork copies all of the template's memory.
 */
#pragma once

#include "guest/python.h"

/* In the template, last of all: what exists now is never shut down. */
void shutdown_freeze(void);
/* After a rehearsal: drops what it has left, and copies the pages that the end will write to. */
void shutdown_rehearse(void);
/* Flushes sys.stdout and sys.stderr. False if either fails. */
bool shutdown_flush_streams(void);
/* A negative `status` is minus a signal to die of. */
__attribute__((noreturn)) void shutdown_interpreter(int status, bool hurry);
