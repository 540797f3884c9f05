#include "steal.h"

#include <math.h>

/* A backlog holds this much work for each running task, which outlasts a round trip. */
#define BACKLOG_US (20 * GF_MILLISECOND)
#define MAX_BACKLOG_DEPTH 64
#define TINY_US (5 * GF_MILLISECOND)

/* Whether 'best' should not wait for the backlogs to run out. */
static bool is_urgent(const struct gf_stealer *stealer, const struct gf_head *best,
                      const struct gf_lease *lease, int64_t now_us)
{
    if (best->need.avoided_card || best->need.avoided_marks)
        return false;
    if (best->kind != lease->kind)
        return gf_queue_outranks(stealer->queue, lease->task, now_us);
    return spec_of(stealer->work, best->task)->options->priority >
           spec_of(stealer->work, lease->task)->options->priority;
}

size_t gf_stealer_recalls(const struct gf_stealer *stealer, int64_t now_us)
{
    const struct gf_lease *oldest = gf_lease_oldest_waiting(stealer->leases);
    const size_t *leases = gf_lease_counts(stealer->leases)->of;
    size_t waiting = leases[GF_LEASE_WAITING], recalling = leases[GF_LEASE_RECALLING];

    if (!oldest)
        return 0;
    if (gf_queue_length(stealer->queue)) {
        const struct gf_head *best = gf_queue_head(stealer->queue, 0);

        if (is_urgent(stealer, best, oldest, now_us))
            return waiting;
        if (gf_lease_is_overtaken(stealer->leases, oldest, now_us))
            return 1;
        if (best->kind == oldest->kind && !best->need.avoided_card && !best->need.avoided_marks)
            return 0; /* such a task has just failed to fit */
    }

    struct gf_need need = gf_queue_need(stealer->queue, oldest->task);
    struct gf_part part;

    if (!gf_search_find(stealer->search, &need, &(struct gf_limits){0}, &part))
        return 0;

    size_t wanted = GF_MAX(gf_search_open_cards(stealer->search, recalling + waiting), 1);

    return wanted - GF_MIN(wanted, recalling);
}

bool gf_unlocks_others(const struct gf_workload *work, uint32_t task)
{
    GF_EACH_CHILD (child, work->graph, task)
        if (!is_barrier(work, child) &&
            gf_dependencies_open(work->graph, child) <= (uint32_t)work->totals->usable_cards)
            return true;
    return false;
}

int gf_stealer_next_rank(const struct gf_stealer *stealer)
{
    const struct gf_workload *work = stealer->work;
    const struct gf_lease *oldest = gf_lease_oldest_waiting(stealer->leases);
    const struct gf_head *head = gf_queue_head(stealer->queue, 0);
    double usual_us = gf_order_usual_us(stealer->order);

    if (!head || gf_queue_head(stealer->queue, 1) || head->need.automatic ||
        head->need.avoided_card || head->need.avoided_marks ||
        (oldest && oldest->kind != head->kind) || gf_unlocks_others(work, head->task) ||
        gf_order_matters(stealer->order, head->task, gf_queue_length(stealer->queue),
                         gf_queue_expected_us(stealer->queue)))
        return -1;

    int depth =
        usual_us < 0 ? 1 : 1 + (int)fmin(BACKLOG_US / (usual_us + 1e-3), MAX_BACKLOG_DEPTH - 1);

    /* The master's own cards wait only microseconds for it. That counts when tasks are very short
     * and several run at once, and otherwise they may as well have the exact order. */
    bool master_too = usual_us >= 0 && usual_us < TINY_US && !work->list->edges.count &&
                      gf_lease_counts(stealer->leases)->of[GF_LEASE_RUNNING] > 1;

    return gf_lease_next_short_rank(stealer->leases, head->kind, depth, master_too ? depth : 0);
}
