/* allocation.h - how much of this host the surrounding job holds. It reads the batch system's
 * variables and files, and may wait some seconds for an answer from the batch system. */
#ifndef GPUFARM_ALLOCATION_H
#define GPUFARM_ALLOCATION_H

#include <stdbool.h>
#include <stdint.h>

struct gf_set;

/* The CPUs that the job holds here, or 0 if that is not known. Where the hosts differ and this
 * one's place among them is unknown, the fewest that it can be. */
int gf_allocation_cpu_count(void);

/* The GPUs that it holds here, or 0 if that is not known. */
int gf_allocation_gpu_count(void);

/* Fills in the host's numbers for the GPUs that this process may take, and returns what to tell the
 * user if there are none. Returns NULL if it may take them all. */
const char *gf_allocation_gpus(struct gf_set *numbers);

/* Whether the batch system started this process, and gave it no GPU. */
bool gf_allocation_has_no_gpus(void);

/* The tightest limit that the batch system or a control group sets, or INT64_MAX. */
int64_t gf_allocation_memory_bytes(void);

#endif
