/* cpus.h - cores, their hardware threads, and binding to them. It uses the kernel's own calls, so
 * that workers need not load hwloc. */
#ifndef GPUFARM_CPUS_H
#define GPUFARM_CPUS_H

#include <stdint.h>
#include <sys/types.h>

#include "gpufarm/base/set.h"

struct gf_error;

#define GF_MAX_THREADS_PER_CORE 8

struct gf_core {
    uint16_t cpus[GF_MAX_THREADS_PER_CORE]; /* its hardware threads, or those that may be used */
    uint16_t cpu_count;
    uint16_t numa; /* the operating system's number */
    uint16_t package;
};

struct gf_set gf_core_cpus(const struct gf_core *core);

/* The hardware threads of the core that has this CPU; just that one if the kernel does not say. */
struct gf_set gf_cpu_siblings(int cpu);

/* The CPUs that a thread is bound to; 0 stands for the calling one. Empty if it has ended. */
struct gf_set gf_cpus_of_thread(pid_t thread);

/* Returns as sched_setaffinity(2) does. */
int gf_bind_thread(pid_t thread, const struct gf_set *cpus);

/* Binds the calling thread, and so its later children, to 'cpus', preferring memory from
 * 'numa_nodes' without forbidding the rest. Returns 0, or -1 with 'err' filled. */
int gf_bind(const struct gf_set *cpus, const struct gf_set *numa_nodes, struct gf_error *err);

/* Narrows the calling thread's binding to one of 'parts' equal runs of its cores. With fewer cores
 * than parts it does nothing. */
void gf_bind_to_part(int part, int parts);

#endif
