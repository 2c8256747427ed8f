/* The names of a program's files. */
#pragma once

#include <glib.h>

#include "core/beneath.h"

/*
 * The plain relative form of `name`, which may start with "./" or WORK_DIR. Fails with
 * ERROR_INVALID if it is empty, absolute, too deep or long, not UTF-8, or has a ".." in it.
 */
char *path_normalize(const char *name, GError **error);

/* By the name's extension; "application/octet-stream" if unknown. */
const char *path_mime_type(const char *path);
