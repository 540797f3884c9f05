/* The worker processes of one rank: made when first needed, and kept for the same place. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/node/telemetry.h"
#include "state.h"

static void flush(struct worker *worker)
{
    ssize_t sent =
        send(worker->fd, worker->out.data, worker->out.length, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (sent >= 0 || errno != EAGAIN)
        gf_buffer_drop(&worker->out, sent < 0 ? worker->out.length : (size_t)sent);
}

void gf_workers_send(struct worker *worker, const struct gf_message *message)
{
    gf_message_put(&worker->out, message);
    flush(worker);
}

/* Workers keep the deadline themselves, so that tasks end even if it is this rank that hangs. */
void gf_workers_renew(struct gf_agent *agent, struct worker *worker)
{
    if (worker->expiry_us != agent->expiry_us) {
        worker->expiry_us = agent->expiry_us;
        gf_workers_send(worker, GF_MESSAGE(GF_WORKER_EXPIRY, &worker->expiry_us, NULL));
    }
}

static struct worker *add(struct gf_agent *agent, int fd, pid_t guard)
{
    struct worker *worker = gf_alloc(1, sizeof *worker);

    *worker = (struct worker){.guard = guard, .fd = fd, .expiry_us = GF_NEVER};
    GF_PUSH(agent->workers, worker);
    return worker;
}

static struct worker *create(struct gf_agent *agent, struct gf_error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        gf_fail_errno(err, "cannot make a socket for a worker");
        return NULL;
    }

    pid_t guard = gf_start_program(
        (const char *[]){agent->worker_path, NULL}, agent->env.entries.items,
        (int[]){-1, -1, STDERR_FILENO, [GF_WORKER_SOCKET] = ends[1]}, GF_WORKER_SOCKET + 1, err);

    close(ends[1]);
    if (guard < 0) {
        close(ends[0]);
        return NULL;
    }
    return add(agent, ends[0], guard);
}

static void move(struct gf_agent *agent, struct worker *worker, const struct gf_message *order)
{
    struct gf_worker_place place = {.logs = agent->terms->logs,
                                    .session = agent->welcome->session,
                                    .grace_us = agent->terms->grace_us};
    struct gf_buffer entries = {0};

    gf_place_free(&worker->place);
    gf_place_init(&worker->place, agent, order);
    gf_env_pack(&worker->place.env, &entries);
    gf_message_put(&worker->out, &(struct gf_message){
                                     GF_WORKER_ENVIRONMENT, entries.data, entries.length, {NULL}});
    gf_buffer_free(&entries);
    gf_set_parse(worker->place.cpus, &place.cpus);
    gf_set_parse(worker->place.numa_nodes, &place.numa_nodes);
    gf_message_put(&worker->out, GF_MESSAGE(GF_WORKER_PLACE, &place, agent->run_dir, agent->host));
}

/* An idle worker in the order's place; NULL, after telling the master why, if none can be had. */
struct worker *gf_workers_find(struct gf_agent *agent, const struct gf_message *order)
{
    struct worker *idle = NULL;
    struct gf_error err;

    for (size_t i = 0; i < agent->workers.count; i++) {
        struct worker *worker = agent->workers.items[i];

        if (worker->order.lease || worker->unkillable || worker->forked)
            continue;
        if (gf_place_matches(&worker->place, order))
            return worker;
        if (!idle || worker->start_us < idle->start_us)
            idle = worker;
    }
    if (!idle && !(idle = create(agent, &err))) {
        gf_agent_complain(agent, err.text);
        return NULL;
    }
    move(agent, idle, order);
    return idle;
}

struct worker *gf_workers_adopt(struct gf_agent *agent, const struct gf_message *order, int fd,
                                pid_t guard)
{
    struct worker *worker = add(agent, fd, guard);

    worker->forked = true;
    move(agent, worker, order);
    return worker;
}

void gf_workers_free(struct worker *worker)
{
    free(worker->cold_reason);
    close(worker->fd);
    gf_buffer_free(&worker->in);
    gf_buffer_free(&worker->out);
    gf_buffer_free(&worker->held_end);
    gf_place_free(&worker->place);
    free(worker);
}

/* Returns false once the worker and its guard have both gone. */
static bool listen_to(struct gf_agent *agent, struct worker *worker)
{
    bool open = gf_read_some(worker->fd, &worker->in) > 0;
    struct gf_message message;
    size_t offset = 0;

    while (gf_message_next(&worker->in, &offset, &message)) {
        if (message.type == GF_WORKER_ENDED) {
            gf_agent_ended(agent, worker, &message);
        } else if (message.type == GF_WORKER_RETURNED) {
            gf_agent_returned(agent, worker);
        } else if (message.type == GF_WORKER_ASK_CARD) {
            if (worker->watch && gf_telemetry_is_computing(agent->telemetry, worker->watch))
                gf_workers_send(worker, GF_SIGNAL(GF_WORKER_CARD_BUSY));
        } else if (message.type == GF_WORKER_TROUBLE) {
            gf_agent_complain(agent, message.texts[0]);
        } else {
            worker->cleared_up = *(const bool *)message.body;
            worker->unkillable = !worker->cleared_up;
        }
    }
    gf_buffer_drop(&worker->in, offset);
    return open;
}

static void bury(struct gf_agent *agent, size_t index)
{
    struct worker *worker = agent->workers.items[index];

    if (worker->order.lease)
        gf_agent_lost(agent, worker);
    if (!worker->forked)
        waitpid(worker->guard, NULL, 0);
    gf_workers_free(worker);
    agent->workers.items[index] = agent->workers.items[--agent->workers.count];
}

unsigned gf_workers_poll(struct gf_agent *agent, int64_t timeout_us)
{
    size_t watched = agent->tags.count;
    unsigned tags = 0;

    agent->fds.count = watched;
    for (size_t i = 0; i < agent->workers.count; i++) {
        const struct worker *worker = agent->workers.items[i];

        GF_PUSH(agent->fds,
                (struct pollfd){worker->fd, worker->out.length ? POLLIN | POLLOUT : POLLIN, 0});
    }
    GF_PUSH(agent->fds, (struct pollfd){gf_warming_fd(agent), POLLIN, 0});
    if (gf_poll(agent->fds.items, agent->fds.count, timeout_us) <= 0)
        return 0;
    for (size_t i = 0; i < watched; i++)
        if (agent->fds.items[i].revents)
            tags |= agent->tags.items[i];
    for (size_t i = agent->workers.count; i-- > 0;) {
        int events = agent->fds.items[watched + i].revents;

        if (events & POLLOUT)
            flush(agent->workers.items[i]);
        if (events & ~POLLOUT && !listen_to(agent, agent->workers.items[i]))
            bury(agent, i);
    }
    if (agent->fds.items[agent->fds.count - 1].revents)
        gf_warming_tend(agent, true);
    return tags;
}
