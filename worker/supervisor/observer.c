#include "observer.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "descendants.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/system.h"
#include "rounds.h"

/* Looks at the first process begin at this age, and then grow rarer. */
#define FIRST_LOOK_US (3 * GF_MILLISECOND)
#define MAX_LOOK_INTERVAL_US GF_SECOND

/* By now a task has made its redirections, and is worth a look at the host's counters. */
#define SETTLED_US (500 * GF_MILLISECOND)

/* As PyTorch, JAX, TensorFlow, CuPy and the vendors' own libraries put it. */
static const char *const gpu_memory_complaints[] = {
    "CUDA out of memory",       "HIP out of memory",        "CUDA error: out of memory",
    "HIP error: out of memory", "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation",
    "hipErrorOutOfMemory",      "OutOfMemoryError",         "RESOURCE_EXHAUSTED",
    "ResourceExhaustedError",   "_STATUS_ALLOC_FAILED",     ": out of memory",
};

struct gf_observer {
    const struct gf_verdict *verdict;
    const struct gf_set *cpus;
    struct gf_buffer stderr_path; /* when the task has sent that to a file of its own */
    int64_t oom_kills;            /* on the host, at about the task's start */

    struct observed {
        pid_t leader;
        int64_t look_us, round_us;
        struct gf_rounds rounds;
        bool catches_term;
        bool counted_oom_kills;
    } task;
};

static int64_t count_oom_kills(void)
{
    static const char label[] = "\noom_kill ";
    GF_AUTO_FREE char *text = gf_read_text("/proc/vmstat");
    const char *line = strstr(text, label);

    return line ? strtoll(line + strlen(label), NULL, 10) : 0;
}

struct gf_observer *gf_observer_create(const struct gf_verdict *verdict, const struct gf_set *cpus)
{
    struct gf_observer *observer = gf_alloc(1, sizeof *observer);

    *observer = (struct gf_observer){verdict, cpus, .oom_kills = count_oom_kills()};
    return observer;
}

void gf_observer_begin(struct gf_observer *observer, pid_t leader)
{
    int64_t start_us = observer->verdict->ended.start_us;

    observer->task = (struct observed){leader, .look_us = start_us + FIRST_LOOK_US,
                                       .round_us = start_us + GF_FIRST_ROUND_US};
    gf_buffer_clear(&observer->stderr_path);
}

/* Returns whether the first process is exiting. */
static bool look(struct gf_observer *observer, int64_t age_us)
{
    struct observed *task = &observer->task;
    struct gf_process process;
    char link[32], target[PATH_MAX];

    if (observer->verdict->leader_ended || !gf_process_describe(task->leader, &process))
        return false;
    task->catches_term |= process.caught_signals >> (SIGTERM - 1) & 1;
    if (task->counted_oom_kills || process.is_ending)
        return process.is_ending;
    snprintf(link, sizeof link, "/proc/%d/fd/2", task->leader);

    ssize_t length = readlink(link, target, sizeof target);

    if (length > 0 && target[0] == '/') {
        gf_buffer_clear(&observer->stderr_path);
        gf_buffer_add(&observer->stderr_path, target, length);
    }
    if (age_us >= SETTLED_US) {
        observer->oom_kills = count_oom_kills();
        task->counted_oom_kills = true;
    }
    return false;
}

int64_t gf_observer_tend(struct gf_observer *observer, int64_t now_us)
{
    struct observed *task = &observer->task;
    int64_t age_us = now_us - observer->verdict->ended.start_us;

    if (now_us >= task->look_us) {
        look(observer, age_us);
        task->look_us = now_us + GF_MIN(age_us, MAX_LOOK_INTERVAL_US);
    }
    if (now_us >= task->round_us)
        task->round_us = now_us + gf_rounds_make(&task->rounds, observer->cpus, age_us);
    return GF_MIN(task->look_us, task->round_us);
}

void gf_observer_note_exit(struct gf_observer *observer, int64_t now_us)
{
    int64_t age_us = now_us - observer->verdict->ended.start_us;

    if (age_us > FIRST_LOOK_US && look(observer, age_us))
        gf_rounds_check_ended(&observer->task.rounds, observer->cpus, observer->task.leader);
}

static void add_file_tail(const char *path, struct gf_buffer *tail)
{
    struct stat facts;
    GF_AUTO_CLOSE int fd =
        stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (fd < 0)
        return;

    ssize_t size = pread(fd, gf_buffer_room(tail, GF_OUTPUT_TAIL_BYTES), GF_OUTPUT_TAIL_BYTES,
                         GF_MAX(facts.st_size - GF_OUTPUT_TAIL_BYTES, 0));

    gf_buffer_advance(tail, GF_MAX(size, 0));
}

/* Returns the flag for the kind of memory that a failed task ran out of, or 0. */
static unsigned diagnose(struct gf_observer *observer, struct gf_output *output)
{
    GF_AUTO_BUFFER(tail);

    if (gf_fatal_signal(observer->verdict->status) == SIGKILL) {
        int64_t before = observer->oom_kills;

        observer->oom_kills = count_oom_kills();
        return observer->oom_kills > before ? GF_FLAG_OUT_OF_MEMORY : 0;
    }
    gf_output_tail(output, &tail);
    if (observer->stderr_path.length)
        add_file_tail(observer->stderr_path.data, &tail);
    for (size_t i = 0; i < GF_COUNT(gpu_memory_complaints) && tail.length; i++)
        if (memmem(tail.data, tail.length, gpu_memory_complaints[i],
                   strlen(gpu_memory_complaints[i])))
            return GF_FLAG_OUT_OF_GPU_MEMORY;
    return 0;
}

void gf_observer_finish(struct gf_observer *observer, struct gf_output *output,
                        struct gf_ended *ended)
{
    struct observed *task = &observer->task;

    if (task->rounds.left_cores)
        ended->flags |= GF_FLAG_WRONG_CORES;
    ended->usage.max_rss_bytes = GF_MAX(ended->usage.max_rss_bytes, task->rounds.memory.peak_bytes);
    if (ended->outcome == GF_OUTCOME_DONE || ended->outcome == GF_OUTCOME_FAILED)
        ended->doubtful |= task->catches_term;
    if (ended->outcome == GF_OUTCOME_FAILED)
        ended->flags |= diagnose(observer, output);
}
