/* Bytes as a regular file, which is the form in which a session takes and gives content. */
#pragma once

#include <glib.h>

/*
 * A file in memory, positioned at its start; empty if `content` is NULL. Returns -1 with errno set
 * on failure. It has one owner until memfile_share().
 */
int memfile_new(GBytes *content);
/* Call it before making a duplicate that may outlive `fd`. The file can then no longer shrink. */
void memfile_share(int fd);
/* As fd_close(), for any file. A memfile with one owner is freed in steps: see pace.h. */
void memfile_close(int *fd);
