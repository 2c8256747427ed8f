#include "sandbox/cell.h"

#include <sys/socket.h>

#include "core/fd.h"

enum {
    /* An init that takes this long has hung. */
    PATIENCE_MS = 15000,
};

typedef struct {
    Cell *cell;
    StatusFunc callback;
    void *data;
} Query;

static void query_answer(Query *query, const CellStatus *status)
{
    query->callback(status, query->data);
    cell_unref(query->cell);
    g_free(query);
}

static void query_fail(void *query)
{
    query_answer(query, NULL);
}

void cell_close(Cell *cell)
{
    if (cell->state == CELL_LOST)
        return;
    cell->state = CELL_LOST;
    g_clear_pointer(&cell->watch, watch_free);
    g_clear_pointer(&cell->watchdog, timer_free);
    for (gsize i = 0; i < cell->way_count; i++)
        fd_close(&cell->ways[i]);
    fd_close(&cell->control_fd);
    /* A worker may be using this one. */
    shutdown(cell->files_fd, SHUT_RDWR);
    for (Query *query; (query = g_queue_pop_head(&cell->queries));)
        loop_defer(query_fail, query);
}

static void cell_lose(void *data)
{
    Cell *cell = data;
    gboolean starting = cell->state == CELL_STARTING;

    launcher_kill(cell->launcher, cell->id);
    cell_close(cell);
    if (starting)
        cell->started(cell, cell->data);
}

/* An init does not hear of quick calls, so what it took for one rest may have been several. */
static void on_paused(Cell *cell)
{
    cell->is_paused = TRUE;
    if (cell->was_used)
        cell_watch_memory(cell, 0);
}

static void on_packet(guint32 events, void *data)
{
    Cell *cell = data;
    Packet packet;

    if (packet_receive(cell->control_fd, &packet, MSG_DONTWAIT) < 0) {
        if (errno != EAGAIN)
            cell_lose(cell);
        return;
    }
    if (packet.message.type == MESSAGE_PAUSED) {
        on_paused(cell);
        return;
    }
    Query *query = g_queue_pop_head(&cell->queries);

    if (!cell->queries.length)
        timer_stop(cell->watchdog);
    if (query) {
        query_answer(query, &packet.message.status);
        return;
    }
    cell->state = CELL_READY;
    cell->terms = packet.message.cell;
    cell->directory = g_strdup(packet.text);
    if (cell_has(&cell->terms, GUEST_LANDLOCK))
        launcher_note_fallback(cell->launcher);
    cell->way_count = MIN(packet.fd_count, G_N_ELEMENTS(cell->ways));
    memcpy(cell->ways, packet.fds, sizeof cell->ways);
    cell->started(cell, cell->data);
}

Cell *cell_new(Launcher *launcher, void (*started)(Cell *cell, void *data), void *data,
               GError **error)
{
    auto_fd int control = -1;
    auto_fd int files = -1;
    auto_fd int their_control = -1;
    auto_fd int their_files = -1;
    Message request = { MESSAGE_NEW_CELL };

    if (!packet_sockets(&control, &their_control, error) ||
        !packet_sockets(&files, &their_files, error) ||
        !launcher_request(launcher, &request, NULL, (int[]){ their_control, their_files }, error))
        return NULL;
    setsockopt(files, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ PATIENCE_MS / 1000 },
               sizeof(struct timeval));

    Cell *cell = g_rc_box_new0(Cell);
    g_mutex_init(&cell->lock);
    cell->files_fd = fd_steal(&files);
    cell->seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    cell->launcher = launcher;
    cell->id = request.id;
    cell->control_fd = fd_steal(&control);
    cell->watch = watch_new(cell->control_fd, EPOLLIN, on_packet, cell);
    cell->watchdog = timer_new(cell_lose, cell);
    cell->started = started;
    cell->data = data;
    timer_start(cell->watchdog, PATIENCE_MS);
    return cell;
}

Cell *cell_ref(Cell *cell)
{
    return g_rc_box_acquire(cell);
}

static void cell_clear(void *data)
{
    Cell *cell = data;

    cell_close(cell);
    fd_close(&cell->files_fd);
    g_hash_table_unref(cell->seen);
    g_mutex_clear(&cell->lock);
    g_free(cell->directory);
}

void cell_unref(Cell *cell)
{
    if (cell)
        g_rc_box_release_full(cell, cell_clear);
}

static void cell_send(Cell *cell, const Message *message)
{
    if (cell->state == CELL_READY &&
        send(cell->control_fd, message, sizeof *message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        cell_lose(cell);
}

KillingLimit cell_take_kills(Cell *cell, const CellStatus *status)
{
    KillingLimit limit = 0;

    while (limit < N_LIMITS && status->kills[limit] <= cell->kills[limit])
        limit++;
    for (KillingLimit each = 0; each < N_LIMITS; each++)
        cell->kills[each] = status->pristine ? 0 : status->kills[each];
    return limit;
}

void cell_watch_memory(Cell *cell, int more_tasks)
{
    cell->is_paused = cell->was_used = FALSE;
    cell_send(cell, &(Message){ MESSAGE_WATCH, .more_tasks = more_tasks });
}

void cell_use(Cell *cell)
{
    if (cell->is_paused)
        cell_watch_memory(cell, 0);
    cell->was_used = TRUE;
}

void cell_signal(Cell *cell, pid_t guest, int signo, gboolean group)
{
    cell_send(cell, &(Message){ MESSAGE_SIGNAL, .signal = { guest, signo, group } });
}

void cell_query(Cell *cell, CellQuery query, StatusFunc callback, void *data)
{
    Query *pending = g_memdup2(&(Query){ cell_ref(cell), callback, data }, sizeof(Query));

    if (cell->state != CELL_READY) {
        loop_defer(query_fail, pending);
        return;
    }
    g_queue_push_tail(&cell->queries, pending);
    timer_start(cell->watchdog, PATIENCE_MS);
    cell_send(cell, &(Message){ MESSAGE_STATUS, .query = query });
}
