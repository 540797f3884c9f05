/* warming.h - the orders that wait for a warm worker: first for their server's imports, then for
 * its fork. Each that is added comes out exactly once, warm or cold. No call waits. */
#ifndef GPUFARM_AGENT_WARMING_H
#define GPUFARM_AGENT_WARMING_H

#include "environment.h"

struct gf_warming;

struct gf_warm_start {
    struct gf_message *order; /* for the caller to free */
    int socket;               /* to its worker; or -1, and the order has a cold reason */
    pid_t guard;
};

/* Borrows 'setting'. Destroying accepts NULL. */
struct gf_warming *gf_warming_create(const struct gf_setting *setting);
void gf_warming_destroy(struct gf_warming *warming);

void gf_warming_add(struct gf_warming *warming, const struct gf_message *order);

/* Call gf_warming_update when this is readable. */
int gf_warming_fd(const struct gf_warming *warming);
void gf_warming_update(struct gf_warming *warming);

/* Takes an order whose wait is over. Its cold reason lasts until the next call. 'tasks' is how many
 * the rank is starting or running, each of which may need a server. */
bool gf_warming_next(struct gf_warming *warming, size_t tasks, struct gf_warm_start *start);

#endif
