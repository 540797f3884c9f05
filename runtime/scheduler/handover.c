/* Passes a finished task's cards to the dependent that it releases. */
#include "state.h"

#define HANDOVER_US (10 * GF_MILLISECOND)

/* Whether its end may well make a task ready, for which its cards should then be free. */
bool gf_task_unlocks_others(const struct gf_scheduler *sched, uint32_t task)
{
    GF_EACH_CHILD (child, sched->graph, task)
        if (!is_barrier(sched, child) &&
            gf_dependencies_open(sched->graph, child) <= (uint32_t)sched->progress.usable_cards)
            return true;
    return false;
}

/* Otherwise a lesser task would take the cards just before the dependent became ready. */
void gf_handover_begin(struct gf_scheduler *sched, const struct gf_lease *lease)
{
    bool wanted = false;

    GF_EACH_CHILD (child, sched->graph, lease->task) {
        if (wanted || !sched->queued)
            break;
        if (gf_dependencies_open(sched->graph, child) == 1 && !is_barrier(sched, child)) {
            gf_queue_sort_kinds(sched);
            wanted = !gf_queue_is_outranked(sched, child);
        }
    }
    for (size_t i = 0; i < GF_COUNT(sched->handovers) && wanted; i++) {
        if (sched->handovers[i].until_us <= sched->now_us) {
            sched->handovers[i] = (struct handover){lease->task, lease->placement.node,
                                                    lease->placement.cards, GF_NEVER};
            return;
        }
    }
}

/* Once the outcome is known, only the record is waited for, and on a slow disk not for long. */
void gf_handover_review(struct gf_scheduler *sched, uint32_t task)
{
    int64_t until_us = has_one_slot(sched) ? GF_NEVER : sched->now_us + HANDOVER_US;

    for (size_t i = 0; i < GF_COUNT(sched->handovers); i++)
        if (sched->handovers[i].parent == task && sched->handovers[i].until_us)
            sched->handovers[i].until_us =
                sched->tasks.items[task].awaits & AWAITS_RECORD ? until_us : 0;
}
