#include "gpufarm/batch/allocation.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/set.h"
#include "gpufarm/base/system.h"
#include "gpufarm/node/topology.h"

#define MEBIBYTE (INT64_C(1) << 20)

char *gf_allocation_job_label(void)
{
    const char *array = getenv("SLURM_ARRAY_JOB_ID"), *index = getenv("SLURM_ARRAY_TASK_ID");

    if (array && index)
        return gf_format("%s_%s", array, index);
    return gf_format("%lld", gf_getenv_int("SLURM_JOB_ID", 0));
}

/* SLURM_NODEID counts the hosts of a step, which are the job's only if it spans them all. */
static long long place_in_job(void)
{
    bool spans_job =
        gf_getenv_int("SLURM_STEP_NUM_NODES", -1) == gf_getenv_int("SLURM_JOB_NUM_NODES", 0);

    return spans_job || !getenv("SLURM_STEP_ID") ? gf_getenv_int("SLURM_NODEID", -1) : -1;
}

int gf_allocation_cpu_count(void)
{
    char *list = getenv("SLURM_JOB_CPUS_PER_NODE"); /* such as "72(x2),36" */
    long long place = place_in_job(), first = 0;
    long fewest = INT_MAX;

    if (!list)
        return 0;
    do {
        long cpus = strtol(list, &list, 10);
        long hosts = strncmp(list, "(x", 2) == 0 ? strtol(list + 2, &list, 10) : 1;

        if (place >= first && place - first < hosts)
            return (int)cpus;
        first += hosts;
        fewest = GF_MIN(fewest, cpus);
        list = strchrnul(list, ',');
    } while (*list++);

    /* A step's count includes the threads that the job's leaves out. */
    if (getenv("SLURM_THREADS_PER_CORE"))
        return (int)fewest;
    return (int)GF_MAX(fewest, gf_getenv_int("SLURM_CPUS_ON_NODE", 0));
}

bool gf_allocation_is_whole_host(void)
{
    struct gf_set siblings = gf_cpu_siblings(0);
    int threads = gf_set_count(&siblings), counted = gf_allocation_threads_per_core();

    return gf_allocation_cpu_count() >=
           sysconf(_SC_NPROCESSORS_ONLN) / threads * GF_MIN(threads, counted);
}

/* Only the first host's list is passed on, and with --gpus the other hosts may hold fewer. */
int gf_allocation_gpu_count(void)
{
    const char *list = getenv("SLURM_JOB_GPUS");
    struct gf_set cards;

    if (!list || !gf_set_parse(list, &cards) ||
        (getenv("SLURM_GPUS") && gf_getenv_int("SLURM_NODEID", 0) != 0))
        return 0;
    return gf_set_count(&cards);
}

/* Any ancestor of a control group may set the limit. Shortens 'group'. */
static int64_t group_limit_bytes(const char *mount, char *group, const char *file)
{
    int64_t limit = INT64_MAX;

    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        struct gf_buffer text = {0};

        *end = '\0';

        char *path = gf_format("%s%s/%s", mount, group, file);
        int64_t bytes = gf_read_file(path, 64, &text) < 0 ? 0 : strtoll(text.data, NULL, 10);

        if (bytes > 0)
            limit = GF_MIN(limit, bytes);
        free(path);
        gf_buffer_free(&text);
    }
    return limit;
}

static int64_t cgroup_limit_bytes(void)
{
    struct gf_buffer groups = {0};
    int64_t limit = INT64_MAX;

    gf_read_file("/proc/self/cgroup", 1 << 16, &groups);
    for (char *rest = groups.data, *line; (line = strsep(&rest, "\n"));) {
        char *v1 = strstr(line, ":memory:");
        int64_t bytes = INT64_MAX;

        if (v1)
            bytes = group_limit_bytes("/sys/fs/cgroup/memory", v1 + strlen(":memory:"),
                                      "memory.limit_in_bytes");
        else if (strncmp(line, "0::", 3) == 0)
            bytes = group_limit_bytes("/sys/fs/cgroup", line + 3, "memory.max");
        limit = GF_MIN(limit, bytes);
    }
    gf_buffer_free(&groups);
    return limit;
}

int64_t gf_allocation_memory_bytes(void)
{
    int64_t limit = cgroup_limit_bytes();
    int64_t per_cpu = gf_getenv_int("SLURM_MEM_PER_CPU", 0);
    int64_t slurm = gf_getenv_int("SLURM_MEM_PER_NODE", per_cpu * gf_allocation_cpu_count());

    return slurm > 0 && slurm < limit / MEBIBYTE ? slurm * MEBIBYTE : limit;
}
