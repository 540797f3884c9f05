/* orders.h - turns the scheduler's decisions into messages and records. */
#ifndef GPUFARM_MASTER_ORDERS_H
#define GPUFARM_MASTER_ORDERS_H

#include "farm.h"

struct gf_orders *gf_orders_create(const struct gf_farm *farm);
void gf_orders_destroy(struct gf_orders *orders);

/* Carries out all that is due. Returns false while it waits for the journal. */
bool gf_orders_dispatch(struct gf_orders *orders, int64_t now_us);

#endif
