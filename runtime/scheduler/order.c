#include "order.h"

#include <stdlib.h>
#include <string.h>

#include "gpufarm/schedule/packing.h"
#include "gpufarm/tasks/toposort.h"

/* Enough to learn from, without slowing the resume of a million tasks. */
#define MAX_LEARNT_FROM_THE_PAST 50000

/* Ranking again visits every task, so it waits for the end of a large run, where order matters,
 * and then takes about a hundredth of the master's time. */
#define MAX_RANKED_AGAIN 10000
#define RANKING_PAUSE_PER_TASK_US 100

#define RECENT_WEIGHT 0.05
#define MAX_PLANNED 2048
#define MAX_PLANNED_PER_CARD 16

/* A round trip to the master costs more than misplacing a task this short. */
#define BRIEF_US (50 * GF_MILLISECOND)

/* A task that is this small a part of each card's remaining work can start a little late. */
#define AMPLE_TIME_FACTOR 4

struct __attribute__((packed)) task {
    float seconds;      /* expected; 0 when nothing is known */
    float path_seconds; /* up to the end of its longest chain of dependents, or of the plan */
    bool failed_before; /* this start of the farm */
};

struct gf_order {
    const struct gf_workload *work;
    struct gf_forecast *forecast;
    GF_ARRAY(struct task) tasks;
    size_t edges;
    int lowest_priority;
    double usual_us;
    size_t later_repeats;
    bool stale; /* ranking again could change the order */
    int64_t next_ranking_us;
    size_t planned_tasks; /* a plan holds for as long as the farm has these */
    int planned_cards;
};

struct gf_order *gf_order_create(const struct gf_workload *work, struct gf_forecast *forecast)
{
    struct gf_order *order = gf_alloc(1, sizeof *order);

    *order = (struct gf_order){work, forecast, .lowest_priority = GF_MAX_PRIORITY, .usual_us = -1};
    return order;
}

void gf_order_destroy(struct gf_order *order)
{
    free(order->tasks.items);
    free(order);
}

static bool is_pending(const struct gf_workload *work, uint32_t task)
{
    return !is_barrier(work, task) && status_of(work, task)->state == GF_TASK_PENDING &&
           status_of(work, task)->role != GF_ROLE_ASIDE;
}

static float known_seconds(const struct gf_workload *work, uint32_t task)
{
    int64_t estimate_us = spec_of(work, task)->notes->estimate_us;

    return estimate_us ? (float)estimate_us / GF_SECOND : GF_MAX(status_of(work, task)->seconds, 0);
}

static void estimate(struct gf_order *order, uint32_t task)
{
    float seconds = known_seconds(order->work, task);

    if (seconds == 0)
        seconds = gf_forecast_seconds(order->forecast, spec_of(order->work, task)->command);
    order->tasks.items[task].seconds = order->tasks.items[task].path_seconds = seconds;
}

static void add_tails(struct gf_order *order, size_t first_task, size_t first_edge)
{
    GF_AUTO_FREE uint32_t *parents_first =
        gf_alloc(order->tasks.count - first_task, sizeof *parents_first);
    size_t left = gf_toposort(order->work->list, first_task, first_edge, parents_first, NULL, NULL);

    while (left-- > 0) {
        float tail_seconds = 0;

        GF_EACH_CHILD (child, order->work->graph, parents_first[left])
            tail_seconds = GF_MAX(tail_seconds, order->tasks.items[child].path_seconds);
        order->tasks.items[parents_first[left]].path_seconds += tail_seconds;
    }
}

/* Sets the expected times of the tasks from 'first_task' on, whose edges start at 'first_edge'. */
static void rank(struct gf_order *order, size_t first_task, size_t first_edge)
{
    bool any_known = false;

    for (uint32_t task = first_task; task < order->tasks.count; task++) {
        if (is_pending(order->work, task))
            estimate(order, task);
        order->tasks.items[task].path_seconds = order->tasks.items[task].seconds;
        any_known |= order->tasks.items[task].seconds > 0;
    }
    if (any_known && order->edges > first_edge)
        add_tails(order, first_task, first_edge);
}

/* Packs a small sweep in which each task takes one whole card for a known time. */
static void plan(struct gf_order *order)
{
    const struct gf_workload *work = order->work;
    size_t count = 0, most = GF_MIN(MAX_PLANNED, MAX_PLANNED_PER_CARD * work->totals->usable_cards);
    uint32_t tasks[MAX_PLANNED];
    float seconds[MAX_PLANNED];

    for (uint32_t task = 0; task < order->tasks.count; task++) {
        const struct gf_task_options *options = spec_of(work, task)->options;

        if (!is_pending(work, task))
            continue;
        if (count == most || options->gpus != 1 || options->gpu_share != GF_WHOLE_CARD ||
            options->gpu_model || (work->policy.per_gpu != 1 && !options->gpus_given) ||
            (seconds[count] = known_seconds(work, task)) == 0)
            return;
        tasks[count++] = task;
    }
    if (!count || !gf_pack(seconds, count, work->totals->usable_cards))
        return;
    for (size_t i = 0; i < count; i++)
        order->tasks.items[tasks[i]].path_seconds = seconds[i];
    order->planned_tasks = order->tasks.count;
    order->planned_cards = work->totals->usable_cards;
    order->stale = true; /* as soon as the plan no longer holds */
}

void gf_order_extend(struct gf_order *order)
{
    const struct gf_workload *work = order->work;
    size_t first_task = order->tasks.count, first_edge = order->edges;
    size_t count = work->list->tasks.count, stride = count / MAX_LEARNT_FROM_THE_PAST + 1;

    GF_RESERVE(order->tasks, count);
    for (uint32_t task = first_task; task < count; task++) {
        const struct gf_task *spec = spec_of(work, task);
        const struct gf_run_task *status = status_of(work, task);

        GF_PUSH(order->tasks, (struct task){.failed_before = status->has_failed});
        if (!spec->command)
            continue;
        if (status->state == GF_TASK_PENDING)
            order->later_repeats += GF_MAX(work->policy.repeats - status->repeats_done - 1, 0);
        order->lowest_priority = GF_MIN(order->lowest_priority, spec->options->priority);
        if (status->seconds >= 0 && task % stride == 0) {
            struct gf_profile profile = gf_run_profile(work->run, work->ids->items[task]);

            gf_forecast_learn(order->forecast, spec->command, &profile, 0, -1);
        }
    }
    order->edges = work->list->edges.count;
    rank(order, first_task, first_edge);
    if (!first_task && !order->edges && work->policy.longest_first && work->policy.repeats == 1)
        plan(order);
}

void gf_order_learn(struct gf_order *order, uint32_t task, const struct gf_profile *profile,
                    float crowding)
{
    const struct gf_run_task *status = status_of(order->work, task);
    double taken_us = (double)profile->seconds * GF_SECOND;

    order->usual_us += (order->usual_us < 0 ? 1 : RECENT_WEIGHT) * (taken_us - order->usual_us);
    order->later_repeats -=
        order->later_repeats && status->repeats_done + 1 < order->work->policy.repeats;
    order->stale |= gf_forecast_learn(order->forecast, spec_of(order->work, task)->command, profile,
                                      crowding, status->repeats_done ? -1 : status->seconds);
}

bool gf_order_refresh(struct gf_order *order, size_t queued, int64_t now_us)
{
    size_t affected = order->edges ? order->tasks.count : queued;
    bool planned = order->planned_tasks == order->tasks.count &&
                   order->planned_cards == order->work->totals->usable_cards;

    if (!order->stale || planned || now_us < order->next_ranking_us || affected > MAX_RANKED_AGAIN)
        return false;
    order->stale = false;
    order->next_ranking_us = now_us + (int64_t)affected * RANKING_PAUSE_PER_TASK_US;
    if (order->edges)
        rank(order, 0, 0);
    return true;
}

void gf_order_update(struct gf_order *order, uint32_t task)
{
    if (!order->edges)
        estimate(order, task);
}

int64_t gf_order_expected_us(const struct gf_order *order, uint32_t task)
{
    return (int64_t)((double)order->tasks.items[task].seconds * GF_SECOND);
}

double gf_order_usual_us(const struct gf_order *order)
{
    return order->usual_us;
}

size_t gf_order_later_repeats(const struct gf_order *order)
{
    return order->later_repeats;
}

static bool orders_by_time(const struct gf_workload *work)
{
    return work->policy.longest_first && !has_one_slot(work);
}

/* From the top bits down: too late, failed before, priority, repeats done, expected time. */
uint64_t gf_order_key(const struct gf_order *order, uint32_t task, int64_t now_us)
{
    const struct gf_workload *work = order->work;
    uint64_t tier = order->tasks.items[task].failed_before;
    uint64_t priority = GF_MAX_PRIORITY - spec_of(work, task)->options->priority;
    uint64_t repeats = work->policy.repeats > 1 ? status_of(work, task)->repeats_done : 0;
    uint32_t time_bits = 0; /* positive floats sort like their bits */

    if (orders_by_time(work)) {
        memcpy(&time_bits, &(float){order->tasks.items[task].path_seconds}, sizeof time_bits);
        tier |= gf_order_expected_us(order, task) > work->policy.deadline_us - now_us ? 2 : 0;
    }
    return tier << 62 | priority << 41 | repeats << GF_ORDER_TIME_BITS |
           (INT32_MAX - time_bits) >> 4;
}

bool gf_order_matters(const struct gf_order *order, uint32_t task, size_t queued, double queued_us)
{
    double path_us = (double)order->tasks.items[task].path_seconds * GF_SECOND;

    if (spec_of(order->work, task)->options->priority > order->lowest_priority)
        return true;
    return orders_by_time(order->work) && path_us > BRIEF_US &&
           path_us > 1.1 * queued_us / (double)queued &&
           AMPLE_TIME_FACTOR * path_us * order->work->totals->usable_cards > queued_us;
}
