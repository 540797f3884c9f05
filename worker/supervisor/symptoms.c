#include "symptoms.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/process.h"
#include "gpufarm/base/system.h"
#include "gpufarm/run/attempt.h"
#include "output.h"

/* By now a task has made its redirections, and is worth a look at the host's counters. */
#define SETTLED_US (500 * GF_MILLISECOND)

/* As PyTorch, JAX, TensorFlow, CuPy and the vendors' own libraries put it. */
static const char *const gpu_memory_complaints[] = {
    "CUDA out of memory",       "HIP out of memory",        "CUDA error: out of memory",
    "HIP error: out of memory", "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation",
    "hipErrorOutOfMemory",      "OutOfMemoryError",         "RESOURCE_EXHAUSTED",
    "ResourceExhaustedError",   "_STATUS_ALLOC_FAILED",     ": out of memory",
};

static int64_t count_oom_kills(void)
{
    static const char label[] = "\noom_kill ";
    struct gf_buffer text = {0};

    gf_read_file("/proc/vmstat", 1 << 20, &text);

    const char *line = strstr(gf_buffer_text(&text), label);
    int64_t count = line ? strtoll(line + strlen(label), NULL, 10) : 0;

    gf_buffer_free(&text);
    return count;
}

void gf_symptoms_init(struct gf_symptoms *symptoms)
{
    *symptoms = (struct gf_symptoms){.oom_kills = count_oom_kills()};
}

void gf_symptoms_reset(struct gf_symptoms *symptoms)
{
    symptoms->catches_term = symptoms->counted_oom_kills = false;
    gf_buffer_clear(&symptoms->stderr_path);
}

void gf_symptoms_observe(struct gf_symptoms *symptoms, pid_t leader, int64_t age_us)
{
    struct gf_process process;
    char link[32];

    if (!gf_process_describe(leader, &process))
        return;
    symptoms->is_ending = process.is_ending;
    symptoms->catches_term |= process.caught_signals >> (SIGTERM - 1) & 1;
    if (symptoms->counted_oom_kills || process.is_ending)
        return;
    snprintf(link, sizeof link, "/proc/%d/fd/2", leader);

    char target[PATH_MAX];
    ssize_t length = readlink(link, target, sizeof target);

    if (length > 0 && target[0] == '/') {
        gf_buffer_clear(&symptoms->stderr_path);
        gf_buffer_add(&symptoms->stderr_path, target, length);
    }
    if (age_us >= SETTLED_US) {
        symptoms->oom_kills = count_oom_kills();
        symptoms->counted_oom_kills = true;
    }
}

int gf_fatal_signal(int status)
{
    if (WIFSIGNALED(status))
        return WTERMSIG(status);
    return WEXITSTATUS(status) > 128 ? WEXITSTATUS(status) - 128 : 0;
}

static void add_file_tail(const char *path, struct gf_buffer *tail)
{
    struct stat facts;
    int fd =
        stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (fd < 0)
        return;

    ssize_t size = pread(fd, gf_buffer_room(tail, GF_OUTPUT_TAIL_BYTES), GF_OUTPUT_TAIL_BYTES,
                         GF_MAX(facts.st_size - GF_OUTPUT_TAIL_BYTES, 0));

    gf_buffer_advance(tail, GF_MAX(size, 0));
    close(fd);
}

unsigned gf_symptoms_diagnose(struct gf_symptoms *symptoms, int status, struct gf_buffer *tail)
{
    if (gf_fatal_signal(status) == SIGKILL) {
        int64_t before = symptoms->oom_kills;

        symptoms->oom_kills = count_oom_kills();
        return symptoms->oom_kills > before ? GF_FLAG_OUT_OF_MEMORY : 0;
    }
    if (symptoms->stderr_path.length)
        add_file_tail(symptoms->stderr_path.data, tail);
    for (size_t i = 0; i < GF_COUNT(gpu_memory_complaints) && tail->length; i++)
        if (memmem(tail->data, tail->length, gpu_memory_complaints[i],
                   strlen(gpu_memory_complaints[i])))
            return GF_FLAG_OUT_OF_GPU_MEMORY;
    return 0;
}
