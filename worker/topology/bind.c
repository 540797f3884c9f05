/* Uses the kernel's calls, so that workers need not load hwloc. */
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gpufarm/error.h"
#include "gpufarm/topology.h"

/* With several nodes, the default policy already takes memory from the one that a thread runs on.
 * This is only a preference, so a kernel or container that refuses it does no harm. */
static void prefer_memory(const struct gf_set *numa_nodes)
{
    if (gf_set_count(numa_nodes) != 1 ||
        syscall(SYS_set_mempolicy, MPOL_PREFERRED, numa_nodes->words, GF_SET_SIZE) < 0)
        syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0);
}

int gf_bind(const struct gf_set *cpus, const struct gf_set *numa_nodes, struct gf_error *err)
{
    cpu_set_t mask;

    CPU_ZERO(&mask);
    GF_EACH (cpu, cpus)
        CPU_SET(cpu, &mask);
    if (sched_setaffinity(0, sizeof mask, &mask) < 0)
        return gf_fail_errno(err, "cannot bind to %d CPUs from number %d on", gf_set_count(cpus),
                             gf_set_next(cpus, 0));
    prefer_memory(numa_nodes);
    return 0;
}
