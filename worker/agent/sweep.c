/* The last resort against processes that have outlived both their worker and its guard, or a whole
 * farm: they are recognised by their environment. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/process.h"
#include "gpufarm/batch/batch.h"
#include "state.h"

static bool is_marked(pid_t pid, const struct gf_env *marks)
{
    for (size_t i = 0; i < marks->entries.count; i++)
        if (!gf_process_has_variable(pid, marks->entries.items[i]))
            return false;
    return true;
}

/* Returns how many there were. While 'patient', workers are left to see their stop through. */
static size_t strike(const struct gf_env *marks, bool patient)
{
    struct gf_processes processes = {0};
    GF_ARRAY(pid_t) found = {0};
    bool supervised = false;

    gf_processes_read(&processes);
    for (size_t i = 0; i < processes.all.count; i++) {
        const struct gf_process *process = &processes.all.items[i];

        if (process->pid != getpid() && is_marked(process->pid, marks)) {
            supervised |= strcmp(process->name, GF_WORKER_NAME) == 0;
            GF_PUSH(found, process->pid);
        }
    }
    for (size_t i = 0; i < found.count && !(patient && supervised); i++)
        kill(found.items[i], SIGKILL);
    free(found.items);
    free(processes.all.items);
    return found.count;
}

/* Ends the processes of a session, or of one task of it. Returns false if some are unkillable. */
bool gf_sweep(const char *token, uint32_t task_id, int64_t grace_us)
{
    const char *job = strchr(token, '@');
    int64_t start_us = gf_monotonic_us(), waited_us = 0;
    struct gf_env marks;
    char id[16];
    size_t left;

    snprintf(id, sizeof id, "%u", task_id);
    gf_env_init(&marks, NULL);
    gf_env_set(&marks, GF_SESSION_VARIABLE, token);
    gf_env_set(&marks, "GPUFARM_TASK_ID", task_id ? id : NULL);
    /* Jobs that tasks submit inherit the other two. */
    gf_batch_set_job_id(&marks, job ? job + 1 : NULL);

    while ((left = strike(&marks, waited_us < grace_us)) &&
           waited_us < grace_us + GF_UNKILLABLE_US) {
        gf_sleep_us(GF_MIN(GF_MILLISECOND + waited_us / 4, 100 * GF_MILLISECOND));
        waited_us = gf_monotonic_us() - start_us;
    }
    gf_env_free(&marks);
    return left == 0;
}
