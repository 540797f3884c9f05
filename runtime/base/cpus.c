#include "gpufarm/base/cpus.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"

struct gf_set gf_core_cpus(const struct gf_core *core)
{
    struct gf_set cpus = {0};

    for (int i = 0; i < core->cpu_count; i++)
        gf_set_add(&cpus, core->cpus[i]);
    return cpus;
}

/* A set has the layout of the kernel's mask, which refuses to fill one smaller than its own. */
struct gf_set gf_cpus_of_thread(pid_t thread)
{
    struct gf_set mask[8] = {0};

    sched_getaffinity(thread, sizeof mask, (cpu_set_t *)mask);
    return *mask;
}

int gf_bind_thread(pid_t thread, const struct gf_set *cpus)
{
    return sched_setaffinity(thread, sizeof *cpus, (const cpu_set_t *)cpus);
}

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
    if (gf_bind_thread(0, cpus) < 0)
        return gf_fail_errno(err, "cannot bind to %d CPUs from number %d on", gf_set_count(cpus),
                             gf_set_next(cpus, 0));
    prefer_memory(numa_nodes);
    return 0;
}

struct gf_set gf_cpu_siblings(int cpu)
{
    GF_AUTO_FREE char *list =
        gf_read_text("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    struct gf_set siblings = {0};

    gf_set_parse(list, &siblings);
    gf_set_add(&siblings, cpu);
    return siblings;
}

void gf_bind_to_part(int part, int parts)
{
    int core_of[GF_SET_SIZE] = {0}, cores = 0; /* counted from 1 */
    struct gf_set all = gf_cpus_of_thread(0), own = {0};

    GF_EACH (cpu, &all) {
        if (core_of[cpu])
            continue;

        struct gf_set siblings = gf_cpu_siblings(cpu);

        cores++;
        GF_EACH (sibling, &siblings)
            core_of[sibling] = cores;
    }
    GF_EACH (cpu, &all)
        if (core_of[cpu] > part * cores / parts && core_of[cpu] <= (part + 1) * cores / parts)
            gf_set_add(&own, cpu);
    if (cores >= parts)
        gf_bind_thread(0, &own);
}
