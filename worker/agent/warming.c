/* Tasks that wait for a warm worker: first for their server's imports, then for its fork. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gpufarm/batch/job.h"
#include "gpufarm/worker/warm.h"
#include "state.h"

/* Imports are taken to hang when they outlast the task's timeout, kept within these bounds. */
#define MIN_PATIENCE_US (30 * GF_SECOND)
#define MAX_PATIENCE_US (900 * GF_SECOND)

/* As long as any real one: a server's command line must have room for its tasks'. */
#define PLACEHOLDER_PORT 10000

struct waiter {
    struct gf_buffer order;
    int socket; /* -1 while the server imports */
    int64_t deadline_us;
};

struct warming {
    struct gf_warm_pool *pool;
    int epoll_fd; /* the pool and the waiters' sockets */
    GF_ARRAY(struct waiter) waiters;
};

static void watch(struct warming *warming, int fd)
{
    epoll_ctl(warming->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
}

void gf_warming_init(struct gf_agent *agent)
{
    struct warming *warming = gf_alloc(1, sizeof *warming);

    warming->pool = gf_warm_pool_create(agent->terms->preload);
    warming->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    watch(warming, gf_warm_pool_fd(warming->pool));
    agent->warming = warming;
}

static struct gf_message order_of(const struct waiter *waiter)
{
    struct gf_message message;

    gf_message_next(&waiter->order, &(size_t){0}, &message);
    return message;
}

static void release(struct warming *warming, struct waiter *waiter)
{
    if (waiter->socket >= 0) {
        epoll_ctl(warming->epoll_fd, EPOLL_CTL_DEL, waiter->socket, NULL);
        close(waiter->socket);
    }
    gf_buffer_free(&waiter->order);
}

static int tasks_in_hand(const struct gf_agent *agent)
{
    size_t count = agent->warming->waiters.count;

    for (size_t i = 0; i < agent->workers.count; i++)
        count += agent->workers.items[i]->order.lease != 0;
    return (int)count;
}

/* Returns why the task must start cold, or NULL. */
static const char *ask(struct gf_agent *agent, struct waiter *waiter)
{
    struct gf_message message = order_of(waiter);
    struct gf_set cpus, numa_nodes;
    struct place place;

    gf_place_init(&place, agent, &message);
    gf_set_parse(place.cpus, &cpus);
    gf_set_parse(place.numa_nodes, &numa_nodes);
    gf_export_task(&place.env, &message);
    gf_warm_pool_allow(agent->warming->pool, tasks_in_hand(agent));

    /* Only the worker knows the real one, but the line may name it. */
    gf_job_export_port(&place.env, PLACEHOLDER_PORT);

    struct gf_warm_answer answer = gf_warm_pool_ask(
        agent->warming->pool,
        &(struct gf_warm_task){message.texts[GF_ORDER_COMMAND], message.texts[GF_ORDER_DIR],
                               &place.env, &cpus, &numa_nodes});

    waiter->socket = answer.socket;
    if (answer.socket >= 0)
        watch(agent->warming, answer.socket);
    gf_place_free(&place);
    return answer.cold_reason;
}

/* Returns whether the wait is over. A warm worker's first bytes are the pid of its guard. */
static bool advance(struct gf_agent *agent, struct waiter *waiter, bool has_news)
{
    struct gf_message order = order_of(waiter);
    const char *reason = waiter->socket < 0 && has_news ? ask(agent, waiter) : NULL;

    if (waiter->socket >= 0) {
        pid_t guard;
        ssize_t size = recv(waiter->socket, &guard, sizeof guard, MSG_DONTWAIT);

        if (size == sizeof guard) {
            epoll_ctl(agent->warming->epoll_fd, EPOLL_CTL_DEL, waiter->socket, NULL);
            gf_agent_start_warm(agent, &order, waiter->socket, guard);
            waiter->socket = -1;
            return true;
        }
        if (size >= 0 || errno != EAGAIN)
            reason = "the preloaded interpreter died";
    }
    if (!reason && gf_monotonic_us() >= waiter->deadline_us)
        reason = "the preload took too long";
    if (reason)
        gf_agent_start_cold(agent, &order, reason);
    return reason;
}

void gf_warming_start(struct gf_agent *agent, const struct gf_message *message)
{
    const struct gf_order *order = message->body;
    int64_t timeout_us = order->timeout_us ? order->timeout_us : GF_NEVER;
    int64_t patience_us = GF_MIN(GF_MAX(timeout_us, MIN_PATIENCE_US), MAX_PATIENCE_US);
    struct waiter waiter = {.socket = -1, .deadline_us = gf_monotonic_us() + patience_us};

    gf_message_put(&waiter.order, message);
    if (advance(agent, &waiter, true))
        release(agent->warming, &waiter);
    else
        GF_PUSH(agent->warming->waiters, waiter);
}

int gf_warming_fd(const struct gf_agent *agent)
{
    return agent->warming ? agent->warming->epoll_fd : -1;
}

void gf_warming_tend(struct gf_agent *agent, bool has_news)
{
    struct warming *warming = agent->warming;
    size_t kept = 0;

    if (!warming)
        return;
    has_news = has_news && gf_warm_pool_update(warming->pool);
    for (size_t i = 0; i < warming->waiters.count; i++) {
        struct waiter *waiter = &warming->waiters.items[i];

        if (advance(agent, waiter, has_news))
            release(warming, waiter);
        else
            warming->waiters.items[kept++] = *waiter;
    }
    warming->waiters.count = kept;
}

/* A lease of 0 returns them all. */
void gf_warming_return(struct gf_agent *agent, uint64_t lease)
{
    struct warming *warming = agent->warming;

    for (size_t i = warming ? warming->waiters.count : 0; i-- > 0;) {
        struct waiter *waiter = &warming->waiters.items[i];
        const struct gf_order *order = order_of(waiter).body;

        if (!lease || order->lease == lease) {
            gf_agent_tell(agent, GF_MESSAGE(GF_RETURNED, &order->lease, NULL));
            release(warming, waiter);
            *waiter = warming->waiters.items[--warming->waiters.count];
        }
    }
}

void gf_warming_free(struct gf_agent *agent)
{
    struct warming *warming = agent->warming;

    if (!warming)
        return;
    for (size_t i = 0; i < warming->waiters.count; i++)
        release(warming, &warming->waiters.items[i]);
    gf_warm_pool_destroy(warming->pool);
    close(warming->epoll_fd);
    free(warming->waiters.items);
    free(warming);
}
