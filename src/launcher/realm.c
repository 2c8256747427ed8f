#include "launcher/realm.h"

#include <poll.h>
#include <sched.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "launcher/cell.h"
#include "launcher/template.h"
#include "launcher/util.h"

typedef struct {
    pid_t pid; /* 0 for a free place */
    uint32_t id;
} Child;

static Child children[REALM_MAX_CHILDREN];

/* Place 0 is never free, because that user id is the realm's own. */
static unsigned place_of(pid_t pid)
{
    for (unsigned place = 1; place < REALM_MAX_CHILDREN; place++) {
        if (children[place].pid == pid)
            return place;
    }
    return 0;
}

static void start_child(const Realm *realm, const Packet *packet)
{
    bool is_cell = packet->message.type == MESSAGE_NEW_CELL;
    unsigned place = place_of(0);

    errno = EAGAIN;
    pid_t pid = place ? fork_into(CLONE_NEWNS | (is_cell ? CLONE_NEWPID : 0)) : -1;
    if (pid == 0 && is_cell)
        cell_main(realm, place, packet->fds[0], packet->fds[1]);
    if (pid == 0)
        template_exec(realm, packet);
    if (pid < 0)
        dprintf(STDERR_FILENO, "cannot start a %s: %m\n", is_cell ? "sandbox" : "template");
    else
        children[place] = (Child){ pid, packet->message.id };
}

static void kill_child(uint32_t id)
{
    for (unsigned place = 1; place < REALM_MAX_CHILDREN; place++) {
        if (children[place].pid && children[place].id == id)
            kill(children[place].pid, SIGKILL);
    }
}

/* A cell's init can be reaped only after all its processes, so its user id is free again. */
static void reap_children(const Realm *realm, int signal_fd)
{
    struct signalfd_siginfo info;

    if (read(signal_fd, &info, sizeof info) < 0)
        return;
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
        unsigned place = place_of(pid);

        cgroup_remove_cell(&realm->cgroup, place);
        children[place].pid = 0;
    }
}

void realm_serve(const Realm *realm)
{
    struct pollfd events[] = {
        { SOCKET_FD, POLLIN },
        { must("watch for children", child_signal_fd()), POLLIN },
    };

    for (Packet packet;;) {
        poll(events, COUNT(events), -1);
        if (events[1].revents)
            reap_children(realm, events[1].fd);
        if (!events[0].revents)
            continue;
        if (packet_receive(SOCKET_FD, &packet, 0) < 0)
            _exit(0);
        if (packet.message.type == MESSAGE_KILL)
            kill_child(packet.message.id);
        else
            start_child(realm, &packet);
        packet_close_fds(&packet);
    }
}
