/* Uses the kernel's calls, so that workers need not load hwloc. */
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/node/topology.h"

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

struct gf_set gf_cpu_siblings(int cpu)
{
    char *path = gf_format("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    struct gf_buffer list = {0};
    struct gf_set siblings = {0};

    if (gf_read_file(path, 256, &list) == 0 && list.length)
        gf_set_parse(strsep(&(char *){list.data}, "\n"), &siblings);
    gf_set_add(&siblings, cpu);
    gf_buffer_free(&list);
    free(path);
    return siblings;
}

void gf_bind_to_part(int part, int parts)
{
    int core_of[GF_SET_SIZE] = {0}, cores = 0; /* counted from 1 */
    cpu_set_t mask;

    if (sched_getaffinity(0, sizeof mask, &mask) < 0)
        return;
    for (int cpu = 0; cpu < GF_SET_SIZE; cpu++) {
        if (!CPU_ISSET(cpu, &mask) || core_of[cpu])
            continue;

        struct gf_set siblings = gf_cpu_siblings(cpu);

        cores++;
        GF_EACH (sibling, &siblings)
            core_of[sibling] = cores;
    }
    if (cores < parts)
        return;
    for (int cpu = 0; cpu < GF_SET_SIZE; cpu++)
        if (core_of[cpu] <= part * cores / parts || core_of[cpu] > (part + 1) * cores / parts)
            CPU_CLR(cpu, &mask);
    sched_setaffinity(0, sizeof mask, &mask);
}
