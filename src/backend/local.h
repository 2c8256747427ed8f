/* The back end that runs Jobs in sandboxes on this host. */
#pragma once

#include "backend/backend.h"

/*
 * Starts the sandbox launcher, so call it before giving up root. `settings` must outlive it. It
 * makes the gate's static checks itself, inside the sandbox that then runs the code.
 */
Backend *local_open(const Settings *settings, GError **error);
