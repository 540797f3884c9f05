/* allocation.h - how much of this host the surrounding job holds. */
#ifndef GPUFARM_ALLOCATION_H
#define GPUFARM_ALLOCATION_H

#include <stdbool.h>
#include <stdint.h>

/* The Slurm job as its commands name it: ID, or ARRAY_INDEX. The caller frees it. */
char *gf_allocation_job_label(void);

/* The CPUs that the Slurm job holds here, or 0 outside one. Where the hosts differ and this one's
 * place among them is unknown, the fewest that it can be. */
int gf_allocation_cpu_count(void);

/* How many threads of each core that count includes: fewer than all after --hint=nomultithread,
 * though the job holds whole cores. INT_MAX stands for all. May ask Slurm. */
int gf_allocation_threads_per_core(void);

/* Whether it holds every core of this host. May ask Slurm. */
bool gf_allocation_is_whole_host(void);

/* The GPUs that it holds here, or 0 if that is not known. */
int gf_allocation_gpu_count(void);

/* Whether this step lacks some of the job's GPUs against the user's will. A step inherits what its
 * job asked for, but not what the job holds by being exclusive. May ask Slurm. */
bool gf_allocation_has_idle_gpus(void);

/* The option of srun that asks for all of the job's GPUs on this step's hosts, or NULL if a step
 * inherits them all or cannot ask. Asks Slurm. The caller frees it. */
char *gf_allocation_gpu_option(void);

/* The tightest limit that Slurm or a control group sets, or INT64_MAX. */
int64_t gf_allocation_memory_bytes(void);

#endif
