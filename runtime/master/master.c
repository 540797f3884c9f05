/* The phases of a run, and the master's watch over the other ranks. */
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "gpufarm/journal.h"
#include "gpufarm/lock.h"
#include "gpufarm/telemetry.h"
#include "housekeeper.h"
#include "provenance.h"
#include "state.h"

#define CHORES_INTERVAL_US (200 * GF_MILLISECOND)
#define RECORD_POLL_US (5 * GF_MILLISECOND)

/* A rank that is settling in may be ending a dead farm's tasks, or loading a slow driver. */
#define SETTLING_US (120 * GF_SECOND)

/* Once tasks run, an offset moves only by less than the gap between two of them. */
#define CLOCK_STEP_US 100
#define CLOCK_DRIFT_US (20 * GF_MILLISECOND)

static void enter(struct gf_master *master, enum phase phase)
{
    master->phase = phase;
    master->now_us = master->stepped_us = gf_monotonic_us();
    master->expected = 0;
    for (int rank = 0; rank < master->peer_count; rank++) {
        struct peer *peer = &master->peers[rank];

        peer->expected = !peer->lost && phase != RUNNING;
        master->expected += peer->expected;
        if (phase == GATHERING || phase == WELCOMING)
            peer->heard_us = master->now_us + SETTLING_US;
    }
}

struct gf_master *gf_master_create(const struct gf_config *config, struct gf_transport *transport)
{
    struct gf_master *master = gf_alloc(1, sizeof *master);

    *master = (struct gf_master){.config = config,
                                 .transport = transport,
                                 .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                 .unix_offset_us = gf_unix_us() - gf_monotonic_us(),
                                 .peer_count = gf_transport_size(transport),
                                 .plan.config = config,
                                 .stop_us = GF_NEVER,
                                 .keep_alive = config->keep_alive,
                                 .on_terminal = isatty(STDERR_FILENO)};
    master->peers = gf_alloc(master->peer_count, sizeof *master->peers);
    enter(master, GATHERING);
    return master;
}

void gf_master_destroy(struct gf_master *master)
{
    if (!master)
        return;
    for (int rank = 0; rank < master->peer_count; rank++)
        gf_buffer_free(&master->peers[rank].view);
    for (size_t i = 0; i < master->failures.count; i++)
        free(master->failures.items[i].description);
    gf_scheduler_destroy(master->sched);
    gf_map_free(&master->interruptions);
    gf_hosts_free(master);
    gf_plan_free(&master->plan);

    void *blocks[] = {master->peers,          master->attempts.items,   master->run_dir,
                      master->doubts.items,   master->unrecorded.items, master->stop_reason,
                      master->failures.items, master->reply.text.data,  master->slots.data,
                      master->cpus.data,      master->numa_nodes.data,  master->log.data};

    for (size_t i = 0; i < GF_COUNT(blocks); i++)
        free(blocks[i]);
    close(master->wake_fd);
    free(master);
}

int gf_master_wake_fd(const struct gf_master *master)
{
    return master->wake_fd;
}

int gf_master_exit_status(const struct gf_master *master)
{
    return master->exit_status;
}

void gf_master_broadcast(struct gf_master *master, const struct gf_message *message)
{
    for (int rank = 0; rank < master->peer_count; rank++)
        if (!master->peers[rank].lost)
            gf_transport_send(master->transport, rank, message);
}

static void stop_expecting(struct gf_master *master, struct peer *peer)
{
    master->expected -= peer->expected;
    peer->expected = false;
}

/* By now the rank has ended its own tasks, if it still lives. */
static void lose(struct gf_master *master, int rank)
{
    struct peer *peer = &master->peers[rank];
    size_t cursor = 0;

    gf_transport_send(master->transport, rank, GF_MESSAGE(GF_EXIT, &(bool){false}, NULL));
    peer->lost = master->any_lost = true;
    stop_expecting(master, peer);
    gf_console_clear(master);
    if (master->phase == GATHERING) {
        gf_say("rank %d never reported", rank);
        master->exit_status = GF_EXIT_BROKEN;
        return;
    }
    gf_say("lost rank %d on %s: not heard from for %s. Its tasks run elsewhere", rank,
           master->hosts.items[peer->host].layout->host,
           gf_show_duration(master->config->terms.silence_us).text);
    apply(master, (struct gf_event){GF_EVENT_RANK_LOST, .rank = rank});
    for (const struct gf_lease *lease; (lease = gf_scheduler_next_lease(master->sched, &cursor));)
        if (lease->placement.rank == rank)
            gf_results_abandon(master, lease);
}

static void watch_peers(struct gf_master *master)
{
    int64_t silence_us = master->config->terms.silence_us;

    for (int rank = 0; rank < master->peer_count; rank++) {
        const struct peer *peer = &master->peers[rank];
        bool said_bye = master->phase == FINISHING && !peer->expected;

        if (rank != GF_MASTER_RANK && !peer->lost && !said_bye &&
            master->now_us - GF_MAX(peer->heard_us, master->thawed_us) >
                silence_us + silence_us / 8 + GF_SECOND)
            lose(master, rank);
    }
}

/* The quickest pulse gives the offset, and then nothing appears to end after the master knew. */
static void hear_pulse(struct gf_master *master, int rank, const struct gf_message *message)
{
    struct peer *peer = &master->peers[rank];
    int64_t error_us = gf_monotonic_us() - *(const int64_t *)message->body - peer->clock_offset_us;

    if (!peer->pulses++ || (error_us < 0 && master->phase == WELCOMING))
        peer->clock_offset_us += error_us;
    else if (error_us < 0)
        peer->clock_offset_us += GF_MAX(error_us, -CLOCK_STEP_US);
    else if (error_us > CLOCK_DRIFT_US)
        peer->clock_offset_us += CLOCK_STEP_US;
    gf_transport_send(master->transport, rank,
                      &(struct gf_message){GF_ECHO, message->body, message->body_size, {NULL}});
}

static void hear_hello(struct gf_master *master, int rank, const struct gf_message *message)
{
    const char *file = message->texts[GF_HELLO_TASK_FILE], *own_file = master->config->task_file;

    gf_buffer_add(&master->peers[rank].view, message->body, message->body_size);
    if (master->exit_status)
        return;
    if (message->texts[GF_HELLO_FAILURE])
        gf_say("%s", message->texts[GF_HELLO_FAILURE]);
    else if (file && own_file && strcmp(file, own_file) != 0)
        gf_say("the ranks form one farm, but rank 0 was given %s and rank %d %s", own_file, rank,
               file);
    else
        return;
    master->exit_status = GF_EXIT_USAGE;
}

static void hear_ready(struct gf_master *master, int host, const struct gf_set *occupied)
{
    GF_EACH (slot, occupied) {
        char *name = gf_slot_name(master, host, slot);

        gf_say("%s is in use by a process that is not this farm's, and gets work last", name);
        apply(master, (struct gf_event){GF_EVENT_OCCUPIED, .node = host, .card = slot});
        free(name);
    }
}

static void hear_checked(struct gf_master *master, int host, int slot, const char *fault)
{
    if (fault && !master->hosts.items[host].slots[slot].fault)
        master->hosts.items[host].slots[slot].fault = gf_strdup(fault);
    apply(master,
          (struct gf_event){GF_EVENT_CHECKED, .node = host, .card = slot, .healthy = !fault});
}

static void hear_sample(struct gf_master *master, const struct peer *peer,
                        const struct gf_sample *sample)
{
    struct gf_sample_record record = {.host = master->hosts.items[peer->host].layout->host,
                                      .slot = sample->device,
                                      .unix_us = sample->time_us + peer->clock_offset_us +
                                                 master->unix_offset_us,
                                      .busy_percent = sample->busy_percent,
                                      .memory_bytes = sample->memory_bytes,
                                      .power_mw = sample->power_mw};

    gf_journal_append(master->journal, &(struct gf_record){GF_RECORD_SAMPLE, .sample = record},
                      false);
}

void gf_master_receive(struct gf_master *master, int from, const struct gf_message *message)
{
    struct peer *peer = &master->peers[from];

    if (peer->lost || master->phase == OVER)
        return;
    peer->heard_us = master->now_us = gf_monotonic_us();
    switch (message->type) {
    case GF_HELLO:
        hear_hello(master, from, message);
        peer->heard_us += SETTLING_US;
        stop_expecting(master, peer);
        break;
    case GF_PULSE:
        hear_pulse(master, from, message);
        break;
    case GF_READY:
        hear_ready(master, peer->host, message->body);
        stop_expecting(master, peer);
        break;
    case GF_RUNNING:
        gf_results_running(master, from, message->body);
        break;
    case GF_ENDED:
        gf_results_ended(master, from, message);
        break;
    case GF_RETURNED:
        apply(master,
              (struct gf_event){GF_EVENT_RETURNED, .lease = *(const uint64_t *)message->body});
        break;
    case GF_CHECKED:
        hear_checked(master, peer->host, *(const int *)message->body, message->texts[0]);
        break;
    case GF_SAMPLED:
        hear_sample(master, peer, message->body);
        break;
    case GF_SIGNALLED:
        gf_stopping_signalled(master, from, *(const int *)message->body);
        break;
    case GF_TROUBLE:
        gf_stopping_trouble(master, message->texts[0]);
        break;
    case GF_BYE:
        stop_expecting(master, peer);
        break;
    }
}

static void close_session(struct gf_master *master)
{
    struct gf_error err;

    master->exit_status = gf_stopping_exit_status(master);

    struct gf_finish_record finish = {master->now_us + master->unix_offset_us, master->exit_status,
                                      master->stop_reason};

    gf_provenance_record(&master->provenance, master->journal, true);
    gf_journal_append(master->journal, &(struct gf_record){GF_RECORD_FINISH, .finish = finish},
                      false);
    if (gf_journal_close(master->journal, &err) < 0) {
        gf_stopping_trouble(master, err.text);
        master->exit_status = GF_EXIT_BROKEN;
    }
    gf_console_summary(master);
}

static void end(struct gf_master *master)
{
    if (master->phase == FINISHING)
        close_session(master);
    gf_housekeeper_stop(master->housekeeper);
    gf_lock_release(master->lock);
    gf_stopping_requeue(master);
    gf_master_broadcast(master, GF_MESSAGE(GF_EXIT, &(bool){!master->any_lost}, NULL));
    master->phase = OVER;
}

static bool is_finished(const struct gf_master *master)
{
    if (master->reply.text.length)
        return false;
    if (master->stop_reason)
        return !gf_scheduler_progress(master->sched)->leases;
    return !master->keep_alive && !gf_scheduler_has_work(master->sched);
}

static void run(struct gf_master *master)
{
    gf_results_settle(master);
    gf_requests_serve(master);
    gf_stopping_review(master);
    master->put_off = !gf_master_dispatch(master);
    if (!master->put_off && is_finished(master)) {
        enter(master, FINISHING);
        gf_master_broadcast(master, GF_SIGNAL(GF_FINISH));
    }
}

static void do_chores(struct gf_master *master)
{
    master->next_chores_us = master->now_us + CHORES_INTERVAL_US;
    watch_peers(master);
    if (master->phase == RUNNING) {
        gf_provenance_record(&master->provenance, master->journal, false);
        gf_console_progress(master);
    }
}

int64_t gf_master_step(struct gf_master *master)
{
    master->now_us = gf_monotonic_us();
    if (master->now_us - master->stepped_us > GF_FROZEN_US)
        master->thawed_us = master->now_us;
    master->stepped_us = master->now_us;
    if (master->now_us >= master->next_chores_us && master->phase != OVER)
        do_chores(master);

    if (master->phase == GATHERING && !master->expected) {
        int status = master->exit_status ? master->exit_status : gf_master_begin(master);

        master->exit_status = GF_MAX(status, 0);
        if (status < 0)
            enter(master, WELCOMING);
        else
            end(master);
    }
    if (master->phase == WELCOMING && !master->expected)
        enter(master, RUNNING);
    if (master->phase == RUNNING)
        run(master);
    if (master->phase == FINISHING && !master->expected)
        end(master);
    return master->put_off || master->reply.text.length || master->unrecorded.count
               ? RECORD_POLL_US
               : master->next_chores_us - master->now_us;
}
