/* A glimpse of the user's data, so that a model need not guess at columns and separators. */
#pragma once

#include "core/job.h"

/* Lists `files`, of InputFile, each with its first lines if it is text. */
void preview_append(GString *out, const GPtrArray *files);
/*
 * A Job that prints the first rows of the spreadsheets and Parquet files among `files`, which only
 * a sandbox should parse; or NULL if there are none.
 */
Job *preview_job_new(const GPtrArray *files);

/*
 * A user's document as UTF-8 with plain line endings. A byte-order mark says what it was in. Fails
 * with ERROR_INVALID, naming `name`, if it is not text.
 */
char *document_text(const char *name, GBytes *data, GError **error);
