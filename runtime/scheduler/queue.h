/* queue.h - the ready tasks, in order.
 *
 * Tasks with similar needs form a class, of which only the first is offered, so that one that
 * cannot fit hides no other that would fit an idle card. The classes stay few however much the
 * tasks' shares and sizes differ. */
#ifndef GPUFARM_SCHEDULER_QUEUE_H
#define GPUFARM_SCHEDULER_QUEUE_H

#include "order.h"

struct gf_queue;

/* Borrows both. */
struct gf_queue *gf_queue_create(const struct gf_workload *work, struct gf_order *order);
void gf_queue_destroy(struct gf_queue *queue);

struct gf_need gf_need_of(const struct gf_workload *work, const struct gf_task_options *options);

/* The same for a task of the list. After gf_queue_isolate, that is always a whole card. */
struct gf_need gf_queue_need(const struct gf_queue *queue, uint32_t task);
void gf_queue_isolate(struct gf_queue *queue, uint32_t task);

/* In place of a card's id: the task avoids every unreliable card, and goes before all others. */
#define GF_AVOID_UNRELIABLE (-1)

/* Does nothing if it is queued. 'avoided_card' may be 0, and is ignored if nothing else fits. */
void gf_queue_push(struct gf_queue *queue, uint32_t task, int avoided_card, int64_t now_us);

/* Does nothing unless it is queued. */
void gf_queue_remove(struct gf_queue *queue, uint32_t task);

size_t gf_queue_length(const struct gf_queue *queue);
double gf_queue_expected_us(const struct gf_queue *queue);

/* The first task of a class. */
struct gf_head {
    uint32_t task;
    uint64_t key;
    uint32_t kind; /* equal for equal needs, and never 0 */
    struct gf_need need;
    struct gf_search *search; /* the class's own */
    int64_t since_us;         /* when the class was last empty */
};

/* Brings the heads up to date, best first. Any other change may outdate them. */
void gf_queue_sort(struct gf_queue *queue, int64_t now_us);

/* NULL past the last. */
const struct gf_head *gf_queue_head(const struct gf_queue *queue, size_t index);

/* Call it when keys may have fallen. */
void gf_queue_rekey(struct gf_queue *queue, int64_t now_us);

/* Whether the best head goes before this task. */
bool gf_queue_outranks(const struct gf_queue *queue, uint32_t task, int64_t now_us);

/* Finds a task of a head's class that is expected to take as much of 'time_us' as it can. */
bool gf_queue_find_filler(struct gf_queue *queue, size_t index, int64_t time_us, uint32_t *task);

#endif
