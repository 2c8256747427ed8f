/* The stdin of a running command, which requests add to without waiting for it to be read. */
#pragma once

#include "api/http.h"

typedef struct Inlet Inlet;

Inlet *inlet_new(gsize max_unread_bytes, GError **error);
void inlet_free(Inlet *inlet);
/* For a Job's `stdin_fd`. */
int inlet_fd(const Inlet *inlet);

/*
 * `bytes` are from the body of `request`. Fails with ERROR_BUSY if too much is unread, here or on
 * the whole server, and with ERROR_INVALID after inlet_end().
 */
gboolean inlet_write(Inlet *inlet, GBytes *bytes, const Request *request, GError **error);
/* The reader gets the end of the file after what has been written. */
void inlet_end(Inlet *inlet);
