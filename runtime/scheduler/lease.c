/* The table of leases, and each step in a lease's life. */
#include <assert.h>

#include "state.h"

/* A lease's number holds its table entry, and its serial so that a stale number matches nothing. */
#define ENTRY_BITS 24

static struct lease *entry(const struct gf_scheduler *sched, uint32_t number)
{
    return &sched->leases.items[number - 1];
}

static uint32_t entry_number(const struct gf_scheduler *sched, const struct lease *lease)
{
    return lease - sched->leases.items + 1;
}

struct lease *gf_lease_find(const struct gf_scheduler *sched, uint64_t number)
{
    uint32_t at = number & ((1U << ENTRY_BITS) - 1);

    return at && at <= sched->leases.count && entry(sched, at)->public.number == number
               ? entry(sched, at)
               : NULL;
}

const struct gf_lease *gf_scheduler_lease(const struct gf_scheduler *sched, uint64_t number)
{
    const struct lease *lease = gf_lease_find(sched, number);

    return lease ? &lease->public : NULL;
}

const struct gf_lease *gf_scheduler_next_lease(const struct gf_scheduler *sched, size_t *cursor)
{
    while (*cursor < sched->leases.count) {
        const struct gf_lease *lease = &sched->leases.items[(*cursor)++].public;

        if (lease->state != GF_LEASE_FREE)
            return lease;
    }
    return NULL;
}

static struct rank *rank_of(const struct gf_scheduler *sched, const struct lease *lease)
{
    return &sched->ranks.items[lease->public.placement.rank];
}

/* Takes a task from the queue, into the backlog of 'rank'. */
struct lease *gf_lease_grant(struct gf_scheduler *sched, struct kind *kind, size_t position,
                             int rank)
{
    uint32_t task = gf_queue_take(sched, kind, position);
    uint32_t at = sched->free_lease;

    if (at) {
        sched->free_lease = entry(sched, at)->newer;
    } else {
        GF_RESERVE(sched->leases, sched->leases.count + 1);
        at = ++sched->leases.count;
    }
    assert(!sched->tasks.items[task].leased && status_of(sched, task)->state == GF_TASK_PENDING);
    sched->tasks.items[task].leased = true;
    sched->serial++;
    *entry(sched, at) =
        (struct lease){.public = {.number = sched->serial << ENTRY_BITS | at,
                                  .serial = sched->serial,
                                  .task = task,
                                  .attempt = status_of(sched, task)->attempts + 1,
                                  .repeat = status_of(sched, task)->repeats_done + 1,
                                  .kind = kind->number,
                                  .state = GF_LEASE_WAITING,
                                  .since_us = sched->now_us,
                                  .placement.rank = rank},
                       .starts_before = sched->starts,
                       .older = sched->newest_waiting};
    *(sched->newest_waiting ? &entry(sched, sched->newest_waiting)->newer
                            : &sched->oldest_waiting) = at;
    sched->newest_waiting = at;
    sched->waiting++;
    sched->ranks.items[rank].waiting++;
    sched->progress.leases++;
    return entry(sched, at);
}

static void leave_backlog(struct gf_scheduler *sched, struct lease *lease)
{
    if (lease->public.state == GF_LEASE_RECALLING)
        sched->recalling--;
    if (lease->public.state != GF_LEASE_WAITING)
        return;
    *(lease->older ? &entry(sched, lease->older)->newer : &sched->oldest_waiting) = lease->newer;
    *(lease->newer ? &entry(sched, lease->newer)->older : &sched->newest_waiting) = lease->older;
    sched->waiting--;

    struct rank *rank = rank_of(sched, lease);

    rank->waiting--;
    if (!rank->hungry) {
        rank->hungry = true;
        GF_PUSH(sched->hungry_ranks, lease->public.placement.rank);
    }
}

static void count_running(struct rank *rank, struct lease *lease)
{
    if (rank->kind != lease->public.kind) {
        rank->kind = lease->public.kind;
        rank->epoch++;
        rank->running = 0;
    }
    rank->running++;
    lease->rank_epoch = rank->epoch;
}

void gf_lease_run(struct gf_scheduler *sched, struct lease *lease, const struct claim *claim)
{
    struct rank *rank = rank_of(sched, lease);

    leave_backlog(sched, lease);
    lease->public.state = GF_LEASE_RUNNING;
    lease->public.placement = claim->placement;
    lease->claim = *claim;
    lease->public.since_us = sched->now_us;
    if (claim->lent_cores || gf_task_unlocks_others(sched, lease->public.task))
        lease->public.kind = 0; /* no task is to inherit this place */
    else
        count_running(rank, lease);
    sched->starts++;
    sched->progress.running++;
    gf_resources_take(sched, lease);
}

void gf_lease_vacate(struct gf_scheduler *sched, struct lease *lease)
{
    struct rank *rank = rank_of(sched, lease);

    rank->running -= lease->public.kind && lease->rank_epoch == rank->epoch;
    lease->public.state = GF_LEASE_VACATED;
    sched->progress.running--;
    gf_resources_return(sched, lease);
}

void gf_lease_recall(struct gf_scheduler *sched, struct lease *lease, enum gf_decision_type type)
{
    if (lease->public.state == GF_LEASE_WAITING) {
        leave_backlog(sched, lease);
        lease->public.state = GF_LEASE_RECALLING;
        sched->recalling++;
    }
    announce(sched, (struct gf_decision){.type = type, .lease = lease->public.number});
}

void gf_lease_free(struct gf_scheduler *sched, struct lease *lease)
{
    leave_backlog(sched, lease);
    sched->tasks.items[lease->public.task].leased = false;
    sched->progress.leases--;
    lease->public.number = 0;
    lease->public.state = GF_LEASE_FREE;
    lease->newer = sched->free_lease;
    sched->free_lease = entry_number(sched, lease);
}
