/* master.h - rank 0's work: from the task file, through the scheduler, to the journal. */
#ifndef GPUFARM_MASTER_H
#define GPUFARM_MASTER_H

#include <stdbool.h>
#include <stdint.h>

struct gf_config;
struct gf_master;
struct gf_message;
struct gf_transport;

/* Borrows both. The run begins once every rank has said GF_HELLO. */
struct gf_master *gf_master_create(const struct gf_config *config, struct gf_transport *transport);

/* Accepts NULL. */
void gf_master_destroy(struct gf_master *master);

void gf_master_receive(struct gf_master *master, int from, const struct gf_message *message);

/* Acts on what has been received and on what is due. Returns how long it can then be left alone. */
int64_t gf_master_step(struct gf_master *master);

/* An eventfd that asks for a step. The caller reads it. */
int gf_master_wake_fd(const struct gf_master *master);

/* Final once the master has sent GF_EXIT. */
int gf_master_exit_status(const struct gf_master *master);

/* --foreground. Replaces this process with the task, or returns the exit status. */
int gf_foreground(const struct gf_config *config);

#endif
