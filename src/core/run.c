#include "core/run.h"

#include "core/loop.h"

typedef struct {
    Run run;
    Observer observer;
    Result *result; /* NULL once cancelled */
} FinishedRun;

void run_cancel(Run *run)
{
    if (run)
        run->cancel(run);
}

static void finished_run_cancel(Run *run)
{
    g_clear_pointer(&((FinishedRun *)run)->result, result_free);
}

static void finished_run_deliver(void *data)
{
    g_autofree FinishedRun *self = data;

    if (self->result)
        self->observer.done(self->result, self->observer.data);
}

Run *run_new_finished(Result *result, const Observer *observer)
{
    FinishedRun *self = g_new(FinishedRun, 1);

    *self = (FinishedRun){ { finished_run_cancel }, *observer, result };
    loop_defer(finished_run_deliver, self);
    return &self->run;
}
