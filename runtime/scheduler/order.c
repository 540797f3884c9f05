/* Which ready task goes first. */
#include <stdlib.h>
#include <string.h>

#include "gpufarm/tasks/toposort.h"
#include "state.h"

/* Ranking again visits every task, so it waits for the end of a large run, where order matters,
 * and then takes about a hundredth of the master's time. */
#define MAX_RANKED_AGAIN 10000
#define RANKING_PAUSE_PER_TASK_US 100

/* A round trip to the master costs more than misplacing a task this short. */
#define BRIEF_SECONDS 0.05

/* A task that is this small a part of each card's remaining work can start a little late. */
#define AMPLE_TIME_FACTOR 4

float gf_known_seconds(const struct gf_scheduler *sched, uint32_t index)
{
    const struct gf_task *spec = spec_of(sched, index);

    if (spec->notes->estimate_us)
        return (float)((double)spec->notes->estimate_us / GF_SECOND);
    return GF_MAX(status_of(sched, index)->seconds, 0);
}

static void estimate(struct gf_scheduler *sched, uint32_t index)
{
    struct task *task = &sched->tasks.items[index];
    const char *command = spec_of(sched, index)->command;
    float seconds = gf_known_seconds(sched, index);

    if (seconds == 0 && command)
        seconds = gf_forecast_seconds(sched->forecast, command);
    if (task->queued)
        sched->queued_seconds += seconds - task->seconds;
    task->seconds = task->path_seconds = seconds;
}

static void add_tails(struct gf_scheduler *sched, size_t first_task, size_t first_edge)
{
    uint32_t *parents_first = gf_alloc(sched->tasks.count - first_task, sizeof *parents_first);

    for (size_t i = gf_toposort(sched->list, first_task, first_edge, parents_first, NULL, NULL);
         i-- > 0;) {
        struct task *task = &sched->tasks.items[parents_first[i]];
        float tail_seconds = 0;

        GF_EACH_CHILD (child, sched->graph, parents_first[i])
            tail_seconds = GF_MAX(tail_seconds, sched->tasks.items[child].path_seconds);
        task->path_seconds += tail_seconds;
    }
    free(parents_first);
}

/* Sets the expected times of the tasks from 'first_task' on, whose edges start at 'first_edge'. */
void gf_order_rank(struct gf_scheduler *sched, size_t first_task, size_t first_edge)
{
    double known_sum = 0;
    size_t known = 0;

    for (uint32_t index = first_task; index < sched->tasks.count; index++) {
        struct task *task = &sched->tasks.items[index];

        if (is_under_way(sched, index) && !task->leased)
            estimate(sched, index);
        task->path_seconds = task->seconds;
        known_sum += task->seconds;
        known += task->seconds > 0;
    }
    if (!known)
        return;

    /* Unknown tasks go after the estimated ones that are long, and before those that are short. */
    for (uint32_t index = first_task; index < sched->tasks.count; index++) {
        struct task *task = &sched->tasks.items[index];

        if (task->seconds == 0 && is_under_way(sched, index) && spec_of(sched, index)->command)
            task->path_seconds = (float)(known_sum / (double)known / 2);
    }
    if (sched->list->edges.count > first_edge)
        add_tails(sched, first_task, first_edge);
}

/* Lets what finished tasks have taught change the order of those that wait. */
void gf_order_refresh(struct gf_scheduler *sched)
{
    size_t affected = sched->list->edges.count ? sched->tasks.count : sched->queued;

    if (!sched->forecast_changed || sched->packed || sched->now_us < sched->next_ranking_us ||
        affected > MAX_RANKED_AGAIN)
        return;
    sched->forecast_changed = false;
    sched->next_ranking_us = sched->now_us + (int64_t)affected * RANKING_PAUSE_PER_TASK_US;
    if (sched->list->edges.count)
        gf_order_rank(sched, 0, 0);
    else
        for (size_t i = 0; i < sched->active_kinds.count; i++) {
            const struct kind *kind = sched->active_kinds.items[i];

            for (size_t at = 0; at < kind->heap.count; at++)
                estimate(sched, kind->heap.items[at].task);
        }
    gf_queue_rekey(sched);
}

static bool orders_by_time(const struct gf_scheduler *sched)
{
    return sched->policy.longest_first && !has_one_slot(sched);
}

/* From the top bits down: tier, priority, repeat (which interleaves them), expected time. */
uint64_t gf_order_key(const struct gf_scheduler *sched, uint32_t index)
{
    const struct task *task = &sched->tasks.items[index];
    uint32_t time_bits = 0; /* positive floats sort like their bits */
    bool too_late = false;

    if (task->on_trial)
        return 0;
    if (orders_by_time(sched)) {
        memcpy(&time_bits, &task->path_seconds, sizeof time_bits);
        too_late = expected_us(task) > sched->policy.deadline_us - sched->now_us;
    }

    uint64_t tier = (uint64_t)too_late << 1 | task->failed_before;
    uint64_t priority = GF_MAX_PRIORITY - spec_of(sched, index)->options->priority;

    return tier << 62 | priority << 41 | (uint64_t)status_of(sched, index)->repeats_done << 27 |
           (INT32_MAX - time_bits) >> 4;
}

/* Whether waiting in a backlog, while later tasks start elsewhere, could lengthen the run. */
bool gf_order_matters(const struct gf_scheduler *sched, uint32_t index)
{
    double seconds = sched->tasks.items[index].path_seconds;

    if (spec_of(sched, index)->options->priority > sched->lowest_priority)
        return true;
    return orders_by_time(sched) && seconds > BRIEF_SECONDS &&
           seconds > 1.1 * sched->queued_seconds / (double)sched->queued &&
           AMPLE_TIME_FACTOR * seconds * sched->progress.usable_cards > sched->queued_seconds;
}
