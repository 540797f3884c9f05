/* Starts tasks on workers, and passes their ends on to the master. */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gpufarm/node/telemetry.h"
#include "state.h"

#define READING_POLL_US 200

static bool may_start(const struct gf_agent *agent)
{
    return !agent->stopping &&
           (agent->expiry_us == GF_NEVER || gf_monotonic_us() < agent->expiry_us);
}

static void send_order(struct worker *worker, int type, const struct gf_message *order)
{
    gf_workers_send(
        worker, &(struct gf_message){type,
                                     order->body,
                                     sizeof(struct gf_order),
                                     {order->texts[GF_ORDER_COMMAND], order->texts[GF_ORDER_DIR],
                                      order->texts[GF_ORDER_NAME]}});
}

static void note_start(struct gf_agent *agent, struct worker *worker, const struct gf_order *order)
{
    worker->order = *order;
    worker->start_us = gf_monotonic_us();
    worker->announced = false;
    if (agent->telemetry)
        worker->watch = gf_telemetry_watch(agent->telemetry, &worker->place.devices, worker->guard,
                                           worker->start_us);
    agent->announce_us =
        GF_MIN(agent->announce_us, worker->start_us + (agent->short_tasks ? GF_SHORT_TASK_US : 0));
}

static void run(struct gf_agent *agent, struct worker *worker, const struct gf_message *order)
{
    gf_workers_renew(agent, worker);
    send_order(worker, GF_WORKER_RUN, order);
    note_start(agent, worker, order->body);
}

/* Between very short tasks even a word with this process is a noticeable wait, so each worker is
 * given its next task ahead of time. */
void gf_agent_feed(struct gf_agent *agent)
{
    struct gf_message message;

    for (size_t i = 0; i < agent->workers.count && agent->short_tasks && !agent->warming; i++) {
        struct worker *worker = agent->workers.items[i];

        if (worker->order.lease && !worker->next.lease && !agent->stopping &&
            gf_backlog_take(agent, worker->order.kind, &worker->next, &message))
            send_order(worker, GF_WORKER_NEXT, &message);
    }
}

/* A lease of 0 recalls them all. One that is not given back has started. */
void gf_agent_recall(struct gf_agent *agent, uint64_t lease)
{
    if (gf_backlog_return(agent, lease))
        return;
    for (size_t i = 0; i < agent->workers.count; i++) {
        struct worker *worker = agent->workers.items[i];

        if (worker->next.lease && (!lease || worker->next.lease == lease))
            gf_workers_send(worker, GF_MESSAGE(GF_WORKER_RECALL, &worker->next.lease, NULL));
    }
}

void gf_agent_returned(struct gf_agent *agent, struct worker *worker)
{
    if (worker->next.lease)
        gf_agent_tell(agent, GF_MESSAGE(GF_RETURNED, &worker->next.lease, NULL));
    worker->next.lease = 0;
}

static void give_back(struct gf_agent *agent, const struct gf_message *message)
{
    const struct gf_order *order = message->body;

    gf_agent_tell(agent, GF_MESSAGE(GF_RETURNED, &order->lease, NULL));
}

void gf_agent_start_cold(struct gf_agent *agent, const struct gf_message *order, const char *reason)
{
    struct worker *worker = may_start(agent) ? gf_workers_find(agent, order) : NULL;

    if (worker) {
        free(worker->cold_reason);
        worker->cold_reason = gf_strdup_or_null(reason);
        run(agent, worker, order);
    } else {
        give_back(agent, order);
    }
}

void gf_agent_start_warm(struct gf_agent *agent, const struct gf_message *order, int fd,
                         pid_t guard)
{
    if (may_start(agent)) {
        run(agent, gf_workers_adopt(agent, order, fd, guard), order);
    } else {
        close(fd);
        give_back(agent, order);
    }
}

void gf_agent_start(struct gf_agent *agent, const struct gf_message *message)
{
    const struct gf_order *order = message->body;

    if (agent->warming && !order->cold && may_start(agent))
        gf_warming_start(agent, message);
    else
        gf_agent_start_cold(agent, message, agent->warming ? "it has warm=no" : NULL);
}

/* With --preload, a successor takes over the place, but maybe on another worker. */
static void start_in_place(struct gf_agent *agent, const struct place *place,
                           struct gf_order *order, struct gf_message *message)
{
    order->slot = place->slot;
    order->cores = place->cores;
    order->threads = place->threads;
    message->body = order;
    message->texts[GF_ORDER_SLOTS] = place->slots;
    message->texts[GF_ORDER_CPUS] = place->cpus;
    message->texts[GF_ORDER_NUMA_NODES] = place->numa_nodes;
    gf_agent_start(agent, message);
}

static void report(struct gf_agent *agent, struct worker *worker, struct gf_ended *ended,
                   const struct gf_message *message)
{
    struct gf_message end = *message;
    struct gf_message next = {0};
    struct gf_order order = {0};

    end.type = GF_ENDED;
    end.body = ended;
    end.body_size = sizeof *ended;
    if (!worker->forked)
        end.texts[GF_TEXT_COLD_REASON] = worker->cold_reason;
    if (worker->watch)
        ended->flags |=
            gf_telemetry_finish(agent->telemetry, worker->watch, gf_monotonic_us(), &ended->usage);
    worker->watch = NULL;
    worker->order.lease = 0;
    worker->unkillable = ended->flags & GF_FLAG_UNKILLABLE;
    agent->short_tasks = ended->wall_us < GF_SHORT_TASK_US;

    if (ended->successor) {
        note_start(agent, worker, &worker->next);
        worker->next.lease = 0;
    }
    gf_agent_returned(agent, worker);

    /* After anything but a success the master decides, since the card may be at fault. */
    if (!ended->successor && ended->outcome == GF_OUTCOME_DONE && !worker->unkillable &&
        may_start(agent) && gf_backlog_take(agent, worker->order.kind, &order, &next)) {
        ended->successor = order.lease;
        if (!agent->warming)
            run(agent, worker, &next);
    }
    gf_agent_tell(agent, &end);
    if (worker->forked)
        shutdown(worker->fd, SHUT_WR);
    if (ended->successor && agent->warming)
        start_in_place(agent, &worker->place, &order, &next);
}

static void report_message(struct gf_agent *agent, struct worker *worker,
                           const struct gf_message *message)
{
    struct gf_ended ended = *(const struct gf_ended *)message->body;

    report(agent, worker, &ended, message);
}

static void report_held_end(struct gf_agent *agent, struct worker *worker)
{
    struct gf_buffer held = worker->held_end;
    struct gf_message message;

    worker->held_end = (struct gf_buffer){0};
    gf_message_next(&held, &(size_t){0}, &message);
    report_message(agent, worker, &message);
    gf_buffer_free(&held);
}

/* The end is held back while the cards' counters are read, so that the next task cannot add to
 * them. That cannot be helped if the worker has already gone on to the next. */
void gf_agent_ended(struct gf_agent *agent, struct worker *worker, const struct gf_message *message)
{
    const struct gf_ended *ended = message->body;
    int64_t now_us = gf_monotonic_us();

    if (worker->watch && !ended->successor) {
        gf_telemetry_end(agent->telemetry, worker->watch, now_us,
                         ended->outcome == GF_OUTCOME_FAILED);
        if (!gf_telemetry_is_complete(agent->telemetry, worker->watch, now_us)) {
            gf_message_put(&worker->held_end, message);
            agent->announce_us = GF_MIN(agent->announce_us, now_us + READING_POLL_US);
            return;
        }
    }
    report_message(agent, worker, message);
}

/* A busy worker has been killed. If its guard was too, the task's processes are still at large. */
void gf_agent_lost(struct gf_agent *agent, struct worker *worker)
{
    if (worker->held_end.length)
        report_held_end(agent, worker);
    if (!worker->order.lease)
        return;

    struct gf_ended ended = GF_ENDED_UNSEEN(worker->order.lease, worker->start_us);

    if (worker->unkillable ||
        (!worker->cleared_up &&
         !gf_sweep(gf_env_get(&agent->env, GF_SESSION_VARIABLE), worker->order.task_id, 0)))
        ended.flags |= GF_FLAG_UNKILLABLE;
    report(agent, worker, &ended, GF_SIGNAL(GF_WORKER_ENDED));
}

static void release_ends(struct gf_agent *agent, int64_t now_us)
{
    for (size_t i = 0; i < agent->workers.count; i++) {
        struct worker *worker = agent->workers.items[i];

        if (!worker->held_end.length)
            continue;
        if (gf_telemetry_is_complete(agent->telemetry, worker->watch, now_us))
            report_held_end(agent, worker);
        else
            agent->announce_us = GF_MIN(agent->announce_us, now_us + READING_POLL_US);
    }
}

/* Tells the master of the ends and the starts that are due. */
void gf_agent_announce(struct gf_agent *agent, int64_t now_us)
{
    agent->announce_us = GF_NEVER;
    release_ends(agent, now_us);
    for (size_t i = 0; i < agent->workers.count; i++) {
        struct worker *worker = agent->workers.items[i];
        int64_t due_us = worker->start_us + (agent->short_tasks ? GF_SHORT_TASK_US : 0);

        if (!worker->order.lease || worker->announced)
            continue;
        worker->announced = now_us >= due_us;
        if (worker->announced)
            gf_agent_tell(agent,
                          GF_MESSAGE(GF_RUNNING,
                                     (&(struct gf_started){worker->order.lease, worker->start_us}),
                                     NULL));
        else
            agent->announce_us = GF_MIN(agent->announce_us, due_us);
    }
}

void gf_agent_stop_tasks(struct gf_agent *agent, struct gf_worker_stop stop)
{
    for (size_t i = 0; i < agent->workers.count; i++) {
        struct worker *worker = agent->workers.items[i];

        if (worker->order.lease &&
            (!stop.lease || stop.lease == worker->order.lease || stop.lease == worker->next.lease))
            gf_workers_send(worker, GF_MESSAGE(GF_WORKER_STOP, &stop, NULL));
    }
}
