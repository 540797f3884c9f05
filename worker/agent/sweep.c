/* The last resort against processes that have outlived both their worker and its guard, or a whole
 * farm: they are recognised by their environment. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/process.h"
#include "state.h"

/* Returns how many there were. Workers are seeing a stop through, and while 'patient' are left to.
 */
static size_t strike(const char *session, const char *task, bool patient)
{
    struct gf_processes processes = {0};
    GF_ARRAY(pid_t) found = {0};
    bool supervised = false;

    gf_processes_read(&processes);
    for (size_t i = 0; i < processes.all.count; i++) {
        const struct gf_process *process = &processes.all.items[i];

        if (process->pid != getpid() && gf_process_has_variable(process->pid, session) &&
            (!task || gf_process_has_variable(process->pid, task))) {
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
    char *session = gf_format("%s=%s", GF_SESSION_VARIABLE, token);
    char *task = task_id ? gf_format("GPUFARM_TASK_ID=%u", task_id) : NULL;
    int64_t start_us = gf_monotonic_us(), waited_us = 0;
    size_t left;

    while ((left = strike(session, task, waited_us < grace_us)) &&
           waited_us < grace_us + GF_UNKILLABLE_US) {
        gf_sleep_us(GF_MIN(GF_MILLISECOND + waited_us / 4, 100 * GF_MILLISECOND));
        waited_us = gf_monotonic_us() - start_us;
    }
    free(session);
    free(task);
    return left == 0;
}
