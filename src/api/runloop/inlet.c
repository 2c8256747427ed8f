#include "api/runloop/inlet.h"

#include <fcntl.h>

#include "core/error.h"
#include "core/fd.h"
#include "core/loop.h"

typedef struct {
    GBytes *bytes;
    Reservation *reservation;
} Chunk;

struct Inlet {
    int read_fd, write_fd;
    Watch *writable;
    GQueue chunks; /* of Chunk */
    gsize written; /* of the first */
    gsize unread_bytes, max_unread_bytes;
    gboolean ended;
};

static void chunk_free(void *data)
{
    g_autofree Chunk *chunk = data;

    g_bytes_unref(chunk->bytes);
    reservation_free(chunk->reservation);
}

static void on_writable(guint32 events, void *data)
{
    Inlet *inlet = data;
    const Chunk *chunk = g_queue_peek_head(&inlet->chunks);

    if (!chunk && inlet->ended) {
        g_clear_pointer(&inlet->writable, watch_free);
        fd_close(&inlet->write_fd);
    } else if (!chunk) {
        watch_set_events(inlet->writable, 0);
    } else {
        gsize size;
        const char *bytes = g_bytes_get_data(chunk->bytes, &size);
        ssize_t n = write(inlet->write_fd, bytes + inlet->written, size - inlet->written);

        inlet->written += MAX(n, 0);
        if (inlet->written < size)
            return;
        inlet->written = 0;
        inlet->unread_bytes -= size;
        chunk_free(g_queue_pop_head(&inlet->chunks));
    }
}

Inlet *inlet_new(gsize max_unread_bytes, GError **error)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) {
        error_from_errno(error, errno, "cannot attach stdin");
        return NULL;
    }
    Inlet *inlet = g_new(Inlet, 1);

    *inlet = (Inlet){ ends[0], ends[1], watch_new(ends[1], 0, on_writable, inlet),
                      .max_unread_bytes = max_unread_bytes };
    return inlet;
}

void inlet_free(Inlet *inlet)
{
    if (!inlet)
        return;
    watch_free(inlet->writable);
    fd_close(&inlet->read_fd);
    fd_close(&inlet->write_fd);
    g_queue_clear_full(&inlet->chunks, chunk_free);
    g_free(inlet);
}

int inlet_fd(const Inlet *inlet)
{
    return inlet->read_fd;
}

gboolean inlet_write(Inlet *inlet, GBytes *bytes, const Request *request, GError **error)
{
    gsize size = g_bytes_get_size(bytes);

    if (inlet->ended)
        return error_set(error, ERROR_INVALID, "the command's stdin has been closed");
    if (inlet->unread_bytes + size > inlet->max_unread_bytes)
        return error_set(error, ERROR_BUSY, "the command has not read its earlier input yet");
    if (!size)
        return TRUE;
    Reservation *reservation = request_reserve(request, error);

    if (!reservation)
        return FALSE;
    inlet->unread_bytes += size;
    g_queue_push_tail(&inlet->chunks,
                      g_memdup2(&(Chunk){ g_bytes_ref(bytes), reservation }, sizeof(Chunk)));
    watch_set_events(inlet->writable, EPOLLOUT);
    return TRUE;
}

void inlet_end(Inlet *inlet)
{
    if (!inlet->ended)
        watch_set_events(inlet->writable, EPOLLOUT);
    inlet->ended = TRUE;
}
