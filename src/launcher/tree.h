/* Directory trees that a program has filled, on the host's own disk. No link is followed. */
#pragma once

#include <stdint.h>

/* However deep it is. Nothing may be writing to it. */
void tree_remove(int parent_fd, const char *name);
/* The space that it takes. A tree too large or too deep to measure is INT64_MAX / 8 bytes. */
int64_t tree_bytes(int dir_fd);
