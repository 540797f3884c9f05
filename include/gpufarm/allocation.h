/* allocation.h - how much of this host the surrounding job holds. */
#ifndef GPUFARM_ALLOCATION_H
#define GPUFARM_ALLOCATION_H

#include <stdint.h>

/* The CPUs that the Slurm job holds here, or 0 outside one. Where the hosts differ and this one's
 * place among them is unknown, the fewest that it can be. */
int gf_allocation_cpu_count(void);

/* The GPUs that it holds here, or 0 if that is not known. */
int gf_allocation_gpu_count(void);

/* The tightest limit that Slurm or a control group sets, or INT64_MAX. */
int64_t gf_allocation_memory_bytes(void);

#endif
