/* descendants.h - every process below this one. As a subreaper it loses track of none. */
#ifndef GPUFARM_DESCENDANTS_H
#define GPUFARM_DESCENDANTS_H

#include <stdbool.h>
#include <sys/types.h>

/* Signals them all, except the members of 'spared_group' if that is not 0. */
void gf_descendants_signal(int signal_number, pid_t spared_group);

/* Kills and reaps them all. Returns false if some are unkillable. */
bool gf_descendants_end(void);

#endif
