/* Joins the agent's modules. The leases decide; this file carries out what they decide, and brings
 * them what the master, the workers and the threads say. */
#include "gpufarm/worker/agent.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/batch/job.h"
#include "gpufarm/schedule/scheduler.h"
#include "gpufarm/transport/transport.h"
#include "gpufarm/worker/leases.h"
#include "gpufarm/worker/worker.h"
#include "heartbeat.h"
#include "sweep.h"
#include "warming.h"
#include "workers.h"

/* Cards' samples and imports that hang are noticed at least this often. */
#define MAX_SLEEP_US GF_SECOND
#define READING_POLL_US 200

/* The entries of the poll array. The workers' follow. */
enum { THREADS = GF_AGENT_WATCHES, WARMING, WORKERS };

struct gf_agent {
    const struct gf_devices *devices;
    struct gf_transport *transport;
    struct gf_setting setting;
    char *anchor;
    struct gf_heartbeat *heartbeat;
    struct gf_threads *threads;
    struct gf_leases *leases;
    struct gf_workers *workers;
    struct gf_warming *warming; /* NULL without --preload */

    GF_ARRAY(struct pollfd) fds;
    struct gf_buffer news; /* messages from workers, threads and cards */
    bool awaits_reading;
    bool interrupted;
    enum { SETTLING, READY, FINISHING, FINISHED } phase;
};

static void tell_master(void *context, const struct gf_message *message)
{
    const struct gf_agent *agent = context;

    gf_transport_send(agent->transport, GF_MASTER_RANK, message);
}

static void tell_worker(void *context, uint64_t lease, const struct gf_message *message)
{
    const struct gf_agent *agent = context;

    gf_workers_tell(agent->workers, lease, message);
}

static bool start_cold(struct gf_agent *agent, const struct gf_message *order)
{
    struct gf_error err;

    if (gf_workers_run(agent->workers, order, &err) == 0)
        return true;
    tell_master(agent, &(struct gf_message){GF_TROUBLE, .texts = {err.text}});
    return false;
}

static enum gf_start_result start(void *context, const struct gf_message *order,
                                  uint64_t predecessor)
{
    struct gf_agent *agent = context;
    struct gf_message cold = *order;

    (void)predecessor;
    if (agent->warming && !((const struct gf_order *)order->body)->cold) {
        gf_warming_add(agent->warming, order);
        return GF_START_DEFERRED;
    }
    cold.texts[GF_ORDER_COLD_REASON] = agent->warming ? "it has warm=no" : NULL;
    return start_cold(agent, &cold) ? GF_START_RUNNING : GF_START_FAILED;
}

static void start_deferred(struct gf_agent *agent, struct gf_warm_start *ready)
{
    uint64_t lease = ((const struct gf_order *)ready->order->body)->lease;

    if (!gf_leases_confirm(agent->leases, lease, gf_monotonic_us())) {
        close(ready->socket);
    } else if (ready->socket >= 0) {
        gf_workers_adopt(agent->workers, ready->order, ready->socket, ready->guard);
    } else if (!start_cold(agent, ready->order)) {
        gf_leases_returned(agent->leases, lease);
        gf_leases_drain(agent->leases);
    }
    free(ready->order);
}

struct gf_agent *gf_agent_create(const struct gf_terms *terms, const struct gf_devices *devices,
                                 char *const *environment, struct gf_transport *transport,
                                 const int watched[GF_AGENT_WATCHES])
{
    struct gf_agent *agent = gf_alloc(1, sizeof *agent);
    struct gf_leases_ops ops = {tell_master, start, tell_worker, .prefetch = !terms->preload};

    *agent = (struct gf_agent){devices, transport, .setting.terms = terms};
    gf_environment_init(&agent->setting.env, environment);
    agent->anchor = gf_anchor_create(&agent->setting.env);
    agent->heartbeat = gf_heartbeat_create(transport, terms->silence_us);
    agent->threads = gf_threads_create();
    agent->leases = gf_leases_create(ops, agent, terms->grace_us);
    agent->workers = gf_workers_create(&agent->setting, agent->threads);
    agent->warming = terms->preload ? gf_warming_create(&agent->setting) : NULL;
    for (int i = 0; i < GF_AGENT_WATCHES; i++)
        GF_PUSH(agent->fds, (struct pollfd){watched[i], POLLIN, 0});
    GF_PUSH(agent->fds, (struct pollfd){gf_threads_fd(agent->threads), POLLIN, 0});
    GF_PUSH(agent->fds,
            (struct pollfd){agent->warming ? gf_warming_fd(agent->warming) : -1, POLLIN, 0});
    return agent;
}

void gf_agent_destroy(struct gf_agent *agent)
{
    gf_workers_destroy(agent->workers);
    gf_warming_destroy(agent->warming);
    gf_leases_destroy(agent->leases);
    gf_threads_destroy(agent->threads);
    gf_cards_close(agent->setting.cards);
    gf_anchor_remove(agent->anchor);
    gf_env_free(&agent->setting.env);
    gf_buffer_free(&agent->news);
    free(agent->setting.welcome);
    free(agent->heartbeat);
    free(agent->fds.items);
    free(agent);
}

void gf_agent_signal(struct gf_agent *agent, int signal_number)
{
    bool impatient = signal_number == SIGINT && agent->interrupted;
    int64_t grace_us = impatient ? 0 : agent->setting.terms->grace_us;

    agent->interrupted |= signal_number == SIGINT;
    tell_master(agent, GF_MESSAGE(GF_SIGNALLED, &signal_number, NULL));
    gf_agent_receive(agent, GF_MESSAGE(GF_STOP, &grace_us, NULL));
}

/* Launchers carry on in some other directory where the right one is missing. */
static int find_shared_folders(const char *const *texts, struct gf_error *err)
{
    const char *directory = texts[GF_WELCOME_DIRECTORY], *run_dir = texts[GF_WELCOME_RUN_DIR];
    const char *missing = chdir(directory) < 0        ? directory
                          : access(run_dir, F_OK) < 0 ? run_dir
                                                      : NULL;

    return missing ? gf_fail_errno(err, "every node must see the same files, but %s cannot use %s",
                                   texts[GF_WELCOME_HOST], missing)
                   : 0;
}

static int sweep_dead_sessions(const char *tokens, int64_t grace_us, struct gf_error *err)
{
    GF_AUTO_FREE char *list = gf_strdup(tokens);
    char *rest = list;
    int result = 0;

    for (const char *token; (token = strsep(&rest, "\n")) && *token;)
        if (!gf_sweep_session(token, grace_us + GF_SECOND))
            result = gf_fail(err, "a process of an earlier start of this run cannot be killed");
    return result;
}

/* In a thread. The loop leaves the cards alone until it has the answer, GF_READY. */
static void settle_in(void *context, const struct gf_message *welcome, struct gf_buffer *answers)
{
    struct gf_agent *agent = context;
    struct gf_setting *setting = &agent->setting;
    bool is_remote = gf_transport_rank(agent->transport) != GF_MASTER_RANK;
    struct gf_set occupied_slots = {0};
    struct gf_error err;

    if (sweep_dead_sessions(welcome->texts[GF_WELCOME_DEAD_TOKENS], setting->terms->grace_us,
                            &err) < 0 ||
        (is_remote && find_shared_folders(welcome->texts, &err) < 0))
        gf_message_put(answers, &(struct gf_message){GF_TROUBLE, .texts = {err.text}});
    setting->cards = gf_cards_open(agent->devices, setting->welcome, &occupied_slots);
    gf_message_put(answers, GF_MESSAGE(GF_READY, &occupied_slots, NULL));
}

void gf_agent_receive(struct gf_agent *agent, const struct gf_message *message)
{
    if (message->type == GF_ENVIRONMENT) {
        gf_environment_adopt(&agent->setting.env, message);
    } else if (message->type == GF_WELCOME) {
        gf_environment_welcome(&agent->setting.env, message);
        agent->setting.welcome = gf_message_copy(message);
        gf_threads_run(agent->threads, settle_in, agent, message);
    } else if (message->type == GF_ECHO) {
        int64_t expiry_us =
            gf_heartbeat_hear_echo(agent->heartbeat, *(const int64_t *)message->body);

        gf_leases_renew(agent->leases, expiry_us);
        gf_workers_renew(agent->workers, expiry_us);
    } else if (message->type == GF_CHECK) {
        gf_threads_run(agent->threads, gf_cards_check, agent->setting.cards, message);
    } else if (message->type == GF_FINISH) {
        agent->phase = FINISHING;
        gf_workers_dismiss(agent->workers);
    } else {
        gf_leases_receive(agent->leases, message, gf_monotonic_us());
    }
}

static void hear(struct gf_agent *agent, const struct gf_message *message)
{
    if (message->type == GF_ENDED) {
        gf_leases_ended(agent->leases, message, gf_monotonic_us());
    } else if (message->type == GF_RETURNED) {
        gf_leases_returned(agent->leases, *(const uint64_t *)message->body);
    } else if (message->type == GF_READY) {
        agent->phase = READY;
        gf_heartbeat_start(agent->heartbeat, message->body);
    } else {
        tell_master(agent, message);
        if (message->type == GF_TROUBLE)
            gf_leases_drain(agent->leases);
    }
}

/* Does what is due, and returns when the next thing is. */
static int64_t tend(struct gf_agent *agent)
{
    struct gf_warm_start ready;

    while (agent->warming &&
           gf_warming_next(agent->warming, gf_leases_active(agent->leases), &ready))
        start_deferred(agent, &ready);
    if (agent->phase == FINISHING && !gf_workers_count(agent->workers)) {
        tell_master(agent, GF_SIGNAL(GF_BYE));
        agent->phase = FINISHED;
    }

    int64_t now_us = gf_monotonic_us();
    int64_t announce_us = gf_leases_tend(agent->leases, now_us);
    int64_t beat_us = gf_heartbeat_tend(agent->heartbeat, now_us);

    return GF_MIN(GF_MIN(announce_us, beat_us),
                  now_us + (agent->awaits_reading ? READING_POLL_US : MAX_SLEEP_US));
}

static void gather_news(struct gf_agent *agent)
{
    const struct pollfd *fds = agent->fds.items;
    struct gf_message message;

    agent->awaits_reading = gf_workers_serve(agent->workers, fds + WORKERS, &agent->news);
    if (fds[THREADS].revents)
        gf_threads_collect(agent->threads, &agent->news);
    if (fds[WARMING].revents)
        gf_warming_update(agent->warming);
    if (agent->phase == READY)
        gf_cards_report(agent->setting.cards, &agent->news);
    for (size_t offset = 0; gf_message_next(&agent->news, &offset, &message);)
        hear(agent, &message);
    gf_buffer_clear(&agent->news);
}

unsigned gf_agent_wait(struct gf_agent *agent, int64_t timeout_us)
{
    int64_t due_us = tend(agent);
    bool is_remote = gf_transport_rank(agent->transport) != GF_MASTER_RANK;

    gf_transport_flush(agent->transport, is_remote && gf_leases_can_batch(agent->leases));

    int64_t patience_us = gf_transport_patience_us(agent->transport);
    int64_t before_us = gf_monotonic_us();
    size_t count = WORKERS + gf_workers_count(agent->workers);
    unsigned readable = 0;

    timeout_us = GF_MAX(GF_MIN(GF_MIN(timeout_us, patience_us), due_us - before_us), 0);
    GF_RESERVE(agent->fds, count);
    gf_workers_watch(agent->workers, agent->fds.items + WORKERS);
    gf_poll(agent->fds.items, count, timeout_us);

    int64_t now_us = gf_monotonic_us();

    if (now_us - before_us - timeout_us > GF_FROZEN_US)
        gf_heartbeat_note_suspension(agent->heartbeat, now_us);
    gather_news(agent);
    for (int i = 0; i < GF_AGENT_WATCHES; i++)
        readable |= (unsigned)(agent->fds.items[i].revents != 0) << i;
    return readable;
}

bool gf_agent_is_cut_off(const struct gf_agent *agent)
{
    return gf_heartbeat_is_overdue(agent->heartbeat, agent->phase >= FINISHING);
}
