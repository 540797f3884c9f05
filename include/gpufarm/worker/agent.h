/* agent.h - the part of every rank that drives its cards: it runs the rank's leases on workers,
 * and tells the master what happens. Whatever can wait for a file, a driver or a task is left to a
 * thread or a worker. */
#ifndef GPUFARM_AGENT_H
#define GPUFARM_AGENT_H

#include <stdbool.h>
#include <stdint.h>

struct gf_agent;
struct gf_devices;
struct gf_message;
struct gf_terms;
struct gf_transport;

#define GF_AGENT_WATCHES 2

/* Borrows its arguments, except that it copies 'environment', from which tasks' is derived.
 * 'watched' are the caller's own descriptors, or -1. */
struct gf_agent *gf_agent_create(const struct gf_terms *terms, const struct gf_devices *devices,
                                 char *const *environment, struct gf_transport *transport,
                                 const int watched[GF_AGENT_WATCHES]);

/* Workers that remain end their tasks. */
void gf_agent_destroy(struct gf_agent *agent);

/* A message from the master, other than GF_EXIT. */
void gf_agent_receive(struct gf_agent *agent, const struct gf_message *message);

/* This rank has been asked to stop. A second SIGINT kills at once. */
void gf_agent_signal(struct gf_agent *agent, int signal_number);

/* Sends what is queued, sleeps until there may be news or for 'timeout_us', and attends to the
 * workers. Bit N of the result says that watched descriptor N is readable. */
unsigned gf_agent_wait(struct gf_agent *agent, int64_t timeout_us);

/* The master has been silent for too long. The tasks here have been ended. */
bool gf_agent_is_cut_off(const struct gf_agent *agent);

#endif
