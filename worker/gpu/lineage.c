#include "lineage.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/process.h"

/* The kernel's fixed inode number for the first pid namespace. */
#define HOST_PID_NAMESPACE 0xEFFFFFFCU

/* nvidia-cuda-mps-server, as the kernel shortens it. */
#define MPS_SERVER_NAME "nvidia-cuda-mps"

static bool pids_are_the_hosts(void)
{
    struct stat status;

    return stat("/proc/self/ns/pid", &status) == 0 && status.st_ino == HOST_PID_NAMESPACE;
}

static bool has_gpu_runtime(pid_t pid)
{
    GF_AUTO_BUFFER(maps);

    return gf_process_read(pid, "maps", &maps) &&
           (strstr(maps.data, "/libcuda") || strstr(maps.data, "/libamdhip64") ||
            strstr(maps.data, "/libhsa-runtime"));
}

static struct gf_lineage trace(pid_t pid, const char *farm_mark)
{
    struct gf_lineage lineage = {GF_ORIGIN_UNKNOWN, 1, {pid}};
    struct gf_process process;

    /* In a container the driver's number may belong to some other process here, or to none. */
    if (pid <= 0 || (!pids_are_the_hosts() && !has_gpu_runtime(pid)))
        return lineage;
    if (gf_process_describe(pid, &process) && strcmp(process.name, MPS_SERVER_NAME) == 0) {
        lineage.origin = GF_ORIGIN_MPS_SERVER;
        return lineage;
    }
    for (; pid > 1 && lineage.count < GF_MAX_ANCESTORS; pid = process.parent) {
        if (pid == getpid() || gf_process_has_variable(pid, farm_mark))
            lineage.origin = GF_ORIGIN_FARM;

        /* A process that has just ended says nothing; one that /proc hides is another user's. */
        if (!gf_process_describe(pid, &process)) {
            if (lineage.origin == GF_ORIGIN_FARM || kill(pid, 0) == 0 || errno != EPERM)
                return lineage;
            break;
        }
        lineage.pids[lineage.count++] = process.parent;
    }
    if (lineage.origin == GF_ORIGIN_UNKNOWN && lineage.count < GF_MAX_ANCESTORS)
        lineage.origin = GF_ORIGIN_FOREIGN;
    return lineage;
}

/* A process that was on the card last time is not traced again, unless that failed. */
void gf_lineages_update(gf_lineages *lineages, const struct gf_reading *reading,
                        const char *farm_mark)
{
    gf_lineages old = *lineages;

    *lineages = (gf_lineages){0};
    for (int i = 0; i < reading->process_count; i++) {
        pid_t pid = reading->processes[i].pid;
        const struct gf_lineage *known = NULL;

        for (size_t j = 0; j < old.count; j++)
            if (old.items[j].pids[0] == pid && old.items[j].origin != GF_ORIGIN_UNKNOWN)
                known = &old.items[j];
        GF_PUSH(*lineages, known ? *known : trace(pid, farm_mark));
    }
    free(old.items);
}

bool gf_lineage_includes(const struct gf_lineage *lineage, pid_t pid)
{
    for (int i = 0; lineage->origin != GF_ORIGIN_UNKNOWN && i < lineage->count; i++)
        if (lineage->pids[i] == pid)
            return true;
    return false;
}
