/* The real master, scheduler, messages and journal against thousands of simulated ranks, in real
 * time: crowd RANKS HOST.xml TASK_MILLISECONDS TASKFILE
 *
 * This file stands in for MPI. The ranks run in the master's thread, so their cost counts against
 * it, and every packet takes a millisecond. Prints tasks per second and the cards' busy fraction,
 * from the first start to the last end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/farm/master.h"
#include "gpufarm/node/topology.h"
#include "gpufarm/run/rundir.h"
#include "gpufarm/transport/message.h"
#include "gpufarm/transport/network.h"
#include "gpufarm/transport/transport.h"

#define LATENCY_US GF_MILLISECOND
#define NAP_US 250

/* Everything waits equally long, so plain queues keep it in order of time. */
struct queue {
    struct gf_buffer messages;
    size_t offset;
};

struct parcel {
    int64_t due_us;
    int rank;
    int size;
    char bytes[];
};

struct running {
    int64_t due_us;
    int rank;
    uint64_t lease;
};

struct rank {
    struct gf_buffer in, out;
    GF_ARRAY(uint64_t) backlog;
};

struct gf_network {
    int size;
    struct rank *ranks;
    GF_ARRAY(int) talkers;
    struct queue to_master, to_ranks, running;
    struct gf_master *master;
    struct gf_transport *transport;
    int64_t task_us, first_start_us, last_end_us;
    size_t ended, cards;
    bool over;
};

static const void *next_due(struct queue *queue)
{
    struct gf_message message;

    if (queue->offset * 2 > queue->messages.length) {
        gf_buffer_drop(&queue->messages, queue->offset);
        queue->offset = 0;
    }

    size_t after = queue->offset;

    if (!gf_message_next(&queue->messages, &after, &message) ||
        *(const int64_t *)message.body > gf_monotonic_us())
        return NULL;
    queue->offset = after;
    return message.body;
}

static void post(struct queue *queue, int rank, const void *bytes, size_t size)
{
    _Alignas(struct parcel) char room[sizeof(struct parcel) + GF_PACKET_BYTES];

    memcpy(room, &(struct parcel){gf_monotonic_us() + LATENCY_US, rank, (int)size},
           sizeof(struct parcel));
    memcpy(room + sizeof(struct parcel), bytes, size);
    gf_message_put(&queue->messages,
                   &(struct gf_message){.body = room, .body_size = sizeof(struct parcel) + size});
}

int gf_network_rank(const struct gf_network *network)
{
    (void)network;
    return GF_MASTER_RANK;
}

int gf_network_size(const struct gf_network *network)
{
    return network->size;
}

const char *gf_network_version(void)
{
    return "simulated";
}

void gf_network_send(struct gf_network *network, int rank, const void *bytes, size_t size)
{
    post(&network->to_ranks, rank, bytes, size);
}

const void *gf_network_receive(struct gf_network *network, int *from, size_t *size)
{
    const struct parcel *parcel = next_due(&network->to_master);

    if (!parcel)
        return NULL;
    *from = parcel->rank;
    *size = parcel->size;
    return parcel->bytes;
}

static void tell(struct gf_network *network, int rank, const struct gf_message *message)
{
    if (rank == GF_MASTER_RANK) {
        gf_transport_send(network->transport, rank, message);
        return;
    }
    if (!network->ranks[rank].out.length)
        GF_PUSH(network->talkers, rank);
    gf_message_put(&network->ranks[rank].out, message);
}

static void start(struct gf_network *network, int rank, uint64_t lease)
{
    int64_t now_us = gf_monotonic_us();
    struct running running = {now_us + network->task_us, rank, lease};

    if (!network->first_start_us)
        network->first_start_us = now_us;
    gf_message_put(&network->running.messages, GF_MESSAGE(0, &running, NULL));
    if (network->task_us >= GF_SHORT_TASK_US)
        tell(network, rank, GF_MESSAGE(GF_RUNNING, (&(struct gf_started){lease, now_us}), NULL));
}

static void end(struct gf_network *network, struct running task)
{
    struct rank *rank = &network->ranks[task.rank];
    struct gf_ended ended = {.lease = task.lease,
                             .successor = rank->backlog.count ? rank->backlog.items[0] : 0,
                             .start_us = task.due_us - network->task_us,
                             .wall_us = network->task_us,
                             .usage = {network->task_us, 1 << 30, 1 << 30, 300000, 90},
                             .outcome = GF_OUTCOME_DONE,
                             .signal = GF_UNKNOWN};

    tell(network, task.rank, GF_MESSAGE(GF_ENDED, &ended, NULL));
    if (ended.successor) {
        GF_DROP_FIRST(rank->backlog, 1);
        start(network, task.rank, ended.successor);
    }
    network->ended++;
    network->last_end_us = gf_monotonic_us();
}

static void recall(struct gf_network *network, int number, uint64_t lease)
{
    struct rank *rank = &network->ranks[number];

    for (size_t i = 0; i < rank->backlog.count; i++) {
        if (rank->backlog.items[i] == lease) {
            rank->backlog.items[i] = rank->backlog.items[--rank->backlog.count];
            tell(network, number, GF_MESSAGE(GF_RETURNED, &lease, NULL));
        }
    }
}

static void hear(struct gf_network *network, int rank, const struct gf_message *message)
{
    const uint64_t *lease = message->body;

    if (message->type == GF_WELCOME) {
        network->cards += gf_set_count(&((const struct gf_welcome *)message->body)->owned_slots);
        tell(network, rank, GF_MESSAGE(GF_READY, &(struct gf_set){{0}}, NULL));
    } else if (message->type == GF_START) {
        start(network, rank, *lease);
    } else if (message->type == GF_LEASE) {
        GF_PUSH(network->ranks[rank].backlog, *lease);
    } else if (message->type == GF_RECALL) {
        recall(network, rank, *lease);
    } else if (message->type == GF_FINISH) {
        tell(network, rank, GF_SIGNAL(GF_BYE));
    } else if (message->type == GF_EXIT) {
        network->over = true;
    }
}

static void deliver(void *context, int from, const struct gf_message *message)
{
    struct gf_network *network = context;

    if (message->type < GF_FIRST_TO_AGENT)
        gf_master_receive(network->master, from, message);
    else
        hear(network, GF_MASTER_RANK, message);
}

/* Returns whether any rank had anything to say. */
static bool run_ranks(struct gf_network *network)
{
    struct gf_message message;

    for (const struct parcel *parcel; (parcel = next_due(&network->to_ranks));) {
        struct gf_buffer *in = &network->ranks[parcel->rank].in;
        size_t offset = 0;

        gf_buffer_add(in, parcel->bytes, parcel->size);
        while (gf_message_next(in, &offset, &message))
            hear(network, parcel->rank, &message);
        gf_buffer_drop(in, offset);
    }
    for (const struct running *task; (task = next_due(&network->running));)
        end(network, *task);

    bool talked = network->talkers.count > 0;

    for (size_t i = 0; i < network->talkers.count; i++) {
        struct gf_buffer *out = &network->ranks[network->talkers.items[i]].out;

        for (size_t at = 0; at < out->length; at += GF_PACKET_BYTES)
            post(&network->to_master, network->talkers.items[i], out->data + at,
                 GF_MIN(out->length - at, GF_PACKET_BYTES));
        gf_buffer_clear(out);
    }
    network->talkers.count = 0;
    return talked;
}

int main(int argc, char **argv)
{
    static struct gf_network network;
    static struct gf_config config;
    static struct gf_buffer view;
    struct gf_error err = {"usage: crowd RANKS HOST.xml TASK_MILLISECONDS TASKFILE"};

    if (argc != 5 || gf_view_import(argv[2], &view, &err) < 0) {
        gf_say("%s", err.text);
        return 2;
    }
    config = GF_CONFIG_DEFAULTS;
    config.task_file = config.command_line = config.resume_command = argv[4];
    config.run_dir = gf_run_dir_for(argv[4]);
    config.quiet = true;
    config.start_us = gf_monotonic_us();
    network.size = (int)strtol(argv[1], NULL, 10);
    network.task_us = strtol(argv[3], NULL, 10) * GF_MILLISECOND;
    network.ranks = gf_alloc(network.size, sizeof *network.ranks);
    network.transport = gf_transport_create(&network);
    network.master = gf_master_create(&config, network.transport);
    for (int rank = 0; rank < network.size; rank++) {
        snprintf((char *)gf_view_host(&view), 16, "node%d", rank);
        tell(&network, rank, &(struct gf_message){GF_HELLO, view.data, view.length, {NULL}});
    }
    while (!network.over) {
        gf_transport_receive(network.transport, deliver, &network);
        gf_master_step(network.master);
        gf_transport_flush(network.transport, false);
        if (!run_ranks(&network) && gf_transport_patience_us(network.transport) > 0)
            gf_sleep_us(NAP_US);
    }

    double span_us = (double)(network.last_end_us - network.first_start_us);

    printf("%.0f %.4f\n", (double)network.ended * GF_SECOND / span_us,
           (double)network.ended * (double)network.task_us / span_us / (double)network.cards);
    return gf_master_exit_status(network.master);
}
