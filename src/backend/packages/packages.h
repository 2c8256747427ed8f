/*
 * The local back end, with `packages` on request. A set that the interpreter lacks is installed, if
 * the operator allows it, and gets a local back end of its own, whose sandboxes see that set and no
 * other. Everything else goes straight to the plain one.
 */
#pragma once

#include "backend/backend.h"

/* As local_open(). */
Backend *packages_open(const Settings *settings, GError **error);
