#include "launcher/rest.h"

#include <signal.h>

#include "launcher/usage.h"
#include "launcher/util.h"

enum {
    /* Far more than it takes to come to a stop. */
    PAUSED_COUNTED_US = 1000000,
    /* A process stops only once it has a core, and on a crowded host that takes a while. */
    PAUSED_SAMPLED_US = 15000000,
    LONGEST_FORK_US = 3000000,
};

/*
 * The kernel's counts miss a child that comes and goes between two polls, and nothing inherits them
 * if its parent ignores SIGCHLD. So each poll is a sample too. That counts for half, because
 * waiting for a core looks the same as running. Returns whether the cell was at work.
 */
static bool charge(Rest *rest, const Cell *cell)
{
    Activity activity = usage_activity(cell);
    int64_t polled_us = now_us();
    bool has_run = activity.cpu_us > rest->cpu_us;

    if (rest->polled_us && has_run)
        rest->counted_us += activity.cpu_us - rest->cpu_us;
    if (rest->polled_us && activity.is_running)
        rest->sampled_us += (polled_us - rest->polled_us) / 2;
    rest->polled_us = polled_us;
    rest->cpu_us = activity.cpu_us;
    return has_run || activity.is_running;
}

bool rest_poll(Rest *rest, const Cell *cell)
{
    if (!charge(rest, cell))
        return false;
    if (rest->is_paused) {
        bool defies = rest->counted_us > PAUSED_COUNTED_US || rest->sampled_us > PAUSED_SAMPLED_US;

        /* A timer can send SIGCONT, sooner than any poll could stop its process again. */
        cell->kind->signal_all(cell, defies ? SIGKILL : SIGSTOP);
        return false;
    }
    if (rest->counted_us <= cell->plan.resting_cpu_us &&
        rest->sampled_us <= cell->plan.resting_cpu_us)
        return false;
    cell->kind->signal_all(cell, SIGSTOP);
    *rest = (Rest){ rest->polled_us, rest->cpu_us, .is_paused = true };
    return true;
}

void rest_end(Rest *rest)
{
    *rest = (Rest){ .resumed_us = rest->is_paused ? now_us() : rest->resumed_us };
}

/* A fork that spans both SIGSTOP and SIGCONT passes only the first to its child, so we repeat. */
void rest_resume(Rest *rest, const Cell *cell)
{
    if (!rest->resumed_us)
        return;
    cell->kind->signal_all(cell, SIGCONT);
    if (now_us() - rest->resumed_us > LONGEST_FORK_US)
        rest->resumed_us = 0;
}
