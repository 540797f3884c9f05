/* transport.h - carries messages between ranks, in batches and without ever blocking. */
#ifndef GPUFARM_TRANSPORT_H
#define GPUFARM_TRANSPORT_H

#include <stdbool.h>
#include <stdint.h>

struct gf_message;
struct gf_network;
struct gf_transport;

/* Borrows 'network', which is NULL for a lone rank. */
struct gf_transport *gf_transport_create(struct gf_network *network);

/* Accepts NULL. */
void gf_transport_destroy(struct gf_transport *transport);

int gf_transport_rank(const struct gf_transport *transport);
int gf_transport_size(const struct gf_transport *transport);

/* Queues a message, also to this rank itself. */
void gf_transport_send(struct gf_transport *transport, int rank, const struct gf_message *message);

/* Hands what is queued to the network; if 'lazily', only every few milliseconds. */
void gf_transport_flush(struct gf_transport *transport, bool lazily);

typedef void gf_deliver(void *context, int from, const struct gf_message *message);

/* These pass what has arrived to 'deliver', which may send. The second leaves the network alone. */
void gf_transport_receive(struct gf_transport *transport, gf_deliver *deliver, void *context);
void gf_transport_receive_own(struct gf_transport *transport, gf_deliver *deliver, void *context);

#define GF_LONGEST_NAP_US 100000

/* How long the caller may sleep before it receives again. MPI offers nothing to wait on except a
 * spinning core, so this grows with the silence, up to a limit. */
int64_t gf_transport_patience_us(struct gf_transport *transport);

#endif
