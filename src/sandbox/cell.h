/* The supervisor's handle on a cell: see launcher/cell.h. Counted by reference. */
#pragma once

#include "core/loop.h"
#include "sandbox/launcher.h"

typedef enum {
    CELL_STARTING,
    CELL_READY,
    CELL_LOST,
} CellState;

typedef struct Cell Cell;
/* `status` is NULL if the cell is lost. */
typedef void (*StatusFunc)(const CellStatus *status, void *data);

struct Cell {
    CellState state;
    CellTerms terms;
    int ways[MESSAGE_MAX_FDS - GUEST_FIRST_WAY]; /* into it, for a guest */
    gsize way_count;
    char *directory;         /* with Landlock, on the host */
    guint32 kills[N_LIMITS]; /* that have been blamed on a run already */

    /* For files.c, whose worker threads hold `lock`. */
    GMutex lock;
    int files_fd;
    GHashTable *seen; /* path to Stamp */

    Launcher *launcher;
    guint32 id;
    int control_fd;
    Watch *watch;
    Timer *watchdog;
    GQueue queries;
    gboolean is_paused;
    gboolean was_used; /* and its init has not heard of that */
    void (*started)(Cell *cell, void *data);
    void *data;
};

/* `started` is called once, when it is ready or lost. */
Cell *cell_new(Launcher *launcher, void (*started)(Cell *cell, void *data), void *data,
               GError **error);
Cell *cell_ref(Cell *cell);
/* The last reference closes it. */
void cell_unref(Cell *cell);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Cell, cell_unref)
/* Kills all that is in it. */
void cell_close(Cell *cell);

/* The limit that the cell has been killed for since the last call, or N_LIMITS. */
KillingLimit cell_take_kills(Cell *cell, const CellStatus *status);
/* From now until a sweep leaves it pristine, its init polls its memory. */
void cell_watch_memory(Cell *cell, int more_tasks);
/* As a guest enters it or is given a task. Costs nothing unless its init has paused it. */
void cell_use(Cell *cell);
void cell_signal(Cell *cell, pid_t guest, int signo, gboolean group);
/* Always calls back, from the loop, and keeps the cell until then. */
void cell_query(Cell *cell, CellQuery query, StatusFunc callback, void *data);
