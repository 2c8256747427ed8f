/* Bytes as a regular file, which is the form in which a session takes and gives content. */
#pragma once

#include <glib.h>

/* A file in memory, positioned at its start. Returns -1 with errno set on failure. */
int memfile_new(GBytes *content);
