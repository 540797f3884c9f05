/* The books on cards and cores: what each running task holds, and whether it ever shared. */
#include <assert.h>

#include "state.h"

static void add_tasks(const struct gf_scheduler *sched, struct node *node, struct card *card,
                      const struct claim *claim, int sign)
{
    card->task_time_us += card->tasks * (sched->now_us - card->changed_us);
    card->changed_us = sched->now_us;
    card->tasks += sign;
    card->pooled_tasks += sign * claim->pooled;
    card->auto_tasks += sign * claim->automatic;
    card->share += sign * claim->share;
    card->memory_bytes += sign * claim->memory_bytes;
    card->cpu_cores = card->tasks ? card->cpu_cores + (float)sign * claim->cpu_cores : 0;
    assert(card->share >= 0 && card->share <= GF_WHOLE_CARD);
    if (card->share == GF_WHOLE_CARD || card->retired)
        gf_set_remove(&node->open_cards, card->index);
    else
        gf_set_add(&node->open_cards, card->index);
}

/* Raises the join counts of the cards where this newcomer meets other tasks. */
static void note_joins(struct node *node, struct card *card, const struct claim *claim)
{
    card->card_joins += card->tasks > 0;
    if (!claim->pooled)
        return;
    card->core_joins += card->pooled_tasks > 0;
    for (int i = 0; card->home_overlaps && i < node->layout->card_count; i++) {
        if (node->cards[i].pooled_tasks && !gf_set_has(&claim->placement.cards, i) &&
            gf_set_overlaps(&node->layout->cards[i].home, &claim->placement.cores)) {
            node->cards[i].core_joins++;
            card->core_joins++;
        }
    }
}

void gf_resources_take(struct gf_scheduler *sched, struct lease *lease)
{
    const struct claim *claim = &lease->claim;
    struct node *node = &sched->nodes.items[claim->placement.node];
    int64_t duration_us = expected_us(&sched->tasks.items[lease->public.task]);
    int64_t end_us = duration_us ? sched->now_us + duration_us : GF_NEVER;

    lease->joins[0] = lease->joins[1] = 0;
    GF_EACH (index, &claim->placement.cards) {
        struct card *card = &node->cards[index];

        lease->joins[0] += card->card_joins;
        lease->joins[1] += card->core_joins;
        note_joins(node, card, claim);
        card->busy_until_us = card->tasks ? GF_MAX(card->busy_until_us, end_us) : end_us;
        card->ways = claim->ways;
        add_tasks(sched, node, card, claim, 1);
        lease->task_time_us = card->task_time_us;
    }
    if (!claim->pooled)
        gf_set_unite(&node->exclusive_cores, &claim->placement.cores);
    node->rss_bytes += claim->rss_bytes;
}

void gf_resources_return(struct gf_scheduler *sched, struct lease *lease)
{
    const struct claim *claim = &lease->claim;
    struct node *node = &sched->nodes.items[claim->placement.node];
    int64_t duration_us = sched->now_us - lease->public.since_us;
    uint32_t card_joins = 0, core_joins = 0;

    lease->crowding = 1;
    GF_EACH (index, &claim->placement.cards) {
        struct card *card = &node->cards[index];

        add_tasks(sched, node, card, claim, -1);
        card_joins += card->card_joins;
        core_joins += card->core_joins;
        if (duration_us > 0)
            lease->crowding =
                (float)(card->task_time_us - lease->task_time_us) / (float)duration_us;
    }
    if (card_joins != lease->joins[0])
        lease->public.flags |= GF_FLAG_SHARED_CARD;
    if (claim->lent_cores || (claim->pooled && core_joins != lease->joins[1]))
        lease->public.flags |= GF_FLAG_SHARED_CORES;
    if (!claim->pooled)
        gf_set_subtract(&node->exclusive_cores, &claim->placement.cores);
    node->rss_bytes -= claim->rss_bytes;
    gf_queue_reopen_node(sched, claim->placement.node);
}
