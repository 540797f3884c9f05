#include <stdatomic.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/system.h"
#include "gpufarm/tasks/files.h"

/* A file system is slow once it has kept the caller waiting for this long, and most of the time. */
#define SLOW_US (2 * GF_MILLISECOND)
#define MAX_HELPERS 128

/* A helper leaves after so many jobs in a row that did not wait. */
#define QUICK_US 100
#define MAX_QUICK_JOBS 32

struct work {
    size_t count;
    gf_file_job *job;
    void *context;
    atomic_size_t taken;
    atomic_size_t helping;
    pthread_t helpers[MAX_HELPERS];
    size_t started;
};

/* Returns false if none was left. */
static bool do_next(struct work *work)
{
    size_t index = work->taken++;

    if (index < work->count)
        work->job(work->context, index);
    return index < work->count;
}

static void *help(void *argument)
{
    struct work *work = argument;
    int64_t since_us = gf_monotonic_us();

    for (int quick = 0; quick < MAX_QUICK_JOBS && do_next(work);) {
        int64_t now_us = gf_monotonic_us();

        quick = now_us - since_us < QUICK_US ? quick + 1 : 0;
        since_us = now_us;
    }
    work->helping--;
    return NULL;
}

static void join_helpers(struct work *work)
{
    while (work->started)
        pthread_join(work->helpers[--work->started], NULL);
}

static void start_helpers(struct work *work)
{
    join_helpers(work);
    while (work->started < MAX_HELPERS && work->taken < work->count) {
        work->helping++;
        work->helpers[work->started++] = gf_start_thread(help, work);
    }
}

/* Where files are quick, threads would only take cores from tasks. */
void gf_each_file(size_t count, gf_file_job *job, void *context)
{
    struct work work = {count, job, .context = context};
    int64_t since_us = gf_monotonic_us(), cpu_us = gf_thread_cpu_us();

    while (do_next(&work)) {
        int64_t spent_us = gf_monotonic_us() - since_us;

        if (spent_us < SLOW_US)
            continue;
        if (!work.helping && spent_us > 8 * (gf_thread_cpu_us() - cpu_us))
            start_helpers(&work);
        since_us = gf_monotonic_us();
        cpu_us = gf_thread_cpu_us();
    }
    join_helpers(&work);
}
