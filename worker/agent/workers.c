#include "workers.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/tasks/files.h"
#include "gpufarm/worker/worker.h"
#include "sweep.h"

struct worker {
    pid_t guard;
    int fd;
    struct gf_buffer in, out;
    uint64_t mark;
    bool forked;     /* by a warm-start server, for one task */
    bool cleared_up; /* its guard has said that nothing of it is left */
    bool unkillable;
    struct gf_message *place; /* the order that it got its place from */
    struct gf_set devices;

    uint64_t lease; /* 0 while it is idle */
    int64_t start_us;
    struct gf_watch *watch; /* or NULL */
    GF_ARRAY(uint64_t) pending_logs;
};

struct gf_workers {
    const struct gf_setting *setting;
    struct gf_threads *threads;
    char *program;
    int64_t expiry_us;
    int hashes_fd; /* memory in which the workers share the hashes of files */
    GF_ARRAY(struct worker) all;
};

/* A worker that died during a task. */
struct loss {
    struct gf_ended ended;
    uint64_t mark; /* of the processes that may still be at large, or 0 */
};

#define EACH_WORKER(worker, workers)                                                               \
    for (struct worker * (worker) = (workers)->all.items;                                          \
         (size_t)((worker) - (workers)->all.items) < (workers)->all.count; (worker)++)

struct gf_workers *gf_workers_create(const struct gf_setting *setting, struct gf_threads *threads)
{
    struct gf_workers *workers = gf_alloc(1, sizeof *workers);

    *workers =
        (struct gf_workers){setting, threads, gf_helper_path(GF_WORKER_NAME), .expiry_us = GF_NEVER,
                            .hashes_fd = memfd_create("gpufarm-hashes", MFD_CLOEXEC)};
    if (ftruncate(workers->hashes_fd, GF_SHARED_HASHES_BYTES) < 0) {
        gf_close_variable(&workers->hashes_fd);
        workers->hashes_fd = -1;
    }
    return workers;
}

static struct gf_telemetry *telemetry_of(const struct gf_workers *workers)
{
    return gf_cards_telemetry(workers->setting->cards);
}

static void note_start(struct gf_workers *workers, struct worker *worker, uint64_t lease)
{
    assert(lease && !worker->lease && !worker->watch);
    worker->lease = lease;
    worker->start_us = gf_monotonic_us();
    if (telemetry_of(workers))
        worker->watch = gf_telemetry_watch(telemetry_of(workers), &worker->devices, worker->guard,
                                           worker->start_us);
}

/* Adds the cards' readings to 'ended'. */
static void note_end(struct gf_workers *workers, struct worker *worker, struct gf_ended *ended)
{
    if (worker->watch)
        ended->flags |= gf_telemetry_finish(telemetry_of(workers), worker->watch, gf_monotonic_us(),
                                            &ended->usage);
    worker->watch = NULL;
    worker->lease = 0;
}

static void release(struct worker *worker)
{
    close(worker->fd);
    gf_buffer_free(&worker->in);
    gf_buffer_free(&worker->out);
    free(worker->place);
    free(worker->pending_logs.items);
}

void gf_workers_destroy(struct gf_workers *workers)
{
    EACH_WORKER (worker, workers) {
        note_end(workers, worker, &(struct gf_ended){0});
        release(worker);
    }
    free(workers->all.items);
    gf_close_variable(&workers->hashes_fd);
    free(workers->program);
    free(workers);
}

/* What cannot be sent to a dead worker is dropped: its socket's end tells of the death. */
static void flush(struct worker *worker)
{
    ssize_t sent =
        send(worker->fd, worker->out.data, worker->out.length, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (sent >= 0 || errno != EAGAIN)
        gf_buffer_drop(&worker->out, sent < 0 ? worker->out.length : (size_t)sent);
}

static void tell(struct worker *worker, const struct gf_message *message)
{
    gf_message_put(&worker->out, message);
    flush(worker);
}

static struct worker *add(struct gf_workers *workers, int fd, pid_t guard)
{
    struct worker worker = {.guard = guard, .fd = fd};

    gf_message_put(&worker.out, GF_MESSAGE(GF_WORKER_EXPIRY, &workers->expiry_us, NULL));
    GF_PUSH(workers->all, worker);
    return &workers->all.items[workers->all.count - 1];
}

static struct worker *spawn(struct gf_workers *workers, struct gf_error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        gf_fail_errno(err, "cannot make a socket for a worker");
        return NULL;
    }

    pid_t guard = gf_start_program(
        (const char *[]){workers->program, NULL}, workers->setting->env.entries.items,
        (int[]){-1, -1, STDERR_FILENO, [GF_WORKER_SOCKET] = ends[1]}, GF_WORKER_SOCKET + 1, err);

    close(ends[1]);
    if (guard < 0) {
        close(ends[0]);
        return NULL;
    }
    return add(workers, ends[0], guard);
}

static bool is_in_place(const struct worker *worker, const struct gf_message *message)
{
    const struct gf_message *place = worker->place;
    const struct gf_order *order = message->body, *placed = place ? place->body : NULL;

    return placed && placed->slot == order->slot && placed->threads == order->threads &&
           strcmp(place->texts[GF_ORDER_SLOTS], message->texts[GF_ORDER_SLOTS]) == 0 &&
           strcmp(place->texts[GF_ORDER_CPUS], message->texts[GF_ORDER_CPUS]) == 0;
}

static void move(const struct gf_workers *workers, struct worker *worker,
                 const struct gf_message *order)
{
    const struct gf_setting *setting = workers->setting;
    const struct gf_message *welcome = setting->welcome;
    GF_AUTO_FREE char *hashes = gf_format("/proc/%d/fd/%d", getpid(), workers->hashes_fd);
    struct gf_worker_place place = {.logs = setting->terms->logs,
                                    .session = ((const struct gf_welcome *)welcome->body)->session,
                                    .grace_us = setting->terms->grace_us};
    GF_AUTO_BUFFER(body);
    GF_AUTO_ENV(env, setting->env.entries.items);

    free(worker->place);
    worker->place = gf_message_copy(order);
    worker->devices = gf_environment_for_place(&env, setting->cards, order);
    worker->mark = place.mark = gf_sweep_mark(welcome->texts[GF_WELCOME_TOKEN],
                                              ((const struct gf_order *)order->body)->lease);
    gf_set_parse(order->texts[GF_ORDER_CPUS], &place.cpus);
    gf_set_parse(order->texts[GF_ORDER_NUMA_NODES], &place.numa_nodes);
    gf_buffer_add(&body, &place, sizeof place);
    gf_env_pack(&env, &body);
    gf_message_put(&worker->out, &(struct gf_message){GF_WORKER_PLACE,
                                                      body.data,
                                                      body.length,
                                                      {welcome->texts[GF_WELCOME_RUN_DIR],
                                                       welcome->texts[GF_WELCOME_HOST], hashes}});
}

static void run(struct gf_workers *workers, struct worker *worker, const struct gf_message *order)
{
    struct gf_message message = *order;

    if (!is_in_place(worker, order))
        move(workers, worker, order);
    message.type = GF_WORKER_RUN;
    tell(worker, &message);
    note_start(workers, worker, ((const struct gf_order *)order->body)->lease);
}

int gf_workers_run(struct gf_workers *workers, const struct gf_message *order, struct gf_error *err)
{
    struct worker *idle = NULL;

    EACH_WORKER (worker, workers) {
        if (worker->lease || worker->unkillable || worker->forked)
            continue;
        if (is_in_place(worker, order)) {
            idle = worker;
            break;
        }
        if (!idle || worker->start_us < idle->start_us)
            idle = worker;
    }
    if (!idle && !(idle = spawn(workers, err)))
        return -1;
    run(workers, idle, order);
    return 0;
}

void gf_workers_adopt(struct gf_workers *workers, const struct gf_message *order, int socket,
                      pid_t guard)
{
    struct worker *worker = add(workers, socket, guard);

    worker->forked = true;
    run(workers, worker, order);
}

void gf_workers_tell(struct gf_workers *workers, uint64_t lease, const struct gf_message *message)
{
    EACH_WORKER (worker, workers)
        if (worker->lease == lease)
            tell(worker, message);
}

void gf_workers_renew(struct gf_workers *workers, int64_t expiry_us)
{
    workers->expiry_us = expiry_us;
    EACH_WORKER (worker, workers)
        tell(worker, GF_MESSAGE(GF_WORKER_EXPIRY, &expiry_us, NULL));
}

void gf_workers_dismiss(struct gf_workers *workers)
{
    EACH_WORKER (worker, workers)
        shutdown(worker->fd, SHUT_WR);
}

/* Returns false while the cards' counters are being read, so that the next task cannot add to
 * them. That cannot be helped if the worker has already gone on to the next. */
static bool hear_end(struct gf_workers *workers, struct worker *worker, struct gf_ended *ended)
{
    assert(ended->lease == worker->lease);
    if (worker->watch && !ended->successor &&
        !gf_telemetry_end(telemetry_of(workers), worker->watch, gf_monotonic_us(),
                          ended->outcome == GF_OUTCOME_FAILED))
        return false;
    note_end(workers, worker, ended);
    worker->unkillable = ended->flags & GF_FLAG_UNKILLABLE;
    for (int i = 0; i < ended->pending; i++)
        GF_PUSH(worker->pending_logs, ended->lease);
    if (ended->successor)
        note_start(workers, worker, ended->successor);
    if (worker->forked)
        shutdown(worker->fd, SHUT_WR);
    return true;
}

static void note_logged(struct worker *worker, uint64_t lease)
{
    for (size_t i = 0; i < worker->pending_logs.count; i++) {
        if (worker->pending_logs.items[i] == lease) {
            worker->pending_logs.items[i] =
                worker->pending_logs.items[--worker->pending_logs.count];
            return;
        }
    }
}

/* Returns false if the message has to wait. */
static bool hear(struct gf_workers *workers, struct worker *worker,
                 const struct gf_message *message, struct gf_buffer *news)
{
    if (message->type == GF_WORKER_ASK_CARD) {
        if (worker->watch && gf_telemetry_is_computing(telemetry_of(workers), worker->watch))
            tell(worker, GF_SIGNAL(GF_WORKER_CARD_BUSY));
        return true;
    }
    if (message->type == GF_WORKER_GONE) {
        worker->cleared_up = *(const bool *)message->body;
        worker->unkillable = !worker->cleared_up;
        return true;
    }
    if (message->type == GF_ENDED && !hear_end(workers, worker, (struct gf_ended *)message->body))
        return false;
    if (message->type == GF_LOGGED)
        note_logged(worker, ((const struct gf_logged *)message->body)->lease);
    gf_message_put(news, message);
    return true;
}

static void clear_up(void *context, const struct gf_message *request, struct gf_buffer *answers)
{
    struct loss loss = *(const struct loss *)request->body;

    (void)context;
    if (loss.mark && !gf_sweep_worker(loss.mark))
        loss.ended.flags |= GF_FLAG_UNKILLABLE;
    gf_message_put(answers, GF_MESSAGE(GF_ENDED, &loss.ended, NULL));
}

/* The socket has closed, so the worker and its guard have both exited. */
static void bury(struct gf_workers *workers, struct worker *worker, struct gf_buffer *news)
{
    for (size_t i = 0; i < worker->pending_logs.count; i++) {
        struct gf_logged lost = {worker->pending_logs.items[i], false};

        gf_message_put(news, GF_MESSAGE(GF_LOGGED, &lost, NULL));
    }
    if (worker->lease) {
        struct loss loss = {GF_ENDED_UNSEEN(worker->lease, worker->start_us),
                            worker->cleared_up || worker->unkillable ? 0 : worker->mark};

        loss.ended.flags = worker->unkillable ? GF_FLAG_UNKILLABLE : 0;
        note_end(workers, worker, &loss.ended);
        gf_threads_run(workers->threads, clear_up, NULL, GF_MESSAGE(0, &loss, NULL));
    }
    if (!worker->forked)
        waitpid(worker->guard, NULL, 0);
    release(worker);
    *worker = workers->all.items[--workers->all.count];
}

size_t gf_workers_count(const struct gf_workers *workers)
{
    return workers->all.count;
}

void gf_workers_watch(const struct gf_workers *workers, struct pollfd *fds)
{
    EACH_WORKER (worker, workers)
        *fds++ = (struct pollfd){worker->fd, worker->out.length ? POLLIN | POLLOUT : POLLIN, 0};
}

bool gf_workers_serve(struct gf_workers *workers, const struct pollfd *fds, struct gf_buffer *news)
{
    bool any_waits = false;

    for (size_t i = workers->all.count; i-- > 0;) {
        struct worker *worker = &workers->all.items[i];
        bool closed = fds[i].revents & ~POLLOUT && gf_read_some(worker->fd, &worker->in) <= 0;
        size_t heard = 0, offset = 0;
        struct gf_message message;

        if (fds[i].revents & POLLOUT)
            flush(worker);
        while (gf_message_next(&worker->in, &offset, &message) &&
               hear(workers, worker, &message, news))
            heard = offset;
        gf_buffer_drop(&worker->in, heard);
        if (heard < offset)
            any_waits = true;
        else if (closed)
            bury(workers, worker, news);
    }
    return any_waits;
}
