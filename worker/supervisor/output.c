#include "output.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/transport/message.h"
#include "gpufarm/transport/protocol.h"

#define CHUNK_BYTES 65536

/* Past this many unwritten logs, the disk cannot keep up and the next task waits for it. */
#define MAX_COPIERS 32

struct gf_output {
    FILE *agent;
    int unread[2];         /* a pipe that has stayed empty so far, or -1 */
    struct copier *copier; /* the current task's, or NULL */
    sem_t room;            /* one is taken for each pipe */
};

/* Shared by its thread and the worker. The later of the two to let go reports it, and frees it. */
struct copier {
    struct gf_output *output;
    int pipe_fd;
    const char *run_dir;
    struct gf_log_name name;
    struct gf_logged logged;
    sem_t drained; /* after which 'tail' is final */
    struct gf_buffer tail;
    atomic_int users;
};

struct gf_output *gf_output_create(FILE *agent)
{
    struct gf_output *output = gf_alloc(1, sizeof *output);

    *output = (struct gf_output){.agent = agent, .unread = {-1, -1}};
    sem_init(&output->room, 0, MAX_COPIERS);
    return output;
}

int gf_output_begin(struct gf_output *output, struct gf_error *err)
{
    assert(!output->copier);

    /* The previous task may have made the shared pipe non-blocking. */
    if (output->unread[0] >= 0)
        fcntl(output->unread[1], F_SETFL, 0);
    else if (pipe2(output->unread, O_CLOEXEC) == 0)
        TEMP_FAILURE_RETRY(sem_wait(&output->room));
    else
        return gf_fail_errno(err, "cannot make a pipe for a task's output");
    return output->unread[1];
}

int gf_output_unread_fd(const struct gf_output *output)
{
    return output->unread[0];
}

static void let_go(struct copier *copier)
{
    struct gf_output *output = copier->output;

    if (--copier->users)
        return;
    if (copier->logged.lease)
        gf_message_write(output->agent, GF_MESSAGE(GF_LOGGED, &copier->logged, NULL));
    sem_destroy(&copier->drained);
    gf_buffer_free(&copier->tail);
    free((char *)copier->name.path);
    free(copier);
    sem_post(&output->room);
}

static void note_failure(struct copier *copier)
{
    struct gf_error err;

    gf_fail_errno(&err, "cannot write %s/%s", copier->run_dir, copier->name.path);
    if (copier->logged.complete)
        gf_message_write(copier->output->agent,
                         &(struct gf_message){GF_TROUBLE, .texts = {err.text}});
    copier->logged.complete = false;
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
    struct copier *copier = argument;
    char chunk[CHUNK_BYTES];
    int fd = -1;

    for (ssize_t size; (size = read(copier->pipe_fd, chunk, sizeof chunk)) > 0;) {
        remember(&copier->tail, chunk, size);
        if (!*copier->name.path)
            continue;
        if (fd < 0)
            fd = gf_log_open(copier->run_dir, &copier->name);
        if (fd < 0 || gf_log_append(fd, &copier->name, chunk, size) < 0)
            note_failure(copier);
    }
    close(copier->pipe_fd);
    sem_post(&copier->drained);
    if (fd >= 0 && close(fd) < 0) /* where NFS reports a full quota */
        note_failure(copier);
    let_go(copier);
    return NULL;
}

void gf_output_copy(struct gf_output *output, const char *run_dir, const struct gf_log_name *name)
{
    struct copier *copier = output->copier = gf_alloc(1, sizeof *copier);

    *copier = (struct copier){output, output->unread[0],       run_dir,
                              *name,  .logged.complete = true, .users = 2};
    copier->name.path = gf_strdup(name->path);
    sem_init(&copier->drained, 0, 0);
    close(output->unread[1]);
    output->unread[0] = output->unread[1] = -1;
    pthread_detach(gf_start_thread(copy, copier));
}

void gf_output_tail(struct gf_output *output, struct gf_buffer *tail)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    if (output->copier && sem_timedwait(&output->copier->drained, &deadline) == 0)
        gf_buffer_add(tail, output->copier->tail.data, output->copier->tail.length);
}

void gf_output_end(struct gf_output *output, uint64_t pending_lease)
{
    assert(output->copier || !pending_lease);
    if (!output->copier)
        return;
    output->copier->logged.lease = pending_lease;
    let_go(output->copier);
    output->copier = NULL;
}

void gf_output_finish(struct gf_output *output)
{
    for (int taken = output->unread[0] >= 0; taken < MAX_COPIERS; taken++)
        TEMP_FAILURE_RETRY(sem_wait(&output->room));
}
