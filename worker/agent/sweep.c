#include "sweep.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "gpufarm/base/env.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/process.h"
#include "gpufarm/batch/batch.h"
#include "gpufarm/worker/worker.h"

/* The low bits of a mark tell the worker, and the others the session. */
#define WORKER_BITS 30

struct target {
    uint64_t mark;
    int ignored_bits;
    const struct gf_env *variables; /* or else it has all of these, unless that is NULL */
};

uint64_t gf_sweep_mark(const char *token, uint64_t lease)
{
    uint64_t session = (uint32_t)gf_hash_text(token, 0) | UINT64_C(1) << 32;

    return session << WORKER_BITS | gf_hash(&lease, sizeof lease, 0) >> (64 - WORKER_BITS);
}

static bool matches(pid_t pid, const struct target *target)
{
    struct rlimit limit;

    if (prlimit(pid, GF_MARK_LIMIT, NULL, &limit) == 0 &&
        (limit.rlim_cur ^ target->mark) >> target->ignored_bits == 0)
        return true;
    for (size_t i = 0; target->variables && i < target->variables->entries.count; i++)
        if (!gf_process_has_variable(pid, target->variables->entries.items[i]))
            return false;
    return target->variables;
}

/* Returns how many were alive. While 'patient', it kills none if a worker is among them. */
static size_t kill_matching(const struct target *target, bool patient)
{
    struct gf_processes processes = {0};
    size_t found = 0, alive = 0;
    bool supervised = false;

    gf_processes_read(&processes);
    for (size_t i = 0; i < processes.all.count; i++) {
        const struct gf_process process = processes.all.items[i];

        if (process.pid != getpid() && matches(process.pid, target)) {
            supervised |= process.state != 'Z' && strcmp(process.name, GF_WORKER_NAME) == 0;
            alive += process.state != 'Z';
            processes.all.items[found++] = process;
        }
    }
    for (size_t i = 0; i < found && !(patient && supervised); i++)
        kill(processes.all.items[i].pid, SIGKILL);
    free(processes.all.items);
    return alive;
}

static bool sweep(const struct target *target, int64_t grace_us)
{
    int64_t start_us = gf_monotonic_us(), waited_us = 0;

    while (kill_matching(target, waited_us < grace_us)) {
        if (waited_us >= grace_us + GF_UNKILLABLE_US)
            return false;
        gf_sleep_us(GF_MIN(GF_MILLISECOND + waited_us / 4, 100 * GF_MILLISECOND));
        waited_us = gf_monotonic_us() - start_us;
    }
    return true;
}

bool gf_sweep_worker(uint64_t mark)
{
    return sweep(&(struct target){.mark = mark}, 0);
}

/* The variable also finds what had no mark, such as the tasks of an earlier release. Jobs that
 * tasks have submitted inherit it too, but have another job's id. */
bool gf_sweep_session(const char *token, int64_t grace_us)
{
    const char *job = strchr(token, '@');
    GF_AUTO_ENV(variables, NULL);

    gf_env_set(&variables, GF_SESSION_VARIABLE, token);
    gf_batch_set_job_id(&variables, job ? job + 1 : NULL);
    return sweep(&(struct target){gf_sweep_mark(token, 0), WORKER_BITS, &variables}, grace_us);
}
