/* peers.h - the ranks as the master sees them: who is alive, and how their clocks differ.
 * Nothing is sent to a lost rank or heard from it, ever again. */
#ifndef GPUFARM_MASTER_PEERS_H
#define GPUFARM_MASTER_PEERS_H

#include <stdbool.h>
#include <stdint.h>

struct gf_message;
struct gf_peers;
struct gf_transport;

/* Borrows 'transport'. A rank is lost a little after 'silence_us'. The caller frees it. */
struct gf_peers *gf_peers_create(struct gf_transport *transport, int64_t silence_us);

void gf_peers_send(struct gf_peers *peers, int rank, const struct gf_message *message);
void gf_peers_broadcast(struct gf_peers *peers, const struct gf_message *message);

/* Takes note of any message, and answers a heartbeat. Returns false if the rank is lost.
 * Clocks are set freely only until tasks are 'running'. */
bool gf_peers_hear(struct gf_peers *peers, int rank, const struct gf_message *message,
                   int64_t now_us, bool running);

/* A rank's monotonic time on the master's clock. */
int64_t gf_peers_time_us(const struct gf_peers *peers, int rank, int64_t their_us);

/* Awaits GF_HELLO, GF_READY or GF_BYE from every rank. */
void gf_peers_expect(struct gf_peers *peers);
bool gf_peers_have_answered(const struct gf_peers *peers);

/* Silence before this moment does not count. */
void gf_peers_excuse(struct gf_peers *peers, int64_t until_us);

/* Gives up the first rank from 'first' on that has been silent too long, and returns it; or -1. */
int gf_peers_lose_silent(struct gf_peers *peers, int first, int64_t now_us);
bool gf_peers_any_lost(const struct gf_peers *peers);

#endif
