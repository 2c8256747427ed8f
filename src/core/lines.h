/* Reads a descriptor line by line, on the loop, in bounded memory and only as fast as asked. */
#pragma once

#include <glib.h>

typedef struct {
    /* Without its newline. For a line past the limit, `text` is NULL and `size` its true size. */
    void (*line)(const char *text, gsize size, void *data);
    /* After the last line. `errnum` is 0 at the end of the input. */
    void (*end)(int errnum, void *data);
    void *data;
    /*
     * Optional: comes before `line`, with the same arguments, on a worker thread if the line is
     * long. It is the place to parse. The next line waits for it.
     */
    void (*prepare)(const char *text, gsize size, void *data);
} LineHandler;

typedef struct LineReader LineReader;

/* Borrows `fd`, which may be blocking. Do not free the reader from its `line` callback. */
LineReader *line_reader_new(int fd, gsize max_bytes, const LineHandler *handler);
/* While it is paused, no callback comes. */
void line_reader_set_paused(LineReader *reader, gboolean paused);
/* Runs the loop until `prepare` has returned, if it is at work. `line` does not follow. */
void line_reader_free(LineReader *reader);
