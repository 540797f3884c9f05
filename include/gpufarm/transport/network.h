/* network.h - packets between ranks. This is all that gpufarm asks of MPI.
 * They arrive in order and without gaps: once one is lost, none follows it. To the ranks that looks
 * like a dead peer, which their heartbeats deal with. */
#ifndef GPUFARM_NETWORK_H
#define GPUFARM_NETWORK_H

#include <stdbool.h>
#include <stddef.h>

struct gf_network;

/* Small enough to be sent eagerly, so that receiving never waits for a rank that may be dead. */
#define GF_PACKET_BYTES 3968

/* Initialises MPI, which ends the process if it cannot. */
struct gf_network *gf_network_open(bool one_host);

/* Finalises MPI only if 'together': that would wait for ever for a lost rank. Should it hang all
 * the same, the process exits with 'exit_status'. Accepts NULL. */
void gf_network_close(struct gf_network *network, bool together, int exit_status);

/* Returns rank 0's 'answer' on every rank. Each must call it, before any packet is sent. It sleeps
 * meanwhile, and ends the process if no answer comes. */
bool gf_network_agree(bool answer);

int gf_network_rank(const struct gf_network *network);
int gf_network_size(const struct gf_network *network);

/* Copies the bytes. */
void gf_network_send(struct gf_network *network, int rank, const void *bytes, size_t size);

/* The next packet, valid until the next call; or NULL. */
const void *gf_network_receive(struct gf_network *network, int *from, size_t *size);

/* Needs no initialisation. */
const char *gf_network_version(void);

#endif
