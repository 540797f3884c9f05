/* What the master hears from the ranks, and what it does when it hears nothing. */
#include <stdlib.h>
#include <string.h>

#include "gpufarm/node/telemetry.h"
#include "gpufarm/run/journal.h"
#include "state.h"

/* A rank that is settling in may be ending a dead farm's tasks, or loading a slow driver. */
#define SETTLING_US (120 * GF_SECOND)

/* Once tasks run, an offset moves only by less than the gap between two of them. */
#define CLOCK_STEP_US 100
#define CLOCK_DRIFT_US (GF_LONGEST_NAP_US + 10 * GF_MILLISECOND)

/* The phase that has just begun ends when every rank has answered. */
void gf_peers_expect(struct gf_master *master)
{
    for (int rank = 0; rank < master->peer_count; rank++) {
        struct peer *peer = &master->peers[rank];

        peer->expected = !peer->lost;
        master->expected += peer->expected;
        if (master->phase != FINISHING)
            peer->heard_us = master->now_us + SETTLING_US;
    }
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
        if (lease->rank == rank)
            gf_results_abandon(master, lease);
}

void gf_peers_watch(struct gf_master *master)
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

/* The quickest heartbeat gives the offset, and then nothing appears to end after the master knew.
 */
static void hear_heartbeat(struct gf_master *master, int rank, const struct gf_message *message)
{
    struct peer *peer = &master->peers[rank];
    int64_t error_us = gf_monotonic_us() - *(const int64_t *)message->body - peer->clock_offset_us;

    if (!peer->heartbeats++ || (error_us < 0 && master->phase == WELCOMING))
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

    gf_run_apply(master->plan.run, &(struct gf_record){GF_RECORD_SAMPLE, .sample = record});
    apply(master, (struct gf_event){sample->occupied ? GF_EVENT_OCCUPIED : GF_EVENT_UNOCCUPIED,
                                    .node = peer->host, .card = sample->device});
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
    case GF_HEARTBEAT:
        hear_heartbeat(master, from, message);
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
