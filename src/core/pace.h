/*
 * A thread that moves a large file keeps its core until the scheduler's next tick, 4 ms on many
 * kernels, and a run needs a core several times. So such work offers its core after each stride.
 * A low priority would do the same, but would starve the work on a busy host.
 */
#pragma once

#include <sched.h>
#include <stdint.h>

enum {
    PACE_STRIDE_BYTES = 256 * 1024,
};

/* Call it after each piece of `size` bytes, with the `total` that includes it. */
static inline void pace(uint64_t total, uint64_t size)
{
    if (total % PACE_STRIDE_BYTES < size)
        sched_yield();
}
