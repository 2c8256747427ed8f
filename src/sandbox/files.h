/*
 * Files into and out of a cell, through its init. These calls block, so they are for worker
 * threads. Paths are normalized. The cell remembers what it has been given and what it has given,
 * so that each collection returns only what is new or changed.
 */
#pragma once

#include "core/job.h"
#include "core/result.h"
#include "sandbox/cell.h"

gboolean files_place(Cell *cell, const GPtrArray *inputs, GError **error);
/* Copies the whole of the regular file `fd`. A failure leaves an older file of that name as it was.
 */
gboolean files_write(Cell *cell, const char *path, int fd, GError **error);
/* Returns a descriptor, or -1. */
int files_open(Cell *cell, const char *path, GError **error);
gboolean files_delete(Cell *cell, const char *path, GError **error);
/* Of OutputFile, without data. */
GPtrArray *files_list(Cell *cell, GError **error);

/* How much of the files' content a collection returns. Every hard link and every hole counts. */
typedef struct {
    guint64 file_bytes;
    guint64 total_bytes;
} Allowance;

Allowance files_allowance(const Job *job, gboolean in_session, const Limits *limits);

/* Adds to the Result's `files` and `skipped`. */
gboolean files_collect(Cell *cell, Allowance allowance, Result *result, GError **error);
