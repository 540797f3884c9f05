/* The real master, scheduler, messages and journal, and thousands of ranks' real leases, in real
 * time: crowd RANKS HOST.xml TASK_MILLISECONDS TASKFILE
 *
 * This file stands in for MPI and for the workers. The ranks run in the master's thread, so their
 * cost counts against it, and every packet takes a millisecond. Prints tasks per second and the
 * cards' busy fraction, from the first start to the last end. */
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
#include "gpufarm/worker/leases.h"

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
    struct rank *rank;
    uint64_t lease;
};

struct rank {
    struct gf_network *network;
    int number;
    struct gf_leases *leases;
    struct gf_buffer in, out;
};

struct gf_network {
    int size;
    struct rank *ranks;
    GF_ARRAY(int) talkers;
    struct queue to_master, to_ranks, running;
    struct gf_master *master;
    struct gf_transport *transport;
    int64_t now_us, task_us, first_start_us, last_end_us;
    size_t ended, cards;
    bool over;
};

static const void *next_due(struct gf_network *network, struct queue *queue)
{
    struct gf_message message;

    if (queue->offset * 2 > queue->messages.length) {
        gf_buffer_drop(&queue->messages, queue->offset);
        queue->offset = 0;
    }

    size_t after = queue->offset;

    network->now_us = gf_monotonic_us();
    if (!gf_message_next(&queue->messages, &after, &message) ||
        *(const int64_t *)message.body > network->now_us)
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
    const struct parcel *parcel = next_due(network, &network->to_master);

    if (!parcel)
        return NULL;
    *from = parcel->rank;
    *size = parcel->size;
    return parcel->bytes;
}

static void tell(void *context, const struct gf_message *message)
{
    struct rank *rank = context;
    struct gf_network *network = rank->network;

    if (rank->number == GF_MASTER_RANK) {
        gf_transport_send(network->transport, GF_MASTER_RANK, message);
        return;
    }
    if (!rank->out.length)
        GF_PUSH(network->talkers, rank->number);
    gf_message_put(&rank->out, message);
}

static enum gf_start_result start(void *context, const struct gf_message *order,
                                  uint64_t predecessor)
{
    struct rank *rank = context;
    struct gf_network *network = rank->network;
    struct running running = {network->now_us + network->task_us, rank,
                              ((const struct gf_order *)order->body)->lease};

    (void)predecessor;
    if (!network->first_start_us)
        network->first_start_us = network->now_us;
    gf_message_put(&network->running.messages, GF_MESSAGE(0, &running, NULL));
    return GF_START_RUNNING;
}

/* Tasks are all equally long, so none outlasts the time by which gf_leases_tend wants a call. */
static void end(struct gf_network *network, struct running task)
{
    struct gf_ended ended = {.lease = task.lease,
                             .start_us = task.due_us - network->task_us,
                             .wall_us = network->task_us,
                             .usage = {network->task_us, 1 << 30, 1 << 30, 300000, 90},
                             .outcome = GF_OUTCOME_DONE,
                             .signal = GF_UNKNOWN};

    network->ended++;
    network->last_end_us = network->now_us;
    gf_leases_ended(task.rank->leases, GF_MESSAGE(GF_ENDED, &ended, NULL), network->now_us);
    gf_leases_tend(task.rank->leases, network->now_us);
}

static void hear(struct rank *rank, const struct gf_message *message)
{
    struct gf_network *network = rank->network;

    if (message->type == GF_WELCOME) {
        network->cards += gf_set_count(&((const struct gf_welcome *)message->body)->owned_slots);
        tell(rank, GF_MESSAGE(GF_READY, &(struct gf_set){{0}}, NULL));
    } else if (message->type == GF_FINISH) {
        tell(rank, GF_SIGNAL(GF_BYE));
    } else if (message->type == GF_EXIT) {
        network->over = true;
    } else {
        gf_leases_receive(rank->leases, message, network->now_us);
    }
}

static void deliver(void *context, int from, const struct gf_message *message)
{
    struct gf_network *network = context;

    if (message->type < GF_FIRST_TO_AGENT) {
        gf_master_receive(network->master, from, message);
    } else {
        network->now_us = gf_monotonic_us();
        hear(&network->ranks[GF_MASTER_RANK], message);
        gf_leases_tend(network->ranks[GF_MASTER_RANK].leases, network->now_us);
    }
}

/* Returns whether any rank had anything to say. */
static bool run_ranks(struct gf_network *network)
{
    struct gf_message message;

    for (const struct parcel *parcel; (parcel = next_due(network, &network->to_ranks));) {
        struct rank *rank = &network->ranks[parcel->rank];
        size_t offset = 0;

        gf_buffer_add(&rank->in, parcel->bytes, parcel->size);
        while (gf_message_next(&rank->in, &offset, &message))
            hear(rank, &message);
        gf_buffer_drop(&rank->in, offset);
        gf_leases_tend(rank->leases, network->now_us);
    }
    for (const struct running *task; (task = next_due(network, &network->running));)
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
    for (int number = 0; number < network.size; number++) {
        struct rank *rank = &network.ranks[number];

        *rank = (struct rank){.network = &network, .number = number};
        rank->leases = gf_leases_create((struct gf_leases_ops){tell, start, NULL, false}, rank, 0);
        snprintf((char *)gf_view_host(&view), 16, "node%d", number);
        tell(rank, &(struct gf_message){GF_HELLO, view.data, view.length, {NULL}});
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
