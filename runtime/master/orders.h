/* orders.h - turns the scheduler's decisions into messages and records. */
#ifndef GPUFARM_MASTER_ORDERS_H
#define GPUFARM_MASTER_ORDERS_H

#include "farm.h"

/* The tasks whose dependents wait for a flush of the journal, oldest first. */
struct gf_flush {
    uint64_t ticket;
    uint32_t task;
};

typedef GF_ARRAY(struct gf_flush) gf_flushes;

/* Carries out all that is due. Returns false while it waits for the journal. */
bool gf_orders_dispatch(const struct gf_farm *farm, gf_flushes *flushes, int64_t now_us);

/* Adds a task's texts and its place, unless 'part' is NULL, to an order, which the message borrows.
 */
struct gf_message gf_order_message(const struct gf_farm *farm, uint32_t index,
                                   const struct gf_part *part, struct gf_order *order);

#endif
