#include <stdatomic.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/system.h"
#include "gpufarm/tasks/files.h"

/* A file system is slow once it has kept the caller waiting for this long, and most of the time. */
#define SLOW_US (2 * GF_MILLISECOND)
#define MAX_HELPERS 128

struct work {
    size_t count;
    gf_file_job *job;
    void *context;
    atomic_size_t taken;
};

/* Returns false if none was left. */
static bool do_next(struct work *work)
{
    size_t index = work->taken++;

    if (index < work->count)
        work->job(work->context, index);
    return index < work->count;
}

static void *help(void *work)
{
    while (do_next(work))
        continue;
    return NULL;
}

/* Where files are quick, threads would only take cores from tasks. */
void gf_each_file(size_t count, gf_file_job *job, void *context)
{
    struct work work = {count, job, .context = context};
    int64_t since_us = gf_monotonic_us(), cpu_us = gf_thread_cpu_us();
    pthread_t helpers[MAX_HELPERS];
    size_t started = 0;

    while (do_next(&work)) {
        int64_t spent_us = gf_monotonic_us() - since_us;

        if (spent_us < SLOW_US)
            continue;
        if (spent_us > 8 * (gf_thread_cpu_us() - cpu_us))
            while (started < MAX_HELPERS && work.taken < count)
                helpers[started++] = gf_start_thread(help, &work);
        since_us += spent_us;
        cpu_us = gf_thread_cpu_us();
    }
    while (started)
        pthread_join(helpers[--started], NULL);
}
