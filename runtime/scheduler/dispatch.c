/* Starts the best ready task that fits anywhere. */
#include "state.h"

/* The first few kinds that cannot fit have resources held for them. */
#define MAX_HOLDS 8

/* Having found a place with a drawback, look at this many more nodes for a better one. */
#define MAX_COMPARED_NODES 64

/* The end of a heap is its short tasks. */
#define MAX_BACKFILL_CANDIDATES 256

struct attempt {
    struct gf_scheduler *sched;
    struct kind *kind;
    size_t outranked_by; /* this many of the active kinds come first, and have holds */
    struct gf_expected_usage expected_usage;
    bool last_resort; /* even the card that it failed on will do */
};

/* The first candidate node from 'first' on, or -1. */
static int next_candidate(const struct gf_scheduler *sched, const struct kind *kind, int first)
{
    for (int node = first; node < (int)sched->nodes.count; node = (node | 63) + 1) {
        uint64_t bits = kind->candidate_nodes[node / 64] >> node % 64;

        if (bits) {
            node += __builtin_ctzll(bits);
            return node < (int)sched->nodes.count ? node : -1;
        }
    }
    return -1;
}

/* What a task that ends by 'end_us' may use. Returns whether anything was kept from it that may
 * become available without a task ending. */
static bool make_offer(const struct attempt *attempt, int node, int64_t end_us, struct offer *offer)
{
    const struct gf_scheduler *sched = attempt->sched;
    const struct kind *kind = attempt->kind;
    bool withheld = false;

    *offer = (struct offer){.cards = sched->nodes.items[node].open_cards,
                            .pack = attempt->outranked_by > 0};
    for (size_t i = 0; i < attempt->outranked_by; i++) {
        const struct hold *hold = &sched->active_kinds.items[i]->hold;

        if (hold->node == node && (hold->clear_us == GF_NEVER || end_us > hold->clear_us)) {
            gf_set_subtract(&offer->cards, &hold->cards);
            gf_set_unite(&offer->barred_cores, &hold->cores);
            withheld = true;
        }
    }
    for (size_t i = 0; sched->list->edges.count && i < GF_COUNT(sched->handovers); i++) {
        if (sched->handovers[i].node == node && sched->handovers[i].until_us > sched->now_us) {
            gf_set_subtract(&offer->cards, &sched->handovers[i].cards);
            withheld = true;
        }
    }
    if (kind->need.avoided_card && !attempt->last_resort) {
        const struct card *avoided = sched->cards.items[kind->need.avoided_card - 1];

        if (avoided->node == node) {
            gf_set_remove(&offer->cards, avoided->index);
            withheld = true;
        }
    }
    return withheld;
}

static bool try_node(struct attempt *attempt, int node, struct claim *claim)
{
    struct kind *kind = attempt->kind;
    struct offer offer;
    bool withheld = make_offer(attempt, node, GF_NEVER, &offer);

    if (gf_fit(attempt->sched, node, &kind->need, &attempt->expected_usage, &offer, claim))
        return true;
    if (!withheld)
        kind->candidate_nodes[node / 64] &= ~(UINT64_C(1) << node % 64);
    return false;
}

/* Goes round the nodes from where the last task went, which fills nodes one at a time. */
static bool find_place(struct attempt *attempt, struct claim *best)
{
    const struct gf_scheduler *sched = attempt->sched;
    const struct kind *kind = attempt->kind;
    int found = 0;

    for (int lap = 0; lap < 2; lap++) {
        for (int node = next_candidate(sched, kind, lap ? 0 : kind->cursor);
             node >= 0 && (!lap || node < kind->cursor);
             node = next_candidate(sched, kind, node + 1)) {
            struct claim claim;

            if (!try_node(attempt, node, &claim))
                continue;
            if (!found++ || claim.penalty < best->penalty)
                *best = claim;
            if (best->penalty == 0 || found > MAX_COMPARED_NODES)
                return true;
        }
    }
    return found > 0;
}

/* The position of the longest task that is expected to end by 'clear_us', or -1. */
static ptrdiff_t find_filler(const struct gf_scheduler *sched, const struct kind *kind,
                             int64_t clear_us)
{
    size_t first = kind->heap.count - GF_MIN(kind->heap.count, MAX_BACKFILL_CANDIDATES);
    ptrdiff_t best = -1;
    int64_t best_us = 0;

    for (size_t at = first; at < kind->heap.count; at++) {
        const struct task *task = &sched->tasks.items[kind->heap.items[at].task];
        int64_t duration_us = expected_us(task);

        if (task->queued && duration_us > best_us && duration_us <= clear_us - sched->now_us) {
            best = (ptrdiff_t)at;
            best_us = duration_us;
        }
    }
    return best;
}

/* Lends held resources to a task that will be gone before they are needed. */
static ptrdiff_t backfill(struct attempt *attempt, struct claim *claim)
{
    const struct gf_scheduler *sched = attempt->sched;

    attempt->expected_usage = (struct gf_expected_usage){.ways = 1};
    for (size_t i = 0; i < attempt->outranked_by; i++) {
        const struct hold *hold = &sched->active_kinds.items[i]->hold;
        struct offer offer;

        if (hold->node < 0 || hold->clear_us == GF_NEVER)
            continue;
        make_offer(attempt, hold->node, hold->clear_us, &offer);
        if (gf_fit(sched, hold->node, &attempt->kind->need, &attempt->expected_usage, &offer,
                   claim)) {
            ptrdiff_t position = find_filler(sched, attempt->kind, hold->clear_us);

            if (position >= 0)
                return position;
        }
    }
    return -1;
}

static struct attempt attempt_for(struct gf_scheduler *sched, struct kind *kind, uint32_t task,
                                  size_t outranked_by)
{
    struct attempt attempt = {sched, kind, GF_MIN(outranked_by, MAX_HOLDS), {.ways = 1}, false};

    if (kind->need.automatic && next_candidate(sched, kind, 0) >= 0) {
        struct gf_profile past = gf_run_profile(sched->run, id_of(sched, task));

        attempt.expected_usage =
            gf_forecast_expected_usage(sched->forecast, spec_of(sched, task)->command, &past);
    }
    return attempt;
}

static bool try_kind(struct gf_scheduler *sched, size_t index, bool last_resort)
{
    struct kind *kind = sched->active_kinds.items[index];
    struct attempt attempt = attempt_for(sched, kind, kind->heap.items[0].task, index);
    struct claim claim;

    attempt.last_resort = last_resort;

    ptrdiff_t position = find_place(&attempt, &claim) ? 0 : backfill(&attempt, &claim);

    if (position < 0)
        return false;

    struct lease *lease = gf_lease_grant(sched, kind, position, claim.placement.rank);

    kind->cursor = claim.placement.node;
    kind->hold.node = -1;
    gf_lease_run(sched, lease, &claim);
    if (sched->policy.stagger_us)
        sched->starting_lease = lease->public.number;
    announce(sched, (struct gf_decision){.type = GF_DECISION_START, .lease = lease->public.number});
    return true;
}

/* The active kinds must be sorted. */
bool gf_dispatch(struct gf_scheduler *sched)
{
    struct kind **kinds = sched->active_kinds.items;

    for (size_t i = 0; i < sched->active_kinds.count; i++) {
        if (try_kind(sched, i, false))
            return true;
        if (i < MAX_HOLDS && i + 1 < sched->active_kinds.count)
            gf_hold_update(sched, kinds[i]);
        else
            kinds[i]->hold.node = -1;
    }
    for (size_t i = 0; i < sched->active_kinds.count; i++)
        if (kinds[i]->need.avoided_card && sched->now_us >= kinds[i]->avoid_until_us &&
            try_kind(sched, i, true))
            return true;
    return false;
}

/* Whether a leased task could start at once, were it back in the queue. */
bool gf_dispatch_has_room(struct gf_scheduler *sched, struct kind *kind, uint32_t task)
{
    struct claim claim;

    if (kind->active)
        return false; /* its queued tasks have just failed to fit */

    struct attempt attempt = attempt_for(sched, kind, task, sched->active_kinds.count);

    return find_place(&attempt, &claim);
}
