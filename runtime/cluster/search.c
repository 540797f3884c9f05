/* Looks across the nodes: for room now, for what to hold, and for why a task can never fit. */
#include <string.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"
#include "nodes.h"

/* Comparing more nodes than this would slow the dispatch of a large farm. */
#define MAX_COMPARED_NODES 64

struct gf_search {
    const struct gf_cluster *cluster;
    struct gf_need need;   /* of the latest find */
    uint64_t changes_seen; /* of the cluster's */
    uint64_t hopeless_at;  /* the cluster's markings, plus 1, when nothing could be held */
    int cursor;            /* the node of the latest find */
    int held_node;         /* or -1 */
    uint64_t full_nodes[]; /* bits: 'need' does not fit there */
};

static size_t node_set_bytes(const struct gf_cluster *cluster)
{
    return (cluster->nodes.count + 63) / 64 * sizeof(uint64_t);
}

struct gf_search *gf_search_create(const struct gf_cluster *cluster)
{
    struct gf_search *search = gf_alloc(1, sizeof *search + node_set_bytes(cluster));

    search->cluster = cluster;
    search->held_node = -1;
    return search;
}

/* Whether 'need' may fit where 'other' did not. */
static bool may_ask_less(const struct gf_need *need, const struct gf_need *other)
{
    return need->gpus != other->gpus || need->cores != other->cores ||
           need->model != other->model || need->avoided_card != other->avoided_card ||
           need->avoided_marks != other->avoided_marks || need->share < other->share ||
           need->gpu_memory_bytes < other->gpu_memory_bytes ||
           need->memory_bytes < other->memory_bytes || need->usage.ways > other->usage.ways ||
           need->usage.gpu_memory_bytes < other->usage.gpu_memory_bytes ||
           need->usage.rss_bytes < other->usage.rss_bytes ||
           need->usage.cpu_cores < other->usage.cpu_cores;
}

static void catch_up(struct gf_search *search, const struct gf_need *need)
{
    const struct gf_cluster *cluster = search->cluster;

    if (may_ask_less(need, &search->need) ||
        cluster->changes - search->changes_seen > REMEMBERED_CHANGES) {
        memset(search->full_nodes, 0, node_set_bytes(cluster));
        search->changes_seen = cluster->changes;
        search->hopeless_at = 0;
    }
    while (search->changes_seen < cluster->changes) {
        int node = cluster->changed_nodes[search->changes_seen++ % REMEMBERED_CHANGES];

        search->full_nodes[node / 64] &= ~(UINT64_C(1) << node % 64);
    }
    search->need = *need;
}

/* The first node from 'first' on that is not known to be full, or -1. */
static int next_candidate(const struct gf_search *search, int first)
{
    int count = (int)search->cluster->nodes.count;

    for (int node = first; node < count; node = (node | 63) + 1) {
        uint64_t bits = ~search->full_nodes[node / 64] >> node % 64;

        if (bits) {
            node += __builtin_ctzll(bits);
            return node < count ? node : -1;
        }
    }
    return -1;
}

/* A hold can end with nothing being freed, so a node that has one is never taken for full. */
static int try_node(struct gf_search *search, int node, const struct gf_limits *limits,
                    struct gf_part *part)
{
    int penalty = gf_cluster_fit(search->cluster, node, &search->need, limits, part);
    bool held = false;

    for (size_t i = 0; i < limits->hold_count; i++)
        held |= limits->holds[i].part.node == node;
    if (penalty < 0 && !held)
        search->full_nodes[node / 64] |= UINT64_C(1) << node % 64;
    return penalty;
}

/* Goes round the nodes from where the last task went, which fills nodes one at a time. */
bool gf_search_find(struct gf_search *search, const struct gf_need *need,
                    const struct gf_limits *limits, struct gf_part *best)
{
    int found = 0, best_penalty = -1;

    catch_up(search, need);
    for (int lap = 0; lap < 2; lap++) {
        for (int node = next_candidate(search, lap ? 0 : search->cursor);
             node >= 0 && (!lap || node < search->cursor) && best_penalty != 0 &&
             found <= MAX_COMPARED_NODES;
             node = next_candidate(search, node + 1)) {
            struct gf_part part;
            int penalty = try_node(search, node, limits, &part);

            if (penalty >= 0 && (!found++ || penalty < best_penalty)) {
                *best = part;
                best_penalty = penalty;
            }
        }
    }
    if (found) {
        search->cursor = best->node;
        search->held_node = -1;
    }
    return found;
}

size_t gf_search_open_cards(const struct gf_search *search, size_t enough)
{
    size_t count = 0;

    for (int node = next_candidate(search, 0); node >= 0 && count < enough;
         node = next_candidate(search, node + 1))
        count += gf_set_count(&search->cluster->nodes.items[node].open_cards);
    return count;
}

/* Unknown ends sort last, and among those the card with less left to drain goes first. */
static int64_t clear_time(const struct card *card, int64_t now_us)
{
    if (!card->tasks)
        return now_us;
    if (card->busy_until_us == GF_NEVER)
        return GF_NEVER / 2 + card->tasks;
    return GF_MAX(card->busy_until_us, now_us + 1);
}

static int soonest_card(const struct node *node, const struct gf_need *need,
                        const struct gf_set *taken, int64_t now_us)
{
    int best = -1;

    for (int i = 0; i < node->layout->card_count; i++)
        if (!gf_set_has(taken, i) && !(node->cards[i].marks & GF_CARD_RESTING) &&
            gf_card_suits(node, i, need) &&
            (best < 0 ||
             clear_time(&node->cards[i], now_us) < clear_time(&node->cards[best], now_us)))
            best = i;
    return best;
}

/* Offers the node's cards in the order in which they come free, until the task fits. Returns how
 * many busy cards the hold waits for, or -1. */
static int plan_hold(const struct gf_search *search, int index, int64_t now_us,
                     struct gf_hold *hold)
{
    const struct node *node = &search->cluster->nodes.items[index];
    const struct gf_need *need = &search->need;
    struct gf_part *part = &hold->part;
    struct gf_set cards = {0};
    int busy_cards = 0;

    for (int offered = 0;
         offered < need->gpus || !gf_fit_idle(search->cluster, index, need, &cards, part);
         offered++) {
        int card = soonest_card(node, need, &cards, now_us);

        if (card < 0 || !need->gpus)
            return -1;
        gf_set_add(&cards, card);
    }
    hold->clear_us = now_us;
    for (int i = 0; i < node->layout->card_count; i++) {
        if (gf_set_has(&part->cards, i) ||
            (!part->pooled && gf_set_overlaps(&node->layout->cards[i].home, &part->cores))) {
            hold->clear_us = GF_MAX(hold->clear_us, clear_time(&node->cards[i], now_us));
            busy_cards += node->cards[i].tasks > 0;
        }
    }
    if (hold->clear_us >= GF_NEVER / 2)
        hold->clear_us = GF_NEVER;
    return busy_cards;
}

bool gf_search_hold(struct gf_search *search, int64_t now_us, struct gf_hold *best)
{
    const struct gf_cluster *cluster = search->cluster;
    int best_busy = 0, compared = 0;

    if (search->hopeless_at == cluster->markings + 1)
        return false;
    if (search->held_node >= 0 && plan_hold(search, search->held_node, now_us, best) >= 0)
        return true;
    for (size_t i = 0; i < cluster->nodes.count && compared < MAX_COMPARED_NODES; i++) {
        struct gf_hold hold;
        int busy =
            plan_hold(search, (int)((search->cursor + i) % cluster->nodes.count), now_us, &hold);

        if (busy >= 0 && (!compared++ || hold.clear_us < best->clear_us ||
                          (hold.clear_us == best->clear_us && busy < best_busy))) {
            *best = hold;
            best_busy = busy;
        }
    }
    search->held_node = compared ? best->part.node : -1;
    search->hopeless_at = compared ? 0 : cluster->markings + 1;
    return compared;
}

static int explain(const struct gf_cluster *cluster, const struct gf_need *need,
                   struct gf_error *err)
{
    int most_cards = 0, most_cores = 0;
    int64_t most_gpu_bytes = -1, most_bytes = 0;
    const struct gf_device *example = NULL;

    for (size_t i = 0; i < cluster->nodes.count; i++) {
        const struct node *node = &cluster->nodes.items[i];
        int cards = 0;

        for (int card = 0; card < node->layout->card_count; card++) {
            const struct gf_device *device = &node->layout->cards[card].device;

            example = device;
            cards += gf_card_suits(node, card, need);
            if (gf_card_suits(node, card, &(struct gf_need){.model = need->model}))
                most_gpu_bytes = GF_MAX(most_gpu_bytes, device->memory_bytes);
        }
        most_cards = GF_MAX(most_cards, cards);
        most_bytes = GF_MAX(most_bytes, node->layout->memory_bytes);
        for (int member = 0; member < node->layout->member_count; member++)
            most_cores = GF_MAX(most_cores, gf_set_count(&node->layout->members[member].cores));
    }
    if (need->cores > most_cores)
        return gf_fail(err, "cores=%d can never fit: no node gives this job more than %d",
                       need->cores, most_cores);
    if (need->memory_bytes > most_bytes)
        return gf_fail(err, "%s of memory can never fit: no node gives this job more than %s",
                       gf_show_size(need->memory_bytes).text, gf_show_size(most_bytes).text);
    if (need->model && most_gpu_bytes < 0 && example)
        return gf_fail(err, "gpu-model=%s matches none of this job's cards, such as '%s'",
                       need->model, example->model);
    if (most_gpu_bytes >= 0 && need->gpu_memory_bytes > most_gpu_bytes)
        return gf_fail(err, "gpu-mem=%s can never fit: the largest card has %s",
                       gf_show_size(need->gpu_memory_bytes).text,
                       gf_show_size(most_gpu_bytes).text);
    if (need->gpus > most_cards)
        return gf_fail(err, "gpus=%d can never fit: no node has more than %d suitable %s%s",
                       need->gpus, most_cards, cluster->totals.cpu_slots ? "slot" : "card",
                       gf_plural(most_cards));
    return gf_fail(err,
                   "gpus=%d can never fit: no single rank reaches that many cards of one vendor, "
                   "MIG instances apart, with the cores asked for; start one rank per node, "
                   "without --gpus-per-task: srun --ntasks-per-node=1 gpufarm ...",
                   need->gpus);
}

bool gf_cluster_could_fit(const struct gf_cluster *cluster, const struct gf_need *need,
                          struct gf_error *err)
{
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        struct gf_set cards = {0};
        struct gf_part part;

        for (int card = 0; card < cluster->nodes.items[i].layout->card_count; card++)
            gf_set_add(&cards, card);
        if (gf_fit_idle(cluster, (int)i, need, &cards, &part))
            return true;
    }
    if (err)
        explain(cluster, need, err);
    return false;
}
