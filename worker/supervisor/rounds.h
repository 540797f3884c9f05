/* rounds.h - looks over all of a running task's processes now and then: adds up their memory, and
 * keeps their threads on the task's cores. */
#ifndef GPUFARM_ROUNDS_H
#define GPUFARM_ROUNDS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/set.h"

/* Tasks that are shorter than this are never looked over. */
#define GF_FIRST_ROUND_US (50 * GF_MILLISECOND)

/* The processes' memory together, with shared pages counted once. */
struct gf_memory {
    int64_t peak_bytes; /* 0 while one process holds nearly all, which the kernel's peak covers */

    /* The latest exact count. */
    int64_t counted_us;
    int64_t counted_bytes;
    int64_t anonymous_bytes;
    uint64_t processes; /* a hash of their ids */
    int64_t cost_us;    /* of all such counts */
};

/* Zero is the state at a task's start. Only these functions change it. */
struct gf_rounds {
    struct gf_memory memory;
    bool left_cores;
    uint64_t stray; /* a hash of a thread that was seen on other CPUs, and of those */
    int evidence;   /* that it is there to stay */
    int64_t cost_us;
};

/* Looks once, and returns how long to wait before the next time. */
int64_t gf_rounds_make(struct gf_rounds *rounds, const struct gf_set *cpus, int64_t age_us);

/* Checks where a process that is not yet reaped ran last, in case no round has seen it. */
void gf_rounds_check_ended(struct gf_rounds *rounds, const struct gf_set *cpus, pid_t pid);

#endif
