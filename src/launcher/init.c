#include "launcher/init.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "core/rusage.h"
#include "launcher/files.h"
#include "launcher/usage.h"
#include "launcher/util.h"

enum {
    /* About the fastest that a program can fill memory. The next poll is due when it might have. */
    FILL_BYTES_PER_US = 8000,
    MIN_POLL_US = 1000,
    MAX_POLL_US = 200000,
};

typedef struct {
    const Cell *cell;
    int signal_fd;
    int64_t next_poll_us; /* 0 while nothing runs */
    int64_t cgroup_kills;
    CellStatus status;
} Init;

static void reap_orphans(Init *init)
{
    struct signalfd_siginfo info;
    struct rusage usage;

    if (read(init->signal_fd, &info, sizeof info) < 0)
        return;
    while (wait4(-1, NULL, WNOHANG | __WALL, &usage) > 0)
        init->status.orphan_cpu_us += rusage_cpu_us(&usage);
}

/* Returns whether there was any process. */
static bool kill_all(void)
{
    return kill(-1, SIGKILL) == 0;
}

static void await_all(Init *init)
{
    /* A guest is its template's child, so no signal tells us that it is gone. */
    do {
        ppoll(&(struct pollfd){ init->signal_fd, POLLIN }, 1, &(struct timespec){ 0, 500000 },
              NULL);
        reap_orphans(init);
    } while (kill_all());
}

/* The kernel kills one process. The limit is on the whole cell, so the rest must follow. */
static void check_cgroup(Init *init)
{
    int64_t kills = cgroup_kills(&init->cell->cgroup);

    if (kills > init->cgroup_kills) {
        init->status.memory_kills++;
        kill_all();
    }
    init->cgroup_kills = kills;
}

static void poll_memory(Init *init)
{
    int64_t limit = init->cell->plan.memory_bytes, used = usage_memory_bytes(init->cell);
    int64_t wait_us = (limit - used) / FILL_BYTES_PER_US;

    check_cgroup(init);
    if (used > init->status.peak_bytes)
        init->status.peak_bytes = used;
    if (used > limit && kill_all())
        init->status.memory_kills++;
    if (wait_us > MAX_POLL_US || used > limit)
        wait_us = MAX_POLL_US;
    init->next_poll_us = now_us() + (wait_us < MIN_POLL_US ? MIN_POLL_US : wait_us);
}

static CellStatus answer_query(Init *init, const CellQuery *query)
{
    const Cell *cell = init->cell;
    bool settled = query->sweep && !kill_all();

    if (query->sweep && !settled && !query->hurry) {
        await_all(init);
        settled = true;
    }
    check_cgroup(init);
    CellStatus status = init->status;
    struct statfs scratch;

    status.settled = settled;
    status.disk_full = fstatfs(cell->scratch_fds[0], &scratch) == 0 &&
                       (scratch.f_bavail == 0 || scratch.f_ffree == 0);
    status.has_files = !query->sweep || !cell_is_empty(cell);
    status.delay_us = query->pid ? usage_delay_us(cell, query->pid) : 0;
    /* Files alone can pass the limit, and they outlast the processes. */
    if (query->sweep && status.has_files && usage_file_bytes(cell) > cell->plan.memory_bytes)
        status.memory_kills++;
    status.pristine = settled && !status.has_files && !status.memory_kills && cell_restore(cell);
    if (status.pristine)
        *init = (Init){ cell, init->signal_fd };
    return status;
}

static void serve_control(Init *init, int socket)
{
    Packet packet;
    Message *message = &packet.message;

    if (packet_receive(socket, &packet, 0) < 0)
        _exit(0);
    if (message->type == MESSAGE_WATCH) {
        poll_memory(init);
    } else if (message->type == MESSAGE_SIGNAL && message->signal.pid > 1) {
        kill(message->signal.group ? -message->signal.pid : message->signal.pid,
             message->signal.signo);
    } else if (message->type == MESSAGE_STATUS) {
        CellQuery query = message->query;

        message->status = answer_query(init, &query);
        message_send(socket, message, NULL, NULL, 0);
    }
}

void init_serve(const Cell *cell, int control_fd, int files_fd)
{
    Init init = { cell, must("watch for children", child_signal_fd()) };
    struct pollfd events[] = { { control_fd, POLLIN },
                               { files_fd, POLLIN },
                               { init.signal_fd, POLLIN } };

    for (;;) {
        if (init.next_poll_us && now_us() >= init.next_poll_us)
            poll_memory(&init);
        int64_t wait_ms = (init.next_poll_us - now_us() + 999) / 1000;

        poll(events, COUNT(events), !init.next_poll_us ? -1 : wait_ms > 0 ? wait_ms : 0);
        if (events[0].revents)
            serve_control(&init, control_fd);
        if (events[1].revents)
            files_serve(cell->scratch_fds[0], files_fd);
        if (events[2].revents)
            reap_orphans(&init);
    }
}
