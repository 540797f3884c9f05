#include "warming.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gpufarm/batch/job.h"
#include "gpufarm/worker/warm.h"
#include "gpufarm/worker/worker.h"

/* Imports are taken to hang when they outlast the task's timeout, kept within these bounds. */
#define MIN_PATIENCE_US (30 * GF_SECOND)
#define MAX_PATIENCE_US (900 * GF_SECOND)

/* Only the worker knows the task's port, but the line may name it. */
#define PLACEHOLDER_PORT 10000

struct waiter {
    struct gf_warm_start start; /* its socket is -1 while the server imports */
    int64_t deadline_us;
    bool should_ask;
};

struct gf_warming {
    const struct gf_setting *setting;
    struct gf_warm_pool *pool;
    int epoll_fd; /* the servers' and the waiters' sockets */
    GF_ARRAY(struct waiter) waiters;
};

static void watch(struct gf_warming *warming, int operation, int fd)
{
    epoll_ctl(warming->epoll_fd, operation, fd, &(struct epoll_event){.events = EPOLLIN});
}

struct gf_warming *gf_warming_create(const struct gf_setting *setting)
{
    struct gf_warming *warming = gf_alloc(1, sizeof *warming);

    warming->setting = setting;
    warming->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    warming->pool = gf_warm_pool_create(setting->terms->preload, warming->epoll_fd);
    return warming;
}

void gf_warming_destroy(struct gf_warming *warming)
{
    if (!warming)
        return;
    for (size_t i = 0; i < warming->waiters.count; i++) {
        close(warming->waiters.items[i].start.socket);
        free(warming->waiters.items[i].start.order);
    }
    gf_warm_pool_destroy(warming->pool);
    close(warming->epoll_fd);
    free(warming->waiters.items);
    free(warming);
}

void gf_warming_add(struct gf_warming *warming, const struct gf_message *message)
{
    const struct gf_order *order = message->body;
    int64_t timeout_us = order->timeout_us ? order->timeout_us : GF_NEVER;
    int64_t patience_us = GF_MIN(GF_MAX(timeout_us, MIN_PATIENCE_US), MAX_PATIENCE_US);

    GF_PUSH(
        warming->waiters,
        (struct waiter){{gf_message_copy(message), -1, 0}, gf_monotonic_us() + patience_us, true});
}

int gf_warming_fd(const struct gf_warming *warming)
{
    return warming->epoll_fd;
}

void gf_warming_update(struct gf_warming *warming)
{
    bool has_news = gf_warm_pool_update(warming->pool);

    for (size_t i = 0; i < warming->waiters.count; i++)
        warming->waiters.items[i].should_ask |= has_news;
}

/* Asks the pool for a worker. Returns why the task must start cold, or NULL. */
static const char *ask(struct gf_warming *warming, size_t tasks, struct gf_warm_start *start)
{
    const char *const *texts = start->order->texts;
    GF_AUTO_ENV(env, warming->setting->env.entries.items);

    gf_environment_for_place(&env, warming->setting->cards, start->order);
    gf_export_task(&env, start->order);
    gf_job_export_port(&env, PLACEHOLDER_PORT);

    struct gf_warm_answer answer = gf_warm_pool_ask(
        warming->pool,
        &(struct gf_warm_task){texts[GF_ORDER_COMMAND], texts[GF_ORDER_DIR], &env,
                               texts[GF_ORDER_CPUS], texts[GF_ORDER_NUMA_NODES], (int)tasks});

    start->socket = answer.socket;
    if (answer.socket >= 0)
        watch(warming, EPOLL_CTL_ADD, answer.socket);
    return answer.cold_reason;
}

/* Returns whether the wait is over. A warm worker's first bytes are the pid of its guard. */
static bool advance(struct gf_warming *warming, size_t tasks, struct waiter *waiter)
{
    struct gf_warm_start *start = &waiter->start;
    const char *reason =
        start->socket < 0 && waiter->should_ask ? ask(warming, tasks, start) : NULL;

    waiter->should_ask = false;
    if (start->socket >= 0) {
        ssize_t size = recv(start->socket, &start->guard, sizeof start->guard, MSG_DONTWAIT);

        if (size == sizeof start->guard) {
            watch(warming, EPOLL_CTL_DEL, start->socket);
            return true;
        }
        if (size >= 0 || errno != EAGAIN)
            reason = "the preloaded interpreter died";
    }
    if (!reason && gf_monotonic_us() >= waiter->deadline_us)
        reason = "the preload took too long";
    if (reason && start->socket >= 0) {
        watch(warming, EPOLL_CTL_DEL, start->socket);
        close(start->socket);
        start->socket = -1;
    }
    start->order->texts[GF_ORDER_COLD_REASON] = reason;
    return reason;
}

bool gf_warming_next(struct gf_warming *warming, size_t tasks, struct gf_warm_start *start)
{
    for (size_t i = 0; i < warming->waiters.count; i++) {
        if (advance(warming, tasks, &warming->waiters.items[i])) {
            *start = warming->waiters.items[i].start;
            warming->waiters.items[i] = warming->waiters.items[--warming->waiters.count];
            return true;
        }
    }
    return false;
}
