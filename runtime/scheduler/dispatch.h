/* dispatch.h - chooses the next task to start, and its place.
 *
 * That is the best ready task that fits. It owns the holds, which alone may keep a card from such a
 * task: for a better task that needs more than is free, or for a dependent that is about to be
 * ready. */
#ifndef GPUFARM_SCHEDULER_DISPATCH_H
#define GPUFARM_SCHEDULER_DISPATCH_H

#include "queue.h"

struct gf_dispatcher;

struct gf_start {
    uint32_t task;
    uint32_t kind; /* 0 if no other task is to inherit the place */
    struct gf_part part;
};

/* Borrows all. The caller frees it. */
struct gf_dispatcher *gf_dispatcher_create(const struct gf_workload *work, struct gf_queue *queue,
                                           struct gf_forecast *forecast);

/* Sorts the queue and makes the choice, or returns false. The task stays queued. */
bool gf_dispatcher_choose(struct gf_dispatcher *dispatcher, int64_t now_us, struct gf_start *start);

/* 'parent' has left 'part'. If a dependent will be the best task once that end is recorded, this
 * holds the part for it, but only for a moment. */
void gf_dispatcher_hand_over(struct gf_dispatcher *dispatcher, uint32_t parent,
                             const struct gf_part *part, int64_t now_us);
void gf_dispatcher_end_handover(struct gf_dispatcher *dispatcher, uint32_t parent);

/* When the next such moment is over, or GF_NEVER. */
int64_t gf_dispatcher_due_us(const struct gf_dispatcher *dispatcher, int64_t now_us);

#endif
