#include "core/writer.h"

#include <poll.h>

#include "core/fd.h"

struct Writer {
    int fd;
    Callback progress;
    void *data;
    int errnum;
    GString *waiting;
    GString *writing; /* a worker's while it is not empty, and so is `worker_errnum` */
    int worker_errnum;
};

Writer *writer_new(int fd, Callback progress, void *data)
{
    Writer writer = { fd, progress, data, .waiting = g_string_new(NULL),
                      .writing = g_string_new(NULL) };

    return g_memdup2(&writer, sizeof writer);
}

static void write_blocking(void *data)
{
    Writer *writer = data;

    for (gsize done = 0; done < writer->writing->len && !writer->worker_errnum;) {
        ssize_t n = write(writer->fd, writer->writing->str + done, writer->writing->len - done);

        if (n >= 0)
            done += n;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){ .fd = writer->fd, .events = POLLOUT }, 1, -1);
        else if (errno != EINTR)
            writer->worker_errnum = errno;
    }
}

static void hand_over(Writer *writer);

static void on_written(void *data)
{
    Writer *writer = data;

    g_string_truncate(writer->writing, 0);
    writer->errnum = writer->worker_errnum;
    if (writer->errnum)
        g_string_truncate(writer->waiting, 0);
    hand_over(writer);
    if (writer->progress)
        writer->progress(writer->data);
}

static void hand_over(Writer *writer)
{
    GString *empty = writer->writing;

    if (empty->len || !writer->waiting->len)
        return;
    writer->writing = writer->waiting;
    writer->waiting = empty;
    loop_offload(write_blocking, on_written, writer);
}

/* A descriptor that polls writable takes PIPE_BUF bytes without blocking. */
static gsize write_at_once(int fd, const char *bytes, gsize size)
{
    struct pollfd ready = { .fd = fd, .events = POLLOUT };

    if (size > PIPE_BUF || poll(&ready, 1, 0) != 1)
        return 0;
    ssize_t n = write(fd, bytes, size);
    return MAX(n, 0);
}

void writer_write(Writer *writer, const char *bytes, gsize size)
{
    if (writer->errnum)
        return;
    gsize done = writer_backlog(writer) ? 0 : write_at_once(writer->fd, bytes, size);
    g_string_append_len(writer->waiting, bytes + done, size - done);
    hand_over(writer);
}

gsize writer_backlog(const Writer *writer)
{
    return writer->waiting->len + writer->writing->len;
}

int writer_error(const Writer *writer)
{
    return writer->errnum;
}

int writer_close(Writer *writer)
{
    writer->progress = NULL;
    while (writer_backlog(writer))
        loop_iterate();
    int errnum = writer->errnum;

    g_string_free(writer->waiting, TRUE);
    g_string_free(writer->writing, TRUE);
    g_free(writer);
    return errnum;
}
