/* An agent's life, and its side of the conversation with the master. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gpufarm/node/telemetry.h"
#include "gpufarm/schedule/scheduler.h"
#include "gpufarm/transport/transport.h"
#include "state.h"

/* The master takes the quickest of these first heartbeats to align the clocks. */
#define OPENING_HEARTBEATS 6
#define HEARTBEATS_PER_SILENCE 8
#define MAX_HEARTBEAT_INTERVAL_US (2 * GF_SECOND)

/* Before the welcome, the master may be reading stdin or waiting out a dead farm's lock. */
#define WELCOME_PATIENCE_US (1800 * GF_SECOND)

/* At the end it may be waiting for the disk, and a rank that left would have it killed. */
#define FAREWELL_SILENCES 5

#define CHORES_INTERVAL_US (250 * GF_MILLISECOND)
#define CHECKING_INTERVAL_US (5 * GF_MILLISECOND)

static bool is_remote(const struct gf_agent *agent)
{
    return gf_transport_rank(agent->transport) != GF_MASTER_RANK;
}

struct gf_agent *gf_agent_create(const struct gf_terms *terms, const struct gf_devices *devices,
                                 char *const *environment, struct gf_transport *transport)
{
    struct gf_agent *agent = gf_alloc(1, sizeof *agent);

    *agent = (struct gf_agent){.terms = terms,
                               .devices = devices,
                               .transport = transport,
                               .worker_path = gf_helper_path(GF_WORKER_NAME),
                               .announce_us = GF_NEVER,
                               .heartbeat_us = GF_NEVER,
                               .expiry_us = GF_NEVER,
                               .cut_off_us = GF_NEVER};
    if (is_remote(agent))
        agent->cut_off_us = gf_monotonic_us() + WELCOME_PATIENCE_US;
    gf_environment_init(&agent->env, environment);
    agent->anchor = gf_anchor_create(&agent->env);
    if (terms->preload)
        gf_warming_init(agent);
    return agent;
}

void gf_agent_destroy(struct gf_agent *agent)
{
    if (!agent)
        return;
    for (size_t i = 0; i < agent->workers.count; i++) {
        struct worker *worker = agent->workers.items[i];

        if (worker->watch)
            gf_telemetry_finish(agent->telemetry, worker->watch, gf_monotonic_us(),
                                &GF_USAGE_UNKNOWN);
        gf_workers_free(worker);
    }
    gf_warming_free(agent);
    gf_cards_stop(agent);
    gf_anchor_remove(agent->anchor);
    gf_env_free(&agent->env);
    gf_buffer_free(&agent->backlog);
    free(agent->workers.items);
    free(agent->fds.items);
    free(agent->tags.items);
    free(agent->worker_path);
    free(agent->welcome);
    free(agent->run_dir);
    free(agent->host);
    free(agent);
}

void gf_agent_tell(struct gf_agent *agent, const struct gf_message *message)
{
    gf_transport_send(agent->transport, GF_MASTER_RANK, message);
}

static void stop_starting(struct gf_agent *agent)
{
    agent->stopping = true;
    gf_agent_recall(agent, 0);
}

void gf_agent_complain(struct gf_agent *agent, const char *text)
{
    gf_agent_tell(agent, &(struct gf_message){GF_TROUBLE, .texts = {text}});
    stop_starting(agent);
}

static void stop(struct gf_agent *agent, int64_t grace_us)
{
    stop_starting(agent);
    gf_warming_return(agent, 0);
    gf_agent_stop_tasks(agent, (struct gf_worker_stop){0, GF_OUTCOME_INTERRUPTED, grace_us});
}

void gf_agent_signal(struct gf_agent *agent, int signal_number)
{
    bool impatient = signal_number == SIGINT && agent->interrupted;

    agent->interrupted |= signal_number == SIGINT;
    gf_agent_tell(agent, GF_MESSAGE(GF_SIGNALLED, &signal_number, NULL));
    stop(agent, impatient ? 0 : agent->terms->grace_us);
}

static void heartbeat(struct gf_agent *agent)
{
    int64_t now_us = gf_monotonic_us();

    gf_agent_tell(agent, GF_MESSAGE(GF_HEARTBEAT, &now_us, NULL));
    agent->heartbeat_us = now_us + GF_MIN(agent->terms->silence_us / HEARTBEATS_PER_SILENCE,
                                          MAX_HEARTBEAT_INTERVAL_US);
}

static void say_ready(struct gf_agent *agent)
{
    gf_agent_tell(agent, GF_MESSAGE(GF_READY, &agent->occupied_slots, NULL));
}

static void sweep_dead_sessions(struct gf_agent *agent, const char *tokens)
{
    char *list = gf_strdup(tokens), *rest = list;

    for (const char *token; (token = strsep(&rest, "\n")) && *token;)
        if (!gf_sweep(token, 0, agent->terms->grace_us + GF_SECOND))
            gf_agent_complain(agent, "a process of an earlier start of this run cannot be killed");
    free(list);
}

/* Launchers carry on in some other directory where the right one is missing. */
static void find_shared_folders(struct gf_agent *agent, const char *directory)
{
    const char *missing = chdir(directory) < 0               ? directory
                          : access(agent->run_dir, F_OK) < 0 ? agent->run_dir
                                                             : NULL;
    struct gf_error err;

    if (missing) {
        gf_fail_errno(&err, "every node must see the same files, but %s cannot use %s", agent->host,
                      missing);
        gf_agent_complain(agent, err.text);
    }
}

static void settle_in(struct gf_agent *agent, const struct gf_message *message)
{
    agent->welcome = memcpy(gf_alloc(1, message->body_size), message->body, message->body_size);
    agent->run_dir = gf_strdup(message->texts[GF_WELCOME_RUN_DIR]);
    agent->host = gf_strdup(message->texts[GF_WELCOME_HOST]);
    gf_env_export(&agent->env, "GPUFARM_RUN_DIR", agent->run_dir);
    gf_env_set(&agent->env, GF_SESSION_VARIABLE, message->texts[GF_WELCOME_TOKEN]);

    /* Python would hold its output back from a live log, and lose it when the task is stopped. */
    if (!gf_env_get(&agent->env, "PYTHONUNBUFFERED"))
        gf_env_export(&agent->env, "PYTHONUNBUFFERED", "1");
    if (is_remote(agent))
        find_shared_folders(agent, message->texts[GF_WELCOME_DIRECTORY]);
    sweep_dead_sessions(agent, message->texts[GF_WELCOME_DEAD_TOKENS]);
    gf_cards_start(agent, message->texts[GF_WELCOME_TOKEN]);
    if (is_remote(agent))
        heartbeat(agent);
    else
        say_ready(agent);
}

/* The time is that of the heartbeat, not of the echo, which may have been long on its way. */
static void hear_echo(struct gf_agent *agent, int64_t heartbeat_us)
{
    agent->expiry_us = heartbeat_us + agent->terms->silence_us;
    agent->cut_off_us = GF_MAX(agent->expiry_us, gf_monotonic_us() + GF_MILLISECOND);
    for (size_t i = 0; i < agent->workers.count; i++)
        if (agent->workers.items[i]->order.lease)
            gf_workers_renew(agent, agent->workers.items[i]);
    if (++agent->echoes < OPENING_HEARTBEATS)
        heartbeat(agent);
    else if (agent->echoes == OPENING_HEARTBEATS)
        say_ready(agent);
}

static void cancel(struct gf_agent *agent, uint64_t lease)
{
    gf_agent_recall(agent, lease);
    gf_warming_return(agent, lease);
    gf_agent_stop_tasks(
        agent, (struct gf_worker_stop){lease, GF_OUTCOME_CANCELLED, agent->terms->grace_us});
}

/* Each worker finishes its logs and leaves, and that closes its socket. */
static void finish(struct gf_agent *agent)
{
    agent->finishing = true;
    gf_warming_return(agent, 0);
    for (size_t i = 0; i < agent->workers.count; i++)
        shutdown(agent->workers.items[i]->fd, SHUT_WR);
}

void gf_agent_receive(struct gf_agent *agent, const struct gf_message *message)
{
    switch (message->type) {
    case GF_WELCOME:
        settle_in(agent, message);
        break;
    case GF_ENVIRONMENT:
        gf_environment_adopt(&agent->env, message);
        break;
    case GF_ECHO:
        hear_echo(agent, *(const int64_t *)message->body);
        break;
    case GF_START:
        gf_agent_start(agent, message);
        break;
    case GF_LEASE:
        gf_backlog_add(agent, message);
        if (agent->stopping)
            gf_agent_recall(agent, 0);
        break;
    case GF_RECALL:
        gf_agent_recall(agent, *(const uint64_t *)message->body);
        break;
    case GF_CANCEL:
        cancel(agent, *(const uint64_t *)message->body);
        break;
    case GF_CHECK:
        gf_cards_check(agent, *(const int *)message->body);
        agent->chores_us = 0;
        break;
    case GF_STOP:
        stop(agent, *(const int64_t *)message->body);
        break;
    case GF_FINISH:
        finish(agent);
        break;
    }
}

void gf_agent_watch(struct gf_agent *agent, int fd, unsigned tag)
{
    agent->fds.count = agent->tags.count;
    GF_PUSH(agent->fds, (struct pollfd){fd, POLLIN, 0});
    GF_PUSH(agent->tags, tag);
}

static void do_chores(struct gf_agent *agent, int64_t now_us)
{
    if (now_us >= agent->announce_us)
        gf_agent_announce(agent, now_us);
    if (now_us >= agent->heartbeat_us)
        heartbeat(agent);
    if (now_us >= agent->chores_us) {
        gf_cards_report(agent);
        gf_warming_tend(agent, false);
        agent->chores_us =
            now_us + (agent->checks.count ? CHECKING_INTERVAL_US : CHORES_INTERVAL_US);
    }
    if (agent->finishing && !agent->workers.count && !agent->said_bye) {
        gf_agent_tell(agent, GF_SIGNAL(GF_BYE));
        agent->said_bye = true;
    }
}

unsigned gf_agent_wait(struct gf_agent *agent, int64_t timeout_us)
{
    int64_t before_us = gf_monotonic_us();
    int64_t due_us = GF_MIN(GF_MIN(agent->announce_us, agent->heartbeat_us), agent->chores_us);

    if (agent->finishing && !agent->workers.count && !agent->said_bye)
        due_us = before_us;
    timeout_us = GF_MAX(GF_MIN(timeout_us, due_us - before_us), 0);

    gf_agent_feed(agent);

    unsigned tags = gf_workers_poll(agent, timeout_us);
    int64_t now_us = gf_monotonic_us();

    if (now_us - before_us - timeout_us > GF_FROZEN_US)
        agent->cut_off_us = GF_MAX(agent->cut_off_us, now_us + GF_FROZEN_US);
    do_chores(agent, now_us);
    return tags;
}

bool gf_agent_has_prefetched(const struct gf_agent *agent)
{
    return agent->short_tasks && !agent->stopping &&
           agent->backlog_count > 2 * agent->workers.count;
}

bool gf_agent_is_cut_off(const struct gf_agent *agent)
{
    int64_t patience_us = agent->finishing ? FAREWELL_SILENCES * agent->terms->silence_us : 0;

    return agent->cut_off_us != GF_NEVER && gf_monotonic_us() - patience_us > agent->cut_off_us;
}
