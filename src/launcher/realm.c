#include "launcher/realm.h"

#include <poll.h>
#include <sched.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "launcher/cell.h"
#include "launcher/template.h"
#include "launcher/tree.h"
#include "launcher/util.h"

static Place places[REALM_MAX_CHILDREN];

static Place *place_of(pid_t pid)
{
    for (unsigned index = 1; index < REALM_MAX_CHILDREN; index++) {
        if (places[index].pid == pid)
            return &places[index];
    }
    return NULL;
}

/*
 * Its leader exits at once, with no signal, and is not reaped. So the group can be joined when it
 * is empty, and killed without the fear that its number has passed to another.
 */
static pid_t create_group(void)
{
    pid_t pid = syscall(SYS_clone, 0, NULL, NULL, NULL, NULL);

    if (pid == 0)
        _exit(setpgid(0, 0));
    if (pid > 0)
        waitid(P_PID, pid, &(siginfo_t){ 0 }, WEXITED | WNOWAIT | __WCLONE);
    return pid;
}

static void place_vacate(const Realm *realm, Place *place)
{
    if (place->group > 0) {
        kill(-place->group, SIGKILL);
        /* Orphans come to us. Once they are gone, the user id and the directory are free. */
        while (waitpid(-place->group, NULL, __WALL) > 0)
            continue;
    }
    if (*place->directory)
        tree_remove(realm->scratch.fd, place->directory);
    cgroup_remove_cell(&realm->cgroup, place->index);
    *place = (Place){ 0 };
}

static pid_t place_fork(const Realm *realm, Place *place, bool is_cell)
{
    if (!realm->landlock)
        return fork_into(CLONE_NEWNS | (is_cell ? CLONE_NEWPID : 0));
    snprintf(place->directory, sizeof place->directory, "%016llx", random_number());
    if (mkdirat(realm->scratch.fd, place->directory, 0711) < 0 ||
        (is_cell && (place->group = create_group()) < 0))
        return -1;
    return fork();
}

static void start_child(const Realm *realm, const Packet *packet)
{
    bool is_cell = packet->message.type == MESSAGE_NEW_CELL;
    Place *place = place_of(0);

    if (!place) {
        dprintf(STDERR_FILENO, "cannot have more than %d sandboxes\n", REALM_MAX_CHILDREN);
        return;
    }
    *place = (Place){ place - places, .id = packet->message.id };
    place->pid = place_fork(realm, place, is_cell);
    if (place->pid == 0 && is_cell)
        cell_main(realm, place, packet->fds[0], packet->fds[1]);
    if (place->pid == 0)
        template_exec(realm, place, packet);
    if (place->pid < 0) {
        dprintf(STDERR_FILENO, "cannot start a %s: %m\n", is_cell ? "sandbox" : "template");
        place_vacate(realm, place);
    }
}

static void kill_child(uint32_t id)
{
    for (const Place *place = places; place < places + REALM_MAX_CHILDREN; place++) {
        if (place->pid && place->id == id)
            kill(place->pid, SIGKILL);
    }
}

/* The init of a pid namespace can be reaped only after all its processes. */
static void reap_children(const Realm *realm, int signal_fd)
{
    struct signalfd_siginfo info;

    if (read(signal_fd, &info, sizeof info) < 0)
        return;
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
        Place *place = place_of(pid);

        if (place)
            place_vacate(realm, place);
    }
}

/* Where the kernel will not do it for us. */
static void kill_everything(void)
{
    for (const Place *place = places; place < places + REALM_MAX_CHILDREN; place++) {
        if (place->pid)
            kill(place->pid, SIGKILL);
        if (place->group)
            kill(-place->group, SIGKILL);
    }
    while (waitpid(-1, NULL, __WALL) > 0)
        continue;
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
            break;
        if (packet.message.type == MESSAGE_KILL)
            kill_child(packet.message.id);
        else
            start_child(realm, &packet);
        packet_close_fds(&packet);
    }
    if (realm->landlock)
        kill_everything();
    _exit(0);
}
