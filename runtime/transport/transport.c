#include "gpufarm/transport/transport.h"

#include <stdlib.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/transport/message.h"
#include "gpufarm/transport/network.h"

/* The longest nap keeps a waiting rank under half a percent of a core, and a steal, which is three
 * messages, under 30 ms. */
#define SHORTEST_NAP_US 250
#define LONGEST_NAP_US 7000
#define BATCH_US 4000

/* Receiving stops here, so that a flood from other ranks cannot hold up the replies. */
#define PACKETS_PER_ROUND 256

struct peer {
    struct gf_buffer in;
    struct gf_buffer out;
};

struct gf_transport {
    struct gf_network *network;
    int rank;
    int size;
    struct peer *peers;
    GF_ARRAY(int) unflushed;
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

void gf_transport_send(struct gf_transport *transport, int rank, const struct gf_message *message)
{
    struct gf_buffer *out = &transport->peers[rank].out;

    if (!out->length && rank != transport->rank)
        GF_PUSH(transport->unflushed, rank);
    gf_message_put(out, message);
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
    transport->active_us = transport->flushed_us = gf_monotonic_us();
    transport->unflushed.count = 0;
}

static void deliver_from(struct gf_transport *transport, int from, gf_deliver *deliver,
                         void *context)
{
    struct gf_buffer *in = &transport->peers[from].in;
    struct gf_message message;
    size_t offset = 0;

    while (gf_message_next(in, &offset, &message))
        deliver(context, from, &message);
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
    if (packets)
        transport->active_us = gf_monotonic_us();
    transport->flooded = packets == PACKETS_PER_ROUND;
}

int64_t gf_transport_patience_us(const struct gf_transport *transport)
{
    if (transport->flooded || transport->peers[transport->rank].out.length)
        return 0;
    if (!transport->network)
        return GF_NEVER;
    if (transport->unflushed.count)
        return transport->flushed_us + BATCH_US - gf_monotonic_us();

    int64_t silence_us = gf_monotonic_us() - transport->active_us;

    return GF_MIN(GF_MAX(silence_us / 4, SHORTEST_NAP_US), LONGEST_NAP_US);
}
