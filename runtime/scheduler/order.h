/* order.h - what each task is expected to take, and so which ready task goes first.
 * A task's key changes only when the deadline passes it, or when gf_order_refresh says so. */
#ifndef GPUFARM_SCHEDULER_ORDER_H
#define GPUFARM_SCHEDULER_ORDER_H

#include "gpufarm/schedule/forecast.h"
#include "workload.h"

struct gf_order;

/* Borrows both, and teaches 'forecast'. */
struct gf_order *gf_order_create(const struct gf_workload *work, struct gf_forecast *forecast);
void gf_order_destroy(struct gf_order *order);

/* Takes in the list's new entries, whose edges the graph must have. */
void gf_order_extend(struct gf_order *order);

/* Learns from a success, before the run has it. */
void gf_order_learn(struct gf_order *order, uint32_t task, const struct gf_profile *profile,
                    float crowding);

/* If it returns true, each queued task is to be given to gf_order_update and keyed again. */
bool gf_order_refresh(struct gf_order *order, size_t queued, int64_t now_us);
void gf_order_update(struct gf_order *order, uint32_t task);

/* Lower goes first. Keys that are equal above these bits differ only in their expected times. */
#define GF_ORDER_TIME_BITS 27
uint64_t gf_order_key(const struct gf_order *order, uint32_t task, int64_t now_us);

/* 0 when nothing is known. */
int64_t gf_order_expected_us(const struct gf_order *order, uint32_t task);

/* A moving mean of the latest successes; negative before the first. */
double gf_order_usual_us(const struct gf_order *order);

/* About how many repeats are left, beyond each unfinished task's next one. */
size_t gf_order_later_repeats(const struct gf_order *order);

/* Whether waiting in a backlog, while later tasks start elsewhere, could lengthen the run. */
bool gf_order_matters(const struct gf_order *order, uint32_t task, size_t queued, double queued_us);

#endif
