#include "gpufarm/batch/allocation.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/cpus.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/set.h"
#include "gpufarm/base/system.h"
#include "slurm.h"

#define MEBIBYTE (INT64_C(1) << 20)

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

static bool holds_whole_host(void)
{
    struct gf_set siblings = gf_cpu_siblings(0);
    int threads = gf_set_count(&siblings), counted = gf_slurm_threads_per_core();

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

/* Torque lists the cards of all the job's hosts, as lines of HOST-gpuN. */
static bool read_gpu_file(struct gf_set *numbers)
{
    const char *path = getenv("PBS_GPUFILE");
    GF_AUTO_BUFFER(text);
    char host[HOST_NAME_MAX + 1] = "";

    if (!path || gf_read_file(path, 1 << 24, &text) < 0)
        return false;
    gethostname(host, sizeof host - 1);
    *strchrnul(host, '.') = '\0';
    for (char *rest = text.data, *line; (line = strsep(&rest, " \r\n"));) {
        if (fnmatch("*-gpu[0-9]?([0-9])?([0-9])", line, FNM_EXTMATCH) != 0)
            continue;

        char *dash = strrchr(line, '-');

        *dash = '\0';
        *strchrnul(line, '.') = '\0';
        if (strcasecmp(line, host) == 0)
            gf_set_add(numbers, (int)strtol(dash + strlen("-gpu"), NULL, 10));
    }
    return true;
}

/* A job that asked for no card may take them all only if it has the host to itself. */
const char *gf_allocation_gpus(struct gf_set *numbers)
{
    const char *list = getenv(getenv("SLURM_STEP_GPUS") ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS");

    *numbers = (struct gf_set){0};
    if (read_gpu_file(numbers))
        return "PBS_GPUFILE lists none of this host's GPUs; request some, as in -l nodes=1:gpus=2";
    if (!list || !gf_set_parse(list, numbers)) {
        *numbers = (struct gf_set){0};
        if (!gf_allocation_cpu_count() || holds_whole_host())
            return NULL;
    }
    return "the job was given none of this host's GPUs; submit it with --gres=gpu:N or "
           "--exclusive, or name the cards in CUDA_VISIBLE_DEVICES if Slurm does not manage them";
}

bool gf_allocation_has_no_gpus(void)
{
    return getenv("SLURMD_NODENAME") && !gf_getenv_int("SLURM_GPUS_ON_NODE", 0);
}

/* Any ancestor of a control group may set the limit. Shortens 'group'. */
static int64_t apply_group_limit(int64_t limit, const char *mount, char *group, const char *file)
{
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        *end = '\0';

        GF_AUTO_FREE char *text = gf_read_text("%s%s/%s", mount, group, file);
        int64_t bytes = strtoll(text, NULL, 10);

        if (bytes > 0)
            limit = GF_MIN(limit, bytes);
    }
    return limit;
}

static int64_t cgroup_limit_bytes(void)
{
    GF_AUTO_FREE char *groups = gf_read_text("/proc/self/cgroup");
    int64_t limit = INT64_MAX;

    for (char *rest = groups, *line; (line = strsep(&rest, "\n"));) {
        char *v1 = strstr(line, ":memory:");

        if (v1)
            limit = apply_group_limit(limit, "/sys/fs/cgroup/memory", v1 + strlen(":memory:"),
                                      "memory.limit_in_bytes");
        else if (strncmp(line, "0::", 3) == 0)
            limit = apply_group_limit(limit, "/sys/fs/cgroup", line + 3, "memory.max");
    }
    return limit;
}

int64_t gf_allocation_memory_bytes(void)
{
    int64_t limit = cgroup_limit_bytes();
    int64_t per_cpu = gf_getenv_int("SLURM_MEM_PER_CPU", 0);
    int64_t slurm = gf_getenv_int("SLURM_MEM_PER_NODE", per_cpu * gf_allocation_cpu_count());

    return slurm > 0 && slurm < limit / MEBIBYTE ? slurm * MEBIBYTE : limit;
}
