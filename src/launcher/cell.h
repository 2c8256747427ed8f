/*
 * A cell is what one run or one session lives in: namespaces, or else Landlock rules and a process
 * group; scratch space; a cgroup. Its init makes them, and then does there what the supervisor
 * asks.
 */
#pragma once

#include "launcher/realm.h"
#include "launcher/root.h"

typedef struct Cell Cell;

/* What differs between the two kinds of isolation. */
typedef struct {
    /* Fills in the cell, and the terms, text and ways of the message that announces it. */
    void (*build)(Cell *cell, const Realm *realm, const Place *place, Packet *ready);
    /* For a name in `proc_fd`. */
    bool (*owns_process)(const Cell *cell, const char *pid);
    /* Returns whether there was any process. */
    bool (*signal_all)(const Cell *cell, int signo);
    void (*signal_guest)(const Cell *cell, pid_t guest, int signo, bool group);
    int64_t (*file_bytes)(const Cell *cell);
    bool (*disk_is_full)(const Cell *cell);
    bool (*is_empty)(const Cell *cell);
    /* With no process left in an empty cell: whether anything else of the run remains. */
    bool (*has_traces)(const Cell *cell);
} CellKind;

extern const CellKind namespace_cells, landlock_cells;

struct Cell {
    const CellKind *kind;
    Plan plan;
    Headroom headroom;
    Cgroup cgroup;
    int scratch_fds[N_SCRATCH_DIRS]; /* the first is the work directory */
    int proc_fd;
    /* Which limits the init must poll for, because the kernel does not hold them. */
    bool polls_disk, polls_processes;
};

/* In a new process: with namespaces, one that has pid and mount namespaces of its own. */
__attribute__((noreturn)) void cell_main(const Realm *realm, const Place *place, int control_fd,
                                         int files_fd);
/* What the init creates belongs to the guest, and the init may still read what the guest locks. */
void cell_act_on_files_as(uid_t user);
/* With no process left in an empty cell: whether it is now as good as a new one. */
bool cell_restore(const Cell *cell);
