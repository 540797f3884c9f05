#include "threads.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/system.h"

struct gf_threads {
    int finished[2]; /* a pipe, into which each call puts its own address */
    size_t running;
};

struct call {
    gf_job *job;
    void *context;
    struct gf_message *request;
    int finished_fd;
    pthread_t thread;
    struct gf_buffer answers;
};

struct gf_threads *gf_threads_create(void)
{
    struct gf_threads *threads = gf_alloc(1, sizeof *threads);

    if (pipe2(threads->finished, O_CLOEXEC) < 0) {
        gf_say("cannot make a pipe: %s", strerror(errno));
        _exit(GF_EXIT_BROKEN);
    }
    return threads;
}

void gf_threads_destroy(struct gf_threads *threads)
{
    GF_AUTO_BUFFER(dropped);

    while (threads->running)
        gf_threads_collect(threads, &dropped);
    close(threads->finished[0]);
    close(threads->finished[1]);
    free(threads);
}

static void *make_call(void *argument)
{
    struct call *call = argument;

    call->job(call->context, call->request, &call->answers);
    gf_write_all(call->finished_fd, &argument, sizeof argument);
    return NULL;
}

void gf_threads_run(struct gf_threads *threads, gf_job *job, void *context,
                    const struct gf_message *request)
{
    struct call *call = gf_alloc(1, sizeof *call);

    *call =
        (struct call){job, context, gf_message_copy(request), .finished_fd = threads->finished[1]};
    call->thread = gf_start_thread(make_call, call);
    threads->running++;
}

int gf_threads_fd(const struct gf_threads *threads)
{
    return threads->finished[0];
}

void gf_threads_collect(struct gf_threads *threads, struct gf_buffer *answers)
{
    struct call *call;

    if (read(threads->finished[0], &call, sizeof(void *)) < 0)
        return;
    pthread_join(call->thread, NULL);
    gf_buffer_add(answers, call->answers.data, call->answers.length);
    gf_buffer_free(&call->answers);
    free(call->request);
    free(call);
    threads->running--;
}
