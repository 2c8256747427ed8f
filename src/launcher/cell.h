/*
 * A cell is the namespaces, scratch space and cgroup that one run or one session lives in. Its init
 * makes them, and then does inside the cell what the supervisor asks.
 */
#pragma once

#include <sys/statfs.h>

#include "launcher/realm.h"
#include "launcher/root.h"

/* What a run can leave behind in a cell, once its processes are gone. */
typedef struct {
    uint64_t free_inodes;
    int64_t sockets;
    char traffic[1024];
} Traces;

typedef struct {
    Plan plan;
    Cgroup cgroup;
    int scratch_fds[N_SCRATCH_DIRS]; /* the first is the work directory */
    int proc_fd;                     /* the cell's own, or else the host's */
    bool has_own_proc;
    int sockets_fd, traffic_fd;
    Traces fresh;
} Cell;

/* In a new process that has pid and mount namespaces of its own. */
__attribute__((noreturn)) void cell_main(const Realm *realm, unsigned place, int control_fd,
                                         int files_fd);

/* Removes the program's file. Returns whether nothing else was written. */
bool cell_is_empty(const Cell *cell);
/* With no process left in an empty cell: whether it is now as good as a new one. */
bool cell_restore(const Cell *cell);
