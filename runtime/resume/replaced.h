/* replaced.h - whether the results of a task that left the task file, and is back, still stand.
 * They do not if another task ran meanwhile, and either had its name or overwrote its files. */
#ifndef GPUFARM_RESUME_REPLACED_H
#define GPUFARM_RESUME_REPLACED_H

#include "gpufarm/farm/plan.h"

struct gf_replaced;

/* Reads the whole journal again, so create it only when a task does come back. */
struct gf_replaced *gf_replaced_create(const char *run_dir, const struct gf_work *work);

/* Accepts NULL. */
void gf_replaced_destroy(struct gf_replaced *replaced);

bool gf_was_replaced(struct gf_replaced *replaced, uint32_t id, const struct gf_task *task);

#endif
