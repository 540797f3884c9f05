/* descendants.h - every process below this one. As a subreaper it loses track of none. */
#ifndef GPUFARM_DESCENDANTS_H
#define GPUFARM_DESCENDANTS_H

#include <stdbool.h>
#include <sys/types.h>

#include "gpufarm/base/process.h"

struct gf_descendants {
    GF_ARRAY(struct gf_process) processes; /* parents before their children */
    gf_pids threads;
};

/* Walks down from this process, so it is cheap however busy the host is. */
struct gf_descendants gf_descendants_list(void);
void gf_descendants_free(struct gf_descendants *all);

/* Declares a local list, which is freed when its scope ends. */
#define GF_AUTO_DESCENDANTS(name)                                                                  \
    __attribute__((cleanup(gf_descendants_free))) struct gf_descendants name = gf_descendants_list()

/* NULL for a child of this process. */
const struct gf_process *gf_descendants_parent(const struct gf_descendants *all,
                                               const struct gf_process *process);

/* Signals them all, except the members of 'spared_group' if that is not 0. */
void gf_descendants_signal(int signal_number, pid_t spared_group);

/* Kills and reaps them all. Returns false if some are unkillable. */
bool gf_descendants_end(void);

/* The signal that ended a process, also when only its shell's exit code says so; or 0. */
int gf_fatal_signal(int status);

#endif
