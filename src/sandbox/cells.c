#include "sandbox/cells.h"

enum {
    MAX_BUILDING = 16,
};

struct Cells {
    Launcher *launcher;
    guint max_idle;
    GQueue idle;
    GQueue building;
    guint sweeping;
    void (*changed)(const char *failure, void *data);
    void *data;
};

typedef struct {
    Cells *cells;
    Cell *cell;
} Sweep;

Cells *cells_new(Launcher *launcher, guint max_idle,
                 void (*changed)(const char *failure, void *data), void *data)
{
    return g_memdup2(&(Cells){ launcher, max_idle, .changed = changed, .data = data },
                     sizeof(Cells));
}

void cells_free(Cells *cells)
{
    g_queue_clear_full(&cells->idle, (GDestroyNotify)cell_unref);
    g_queue_clear_full(&cells->building, (GDestroyNotify)cell_unref);
    g_free(cells);
}

gboolean cells_are_busy(const Cells *cells)
{
    return cells->sweeping > 0;
}

Cell *cells_take(Cells *cells)
{
    Cell *cell;

    while ((cell = g_queue_pop_tail(&cells->idle)) && cell->state != CELL_READY)
        cell_unref(cell);
    return cell;
}

static void on_built(Cell *cell, void *data)
{
    Cells *cells = data;
    g_autofree char *failure = NULL;

    g_queue_remove(&cells->building, cell);
    if (cell->state == CELL_READY) {
        g_queue_push_tail(&cells->idle, cell);
    } else {
        failure = launcher_explain(cells->launcher, "the sandbox died as it was built");
        cell_unref(cell);
    }
    cells->changed(failure, cells->data);
}

gboolean cells_provide(Cells *cells, guint count, GError **error)
{
    while (cells->idle.length + cells->building.length + cells->sweeping < count &&
           cells->building.length < MAX_BUILDING) {
        Cell *cell = cell_new(cells->launcher, on_built, cells, error);

        if (!cell)
            return FALSE;
        g_queue_push_tail(&cells->building, cell);
    }
    return TRUE;
}

static void on_swept_again(const CellStatus *status, void *data)
{
    g_autofree Sweep *sweep = data;

    sweep->cells->sweeping--;
    cells_recycle(sweep->cells, sweep->cell, status);
}

void cells_recycle(Cells *cells, Cell *cell, const CellStatus *swept)
{
    gboolean wanted = swept && !swept->has_files && cells->idle.length < cells->max_idle;

    if (wanted && !swept->settled) {
        cells->sweeping++;
        cell_query(cell, (CellQuery){ .sweep = true }, on_swept_again,
                   g_memdup2(&(Sweep){ cells, cell }, sizeof(Sweep)));
        return;
    }
    if (wanted && swept->pristine) {
        g_hash_table_remove_all(cell->seen);
        g_queue_push_tail(&cells->idle, cell_ref(cell));
    } else {
        cell_close(cell);
    }
    cells->changed(NULL, cells->data);
}
