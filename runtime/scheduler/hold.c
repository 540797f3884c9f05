/* Keeps a task that needs much from starving: what it will use is closed to later tasks as that
 * drains. Free cards are always the first to be held, so a hold only ever gets closer to clear. */
#include "state.h"

/* Comparing more nodes than this would slow the dispatch of a large farm. */
#define MAX_COMPARED_NODES 64

/* Unknown ends sort last, and among those the card with less left to drain goes first. */
static int64_t clear_time(const struct gf_scheduler *sched, const struct card *card)
{
    if (!card->tasks)
        return sched->now_us;
    if (card->busy_until_us == GF_NEVER)
        return GF_NEVER / 2 + card->tasks;
    return GF_MAX(card->busy_until_us, sched->now_us + 1);
}

static int soonest_card(const struct gf_scheduler *sched, const struct node *node,
                        const struct need *need, const struct gf_set *taken)
{
    int best = -1;

    for (int index = 0; index < node->layout->card_count; index++) {
        const struct card *card = &node->cards[index];

        if (!gf_set_has(taken, index) && card->id != need->avoided_card &&
            gf_card_suits(node, index, need) &&
            (best < 0 || clear_time(sched, card) < clear_time(sched, &node->cards[best])))
            best = index;
    }
    return best;
}

/* Offers the node's cards in the order in which they come free, until the task fits. */
static bool plan(const struct gf_scheduler *sched, int index, const struct need *need,
                 struct hold *hold, int *busy_cards)
{
    const struct node *node = &sched->nodes.items[index];
    struct offer offer = {.as_if_idle = true};
    struct claim claim;

    for (int offered = 0; offered < need->gpus || !gf_fit(sched, index, need, NULL, &offer, &claim);
         offered++) {
        int card = soonest_card(sched, node, need, &offer.cards);

        if (card < 0 || !need->gpus)
            return false;
        gf_set_add(&offer.cards, card);
    }
    *hold = (struct hold){index, claim.placement.cards, claim.placement.cores, sched->now_us};
    *busy_cards = 0;
    for (int i = 0; i < node->layout->card_count; i++) {
        if (gf_set_has(&hold->cards, i) ||
            (!claim.pooled && gf_set_overlaps(&node->layout->cards[i].home, &hold->cores))) {
            hold->clear_us = GF_MAX(hold->clear_us, clear_time(sched, &node->cards[i]));
            *busy_cards += node->cards[i].tasks > 0;
        }
    }
    if (hold->clear_us >= GF_NEVER / 2)
        hold->clear_us = GF_NEVER;
    return true;
}

void gf_hold_update(struct gf_scheduler *sched, struct kind *kind)
{
    int best_busy = 0, compared = 0;

    if (kind->hopeless || (kind->hold.node >= 0 &&
                           plan(sched, kind->hold.node, &kind->need, &kind->hold, &best_busy)))
        return;
    kind->hold.node = -1;
    for (size_t i = 0; i < sched->nodes.count && compared < MAX_COMPARED_NODES; i++) {
        struct hold hold;
        int busy;

        if (!plan(sched, (int)((kind->cursor + i) % sched->nodes.count), &kind->need, &hold, &busy))
            continue;
        if (!compared++ || hold.clear_us < kind->hold.clear_us ||
            (hold.clear_us == kind->hold.clear_us && busy < best_busy)) {
            kind->hold = hold;
            best_busy = busy;
        }
    }
    kind->hopeless = !compared;
}
