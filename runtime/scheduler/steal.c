/* Work stealing: leases tasks to busy ranks ahead of time, so that no card waits for a round trip,
 * and takes them back when they would do better elsewhere. */
#include <math.h>

#include "state.h"

/* A backlog holds this much work for each running task, which outlasts a round trip. */
#define BACKLOG_SECONDS 0.02
#define MAX_BACKLOG_DEPTH 64
#define TINY_SECONDS 0.005

#define MIN_OVERTAKEN_US (200 * GF_MILLISECOND)

static int idle_cards(const struct gf_scheduler *sched, size_t enough)
{
    size_t count = 0;

    for (size_t node = 0; node < sched->nodes.count && count < enough; node++)
        if (sched->leased_kind->candidate_nodes[node / 64] >> node % 64 & 1)
            count += gf_set_count(&sched->nodes.items[node].open_cards);
    return (int)count;
}

/* It sits behind a long task, and has waited several times as long as is usual. */
static bool is_overtaken(const struct gf_scheduler *sched, const struct lease *lease)
{
    return sched->now_us - lease->public.since_us > MIN_OVERTAKEN_US &&
           sched->starts - lease->starts_before > 2 * sched->progress.leases;
}

static struct lease *oldest(const struct gf_scheduler *sched)
{
    return &sched->leases.items[sched->oldest_waiting - 1];
}

/* Something has come up that should not wait for the backlogs to run out. */
static bool is_outranked(const struct gf_scheduler *sched, const struct lease *lease)
{
    if (!sched->active_kinds.count)
        return false;

    const struct kind *first = sched->active_kinds.items[0];
    uint32_t task = first->heap.items[0].task;

    if (first == sched->leased_kind)
        return spec_of(sched, task)->options->priority >
               spec_of(sched, lease->public.task)->options->priority;
    return !first->need.avoided_card && !first->need.trial &&
           gf_queue_is_outranked(sched, lease->public.task);
}

/* A card of this node has been retired. Its backlogs may now never be run, or, if a task is still
 * on that card, might follow it there. */
void gf_steal_from_node(struct gf_scheduler *sched, int index, bool for_good)
{
    const struct node *node = &sched->nodes.items[index];

    for (int member = 0; member < node->layout->member_count; member++) {
        int number = node->ranks[member];
        struct rank *rank = &sched->ranks.items[number];

        rank->barred |= for_good;
        for (size_t i = 0; i < sched->leases.count && rank->waiting; i++) {
            struct lease *lease = &sched->leases.items[i];

            if (lease->public.state == GF_LEASE_WAITING && lease->public.placement.rank == number)
                gf_lease_recall(sched, lease, GF_DECISION_RECALL);
        }
    }
}

/* Call it only when no queued task fits. */
bool gf_steal(struct gf_scheduler *sched)
{
    size_t wanted = sched->recalling;

    if (!sched->waiting)
        return false;
    if (sched->paused || is_outranked(sched, oldest(sched)))
        wanted += sched->waiting;
    else if (sched->queued && is_overtaken(sched, oldest(sched)))
        wanted++;
    else if (gf_dispatch_has_room(sched, sched->leased_kind, oldest(sched)->public.task))
        wanted = GF_MAX(idle_cards(sched, sched->recalling + sched->waiting), 1);
    if (sched->recalling >= wanted)
        return false;
    while (sched->waiting && sched->recalling < wanted)
        gf_lease_recall(sched, oldest(sched), GF_DECISION_RECALL);
    return true;
}

/* The master's own cards wait only microseconds for it. That counts when tasks are very short and
 * several run at once, and otherwise they may as well have the exact order. */
static bool needs_backlog(const struct gf_scheduler *sched, int rank)
{
    return rank != GF_MASTER_RANK ||
           (sched->recent_seconds >= 0 && sched->recent_seconds < TINY_SECONDS &&
            !sched->list->edges.count && sched->progress.running > 1 && !has_one_slot(sched));
}

static int backlog_depth(const struct gf_scheduler *sched)
{
    if (sched->recent_seconds < 0)
        return 1;
    return 1 + (int)fmin(BACKLOG_SECONDS / (sched->recent_seconds + 1e-9), MAX_BACKLOG_DEPTH - 1);
}

/* A leased task inherits its predecessor's place unseen, so all that wait must be of one kind. */
static struct kind *leasable_kind(const struct gf_scheduler *sched)
{
    if (sched->active_kinds.count != 1)
        return NULL;

    struct kind *kind = sched->active_kinds.items[0];

    if (kind->need.automatic || kind->need.avoided_card || kind->need.trial ||
        (sched->waiting && kind != sched->leased_kind) ||
        gf_order_matters(sched, kind->heap.items[0].task) ||
        gf_task_unlocks_others(sched, kind->heap.items[0].task))
        return NULL;
    return kind;
}

bool gf_lease_ahead(struct gf_scheduler *sched)
{
    struct kind *kind = sched->hungry_ranks.count ? leasable_kind(sched) : NULL;

    while (kind && sched->hungry_taken < sched->hungry_ranks.count) {
        int number = sched->hungry_ranks.items[sched->hungry_taken++];
        struct rank *rank = &sched->ranks.items[number];
        int room = rank->kind == kind->number && !rank->lost && !rank->barred &&
                           needs_backlog(sched, number)
                       ? rank->running * backlog_depth(sched) - rank->waiting
                       : 0;

        rank->hungry = room > 1;
        if (rank->hungry)
            GF_PUSH(sched->hungry_ranks, number); /* one each in turn, in case the queue runs out */
        if (sched->hungry_taken * 2 >= sched->hungry_ranks.count) {
            GF_DROP_FIRST(sched->hungry_ranks, sched->hungry_taken);
            sched->hungry_taken = 0;
        }
        if (room > 0) {
            const struct lease *lease = gf_lease_grant(sched, kind, 0, number);

            sched->leased_kind = kind;
            announce(sched, (struct gf_decision){.type = GF_DECISION_LEASE,
                                                 .lease = lease->public.number});
            return true;
        }
    }
    return false;
}
