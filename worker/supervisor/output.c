#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"

#define CHUNK_BYTES 65536

/* Past this many unwritten logs, the disk cannot keep up and the next task waits for it. */
#define MAX_COPIERS 32

struct gf_copier {
    pthread_t thread;
    int pipe_fd;
    char *run_dir;
    char *path;
    struct gf_log_name name;
    atomic_int failure; /* an errno */
    bool reported;
    sem_t drained; /* after which 'tail' is final */
    struct gf_buffer tail;
};

int gf_output_prepare(struct gf_output *output, struct gf_error *err)
{
    int ends[2];

    /* The previous task may have made the shared pipe non-blocking. */
    if (output->read_fd >= 0 && fcntl(output->write_fd, F_SETFL, 0) == 0)
        return 0;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return gf_fail_errno(err, "cannot make a pipe for a task's output");
    output->read_fd = ends[0];
    output->write_fd = ends[1];
    return 0;
}

static void remember(struct gf_buffer *tail, const char *bytes, size_t size)
{
    size_t kept = GF_MIN(size, GF_OUTPUT_TAIL_BYTES);

    gf_buffer_drop(tail, tail->length - GF_MIN(tail->length, GF_OUTPUT_TAIL_BYTES - kept));
    gf_buffer_add(tail, bytes + size - kept, kept);
}

/* Goes on reading after a failure, so that a full disk does not stop the task. */
static void *copy(void *argument)
{
    struct gf_copier *copier = argument;
    char chunk[CHUNK_BYTES];
    int fd = -1;

    for (ssize_t size; (size = read(copier->pipe_fd, chunk, sizeof chunk)) > 0;) {
        remember(&copier->tail, chunk, size);
        if (!*copier->path)
            continue;
        if (fd < 0)
            fd = gf_log_open(copier->run_dir, &copier->name);
        if (fd < 0 || gf_log_append(fd, &copier->name, chunk, size) < 0)
            copier->failure = errno;
    }
    close(copier->pipe_fd);
    sem_post(&copier->drained);
    if (fd >= 0 && close(fd) < 0) /* where NFS reports a full quota */
        copier->failure = errno;
    return NULL;
}

void gf_output_copy(struct gf_output *output, const char *run_dir, const struct gf_log_name *name)
{
    struct gf_copier *copier = gf_alloc(1, sizeof *copier);

    copier->pipe_fd = output->read_fd;
    copier->run_dir = gf_strdup(run_dir);
    copier->name = *name;
    copier->name.path = copier->path = gf_strdup(name->path);
    sem_init(&copier->drained, 0, 0);
    close(output->write_fd);
    output->read_fd = output->write_fd = -1;
    copier->thread = gf_start_thread(copy, copier);
    GF_PUSH(output->copiers, copier);
}

void gf_output_tail(struct gf_output *output, struct gf_buffer *tail)
{
    struct gf_copier *copier = output->copiers.items[output->copiers.count - 1];
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    if (sem_timedwait(&copier->drained, &deadline) == 0)
        gf_buffer_add(tail, copier->tail.data, copier->tail.length);
}

static int check(struct gf_copier *copier, struct gf_error *err)
{
    if (!copier->failure || copier->reported)
        return 0;
    copier->reported = true;
    return gf_fail(err, "cannot write %s/%s: %s", copier->run_dir, copier->path,
                   strerror(copier->failure));
}

int gf_output_check(struct gf_output *output, struct gf_error *err)
{
    int result = 0;

    for (size_t i = 0; i < output->copiers.count; i++)
        result |= check(output->copiers.items[i], err);
    return result;
}

static void destroy(struct gf_copier *copier)
{
    sem_destroy(&copier->drained);
    gf_buffer_free(&copier->tail);
    free(copier->run_dir);
    free(copier->path);
    free(copier);
}

int gf_output_collect(struct gf_output *output, bool all, struct gf_error *err)
{
    size_t kept = 0;
    int result = 0;

    for (size_t i = 0; i < output->copiers.count; i++) {
        struct gf_copier *copier = output->copiers.items[i];
        bool wait = all || i + MAX_COPIERS < output->copiers.count;
        bool finished = (wait ? pthread_join : pthread_tryjoin_np)(copier->thread, NULL) == 0;

        result |= check(copier, err);
        if (finished)
            destroy(copier);
        else
            output->copiers.items[kept++] = copier;
    }
    output->copiers.count = kept;
    return result;
}
