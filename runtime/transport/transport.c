#include "gpufarm/transport/transport.h"

#include <stdlib.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/transport/message.h"
#include "gpufarm/transport/network.h"
#include "gpufarm/transport/protocol.h"

/* A nap is a quarter of the silence so far, up to the length that keeps a steal, which is three
 * messages, quick. In a long silence it grows again, by a share that no task would notice, so that
 * a waiting rank takes almost nothing from the tasks on its cores. */
#define SHORTEST_NAP_US 250
#define QUICK_NAP_US 7000
#define LONG_SILENCE_SHARE 100
#define BATCH_US 4000

/* Receiving stops here, so that a flood from other ranks cannot hold up the replies. */
#define PACKETS_PER_ROUND 256

struct peer {
    struct gf_buffer in;
    struct gf_buffer out;
    bool is_ready; /* GF_READY has passed between the two */
};

struct gf_transport {
    struct gf_network *network;
    int rank;
    int size;
    struct peer *peers;
    GF_ARRAY(int) unflushed;
    bool is_active; /* since the latest look at the clock */
    int64_t active_us;
    int64_t flushed_us;
    bool flooded;
};

struct gf_transport *gf_transport_create(struct gf_network *network)
{
    struct gf_transport *transport = gf_alloc(1, sizeof *transport);

    transport->network = network;
    transport->rank = network ? gf_network_rank(network) : 0;
    transport->size = network ? gf_network_size(network) : 1;
    transport->peers = gf_alloc(transport->size, sizeof *transport->peers);
    transport->active_us = gf_monotonic_us();
    return transport;
}

void gf_transport_destroy(struct gf_transport *transport)
{
    if (!transport)
        return;
    for (int rank = 0; rank < transport->size; rank++) {
        gf_buffer_free(&transport->peers[rank].in);
        gf_buffer_free(&transport->peers[rank].out);
    }
    free(transport->peers);
    free(transport->unflushed.items);
    free(transport);
}

int gf_transport_rank(const struct gf_transport *transport)
{
    return transport->rank;
}

int gf_transport_size(const struct gf_transport *transport)
{
    return transport->size;
}

/* Routine messages do not shorten the naps, since nobody waits for their answers. Before GF_READY
 * even heartbeats are urgent: they align the clocks. */
static void note_traffic(struct gf_transport *transport, int rank, int type)
{
    struct peer *peer = &transport->peers[rank];
    bool is_routine =
        peer->is_ready && (type == GF_HEARTBEAT || type == GF_ECHO || type == GF_SAMPLED);

    peer->is_ready |= type == GF_READY;
    transport->is_active |= rank != transport->rank && !is_routine;
}

void gf_transport_send(struct gf_transport *transport, int rank, const struct gf_message *message)
{
    struct gf_buffer *out = &transport->peers[rank].out;

    if (!out->length && rank != transport->rank)
        GF_PUSH(transport->unflushed, rank);
    gf_message_put(out, message);
    note_traffic(transport, rank, message->type);
}

void gf_transport_flush(struct gf_transport *transport, bool lazily)
{
    if (!transport->unflushed.count ||
        (lazily && gf_monotonic_us() < transport->flushed_us + BATCH_US))
        return;
    for (size_t i = 0; i < transport->unflushed.count; i++) {
        int rank = transport->unflushed.items[i];
        struct gf_buffer *out = &transport->peers[rank].out;

        for (size_t at = 0; at < out->length; at += GF_PACKET_BYTES)
            gf_network_send(transport->network, rank, out->data + at,
                            GF_MIN(out->length - at, GF_PACKET_BYTES));
        gf_buffer_clear(out);
    }
    transport->flushed_us = gf_monotonic_us();
    transport->unflushed.count = 0;
}

static void deliver_from(struct gf_transport *transport, int from, gf_deliver *deliver,
                         void *context)
{
    struct gf_buffer *in = &transport->peers[from].in;
    struct gf_message message;
    size_t offset = 0;

    while (gf_message_next(in, &offset, &message)) {
        note_traffic(transport, from, message.type);
        deliver(context, from, &message);
    }
    gf_buffer_drop(in, offset);
}

void gf_transport_receive_own(struct gf_transport *transport, gf_deliver *deliver, void *context)
{
    struct peer *self = &transport->peers[transport->rank];

    *self = (struct peer){.in = self->out, .out = self->in};
    deliver_from(transport, transport->rank, deliver, context);
}

void gf_transport_receive(struct gf_transport *transport, gf_deliver *deliver, void *context)
{
    int packets = 0, from;
    const void *bytes;
    size_t size;

    gf_transport_receive_own(transport, deliver, context);
    while (transport->network && packets < PACKETS_PER_ROUND &&
           (bytes = gf_network_receive(transport->network, &from, &size))) {
        gf_buffer_add(&transport->peers[from].in, bytes, size);
        deliver_from(transport, from, deliver, context);
        packets++;
    }
    transport->flooded = packets == PACKETS_PER_ROUND;
}

int64_t gf_transport_patience_us(struct gf_transport *transport)
{
    if (transport->flooded || transport->peers[transport->rank].out.length)
        return 0;
    if (!transport->network)
        return GF_NEVER;

    int64_t now_us = gf_monotonic_us();

    if (transport->is_active)
        transport->active_us = now_us;
    transport->is_active = false;
    if (transport->unflushed.count)
        return transport->flushed_us + BATCH_US - now_us;

    int64_t silence_us = now_us - transport->active_us;
    int64_t nap_us = GF_MAX(GF_MIN(silence_us / 4, QUICK_NAP_US), silence_us / LONG_SILENCE_SHARE);

    return GF_MIN(GF_MAX(nap_us, SHORTEST_NAP_US), GF_LONGEST_NAP_US);
}
