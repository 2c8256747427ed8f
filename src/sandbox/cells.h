/* The empty cells, and those being built. */
#pragma once

#include "sandbox/cell.h"

typedef struct Cells Cells;

/* `changed` is called when a cell has become available, or with the reason why one has not. */
Cells *cells_new(Launcher *launcher, guint max_idle,
                 void (*changed)(const char *failure, void *data), void *data);
/* No sweep may be under way: see cells_are_busy(). */
void cells_free(Cells *cells);
gboolean cells_are_busy(const Cells *cells);

/* A reference to an empty cell, or NULL. */
Cell *cells_take(Cells *cells);
/* Starts building until `count` are idle or on their way. */
gboolean cells_provide(Cells *cells, guint count, GError **error);
/* After a run's sweep: keeps the cell for another if nothing at all is left in it. */
void cells_recycle(Cells *cells, Cell *cell, const CellStatus *swept);
