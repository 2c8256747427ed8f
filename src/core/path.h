/* Names of files inside a directory that somebody else may control. */
#pragma once

#include <glib.h>

/* Where a program starts, and where its files are. */
#define WORK_DIR "/mnt/data"
/* The file that holds a run's code. */
#define MAIN_FILE "main.py"

enum {
    PATH_MAX_DEPTH = 32,
    PATH_MAX_BYTES = 1024,
};

/*
 * The plain relative form of `name`, which may start with "./" or WORK_DIR. Fails with
 * ERROR_INVALID if it is empty, absolute, too deep or long, not UTF-8, or has a ".." in it.
 */
char *path_normalize(const char *name, GError **error);

/*
 * Opens the directory that holds a normalized `path` beneath `dir_fd`, one component at a time and
 * through no link, making directories if `create`. `*leaf` points at the last component. Returns -1
 * with errno set on failure.
 */
int path_open_parent(int dir_fd, const char *path, gboolean create, const char **leaf);
/* openat() by the same rules, for regular files only. O_CREAT also makes the directories. */
int path_open_beneath(int dir_fd, const char *path, int flags);

/* By the name's extension; "application/octet-stream" if unknown. */
const char *path_mime_type(const char *path);
