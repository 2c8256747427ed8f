/*
 * Files into and out of a sandbox, through its init. These calls block, so they are for worker
 * threads. A relative path is normalized, and is in the work directory. An absolute one is any that
 * the guest could use: see launcher/paths.h. The init remembers what it has been given and what it
 * has given, so that each collection returns only what is new or changed.
 */
#pragma once

#include "core/job.h"
#include "core/result.h"
#include "local/init.h"

/* A program may be running during an upload, so each file then appears whole or not at all. */
gboolean files_place(Init *init, const GPtrArray *inputs, gboolean is_upload, GError **error);
/* Copies all of the regular file `fd`. If it does not fit, an older file is kept. */
gboolean files_write(Init *init, const char *path, int fd, GError **error);
/* Returns a descriptor, or -1. */
int files_open(Init *init, const char *path, GError **error);
gboolean files_delete(Init *init, const char *path, GError **error);
/* Of OutputFile, without data. It is never cut short: too many files are ERROR_TOO_LARGE.
 * Adds to `*omitted` for each entry that is no file or directory, or has no valid path. */
GPtrArray *files_list(Init *init, guint *omitted, GError **error);

/* A file in memory with the archive of base/tar.h, or -1. */
int files_pack(Init *init, GError **error);

typedef Collection Allowance;

Allowance files_allowance(const Job *job, gboolean in_session, const Limits *limits);

/* Adds to the Result's `files` and `skipped`. */
gboolean files_collect(Init *init, Allowance allowance, Result *result, GError **error);
