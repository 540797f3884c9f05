/* Chooses cards and cores within one node. Changes nothing.
 *
 * A task either uses its cards' own cores as a pool, together with whoever shares those cards, or
 * holds certain cores exclusively. No core is ever in both uses at once. */
#include <limits.h>
#include <string.h>

#include "state.h"

#define OCCUPIED_PENALTY 10000
#define BORROWED_CORES_PENALTY 100
#define MAX_SEEDS 16

/* Tasks rarely keep their cores wholly busy at the same moment. */
#define CPU_TOLERANCE 1.1F

struct search {
    const struct gf_scheduler *sched;
    const struct node *node;
    const struct need *need;
    const struct gf_expected_usage *expected_usage;
    const struct offer *offer;
    struct gf_set closed_cores; /* to any use */
};

bool gf_card_suits(const struct node *node, int card, const struct need *need)
{
    const struct gf_device *device = &node->layout->cards[card].device;

    return !node->cards[card].retired &&
           !(need->trial && node->cards[card].streak >= UNRELIABLE_STREAK) &&
           !(need->unoccupied && node->cards[card].occupied) &&
           need->memory_bytes <= device->memory_bytes &&
           (!need->model || strcasestr(device->model, need->model));
}

static bool has_room_for_auto(const struct search *search, const struct card *card)
{
    const struct gf_layout *layout = search->node->layout;
    const struct gf_card *spec = &layout->cards[card->index];
    const struct gf_expected_usage *expected_usage = search->expected_usage;

    return card->tasks == card->auto_tasks &&
           card->tasks < GF_MIN(card->ways, expected_usage->ways) &&
           card->memory_bytes + (int64_t)expected_usage->gpu_memory_bytes <=
               spec->device.memory_bytes &&
           search->node->rss_bytes + (int64_t)expected_usage->rss_bytes <= layout->memory_bytes &&
           card->cpu_cores + expected_usage->cpu_cores <=
               (float)gf_set_count(&spec->home) * CPU_TOLERANCE;
}

/* A card does not idle for a few borrowed cores, but neither does it work with less than half. */
static bool has_lent_too_much(const struct search *search, int card)
{
    const struct gf_set *home = &search->node->layout->cards[card].home;
    struct gf_set lent = *home;

    gf_set_intersect(&lent, &search->closed_cores);
    return !gf_set_is_empty(&lent) && 2 * gf_set_count(&lent) > gf_set_count(home);
}

static bool has_room(const struct search *search, int index)
{
    const struct card *card = &search->node->cards[index];
    const struct need *need = search->need;

    if (!gf_card_suits(search->node, index, need) ||
        (need->share == GF_WHOLE_CARD && !need->cores && has_lent_too_much(search, index)))
        return false;
    if (search->offer->as_if_idle)
        return true;
    if (card->yielded || !gf_card_accepts(card))
        return false;
    if (!card->tasks)
        return true;
    if (search->node->layout->cards[index].device.exclusive)
        return false;
    if (need->automatic)
        return has_room_for_auto(search, card);
    return !card->auto_tasks && need->share < GF_WHOLE_CARD &&
           card->share + need->share <= GF_WHOLE_CARD &&
           card->memory_bytes + need->memory_bytes <=
               search->node->layout->cards[index].device.memory_bytes;
}

static struct gf_set idle_cores(const struct search *search, int member)
{
    const struct gf_layout *layout = search->node->layout;
    struct gf_set idle = layout->members[member].cores;

    gf_set_subtract(&idle, &search->closed_cores);
    for (int card = 0; card < layout->card_count && !search->offer->as_if_idle; card++)
        if (search->node->cards[card].pooled_tasks)
            gf_set_subtract(&idle, &layout->cards[card].home);
    return idle;
}

/* Moves cores of 'preferred' from 'idle' to 'chosen', in 'order', while more are wanted. */
static void pick(const struct gf_layout *layout, const uint16_t *order,
                 const struct gf_set *preferred, struct gf_set *idle, struct gf_set *chosen,
                 int *wanted)
{
    for (int i = 0; i<layout->core_count && * wanted> 0; i++) {
        int core = order ? order[i] : i;

        if (gf_set_has(idle, core) && gf_set_has(preferred, core)) {
            gf_set_remove(idle, core);
            gf_set_add(chosen, core);
            --*wanted;
        }
    }
}

/* Own cores, evenly from each card; spare ones on the same socket; then whatever is nearest. */
static bool pick_outward(const struct search *search, int member, int wanted, struct claim *claim)
{
    const struct gf_layout *layout = search->node->layout;
    struct gf_placement *placement = &claim->placement;
    const uint16_t *order = layout->cards[gf_set_next(&placement->cards, 0)].nearest_cores;
    struct gf_set idle = idle_cores(search, member), homes = {0}, near_spares = {0};
    int each = wanted / search->need->gpus;

    GF_EACH (card, &placement->cards) {
        int missing = each;

        pick(layout, NULL, &layout->cards[card].home, &idle, &placement->cores, &missing);
        wanted -= each - missing;
        gf_set_unite(&homes, &layout->cards[card].home);
    }
    pick(layout, order, &homes, &idle, &placement->cores, &wanted);
    claim->penalty +=
        wanted && !gf_set_includes(&placement->cores, &homes) ? BORROWED_CORES_PENALTY : 0;
    GF_EACH (core, &search->node->spare_cores)
        if (layout->cores[core].package == layout->cores[order[0]].package)
            gf_set_add(&near_spares, core);
    pick(layout, order, &near_spares, &idle, &placement->cores, &wanted);
    pick(layout, order, &idle, &idle, &placement->cores, &wanted);
    return wanted == 0;
}

static bool choose_cores(const struct search *search, int member, struct claim *claim)
{
    const struct gf_layout *layout = search->node->layout;
    const struct need *need = search->need;
    struct gf_placement *placement = &claim->placement;
    struct gf_set homes = {0};

    if (need->cores) {
        placement->threads = GF_MAX(need->cores / need->gpus, 1);
        return pick_outward(search, member, need->cores, claim);
    }
    GF_EACH (card, &placement->cards)
        gf_set_unite(&homes, &layout->cards[card].home);
    gf_set_intersect(&homes, &layout->members[member].cores);

    int count = gf_set_count(&homes);
    int slice = (int)((int64_t)count * (need->share + 1) / GF_WHOLE_CARD);

    if (need->share < GF_WHOLE_CARD && slice) {
        struct gf_set idle = idle_cores(search, member);

        placement->threads = slice;
        pick(layout, NULL, &homes, &idle, &placement->cores, &slice);
        return slice == 0;
    }
    claim->pooled = true;
    placement->cores = homes;
    gf_set_subtract(&placement->cores, &search->closed_cores);
    if (need->share < GF_WHOLE_CARD) {
        int64_t card_bytes = layout->cards[gf_set_next(&placement->cards, 0)].device.memory_bytes;

        placement->threads = GF_MAX((int)(count * need->memory_bytes / GF_MAX(card_bytes, 1)), 1);
        return !gf_set_is_empty(&placement->cores);
    }
    claim->lent_cores = !gf_set_equals(&placement->cores, &homes);
    claim->penalty += claim->lent_cores ? BORROWED_CORES_PENALTY : 0;
    placement->threads =
        GF_MAX(gf_set_count(&placement->cores) / (need->automatic ? GF_MAX_WAYS : need->gpus), 1);
    return count > 0;
}

/* Adds the candidates that are closest to those chosen. Returns their summed distances, or -1. */
static int gather(const struct search *search, int seed, const struct gf_set *candidates,
                  struct gf_set *chosen)
{
    const struct gf_layout *layout = search->node->layout;
    const int *reach = layout->members[layout->cards[seed].owner].devices;
    int total = 0;

    for (int count = 1; count < search->need->gpus; count++) {
        int best = -1, best_distance = INT_MAX;

        GF_EACH (card, candidates) {
            int distance = search->node->cards[card].occupied ? OCCUPIED_PENALTY : 0;

            if (gf_set_has(chosen, card) || reach[card] < 0 ||
                !gf_devices_combine(&layout->cards[card].device, &layout->cards[seed].device))
                continue;
            GF_EACH (other, chosen)
                distance += layout->cards[card].distances[other];
            if (distance < best_distance) {
                best = card;
                best_distance = distance;
            }
        }
        if (best < 0)
            return -1;
        gf_set_add(chosen, best);
        total += best_distance;
    }
    return total;
}

static bool fit_cards(const struct search *search, struct claim *best)
{
    const struct node *node = search->node;
    bool wide = search->need->gpus > 1;
    bool shares = search->need->share < GF_WHOLE_CARD || search->need->automatic;
    struct gf_set candidates = {0};
    int best_cost = INT_MAX, seeds = 0;

    if (wide)
        GF_EACH (card, &search->offer->cards)
            if (has_room(search, card))
                gf_set_add(&candidates, card);
    GF_EACH (seed, wide ? &candidates : &search->offer->cards) {
        const struct card *card = &node->cards[seed];
        int member = node->layout->cards[seed].owner;

        if (!has_room(search, seed))
            continue;

        struct claim claim = {.placement.rank = node->ranks[member]};

        gf_set_add(&claim.placement.cards, seed);
        claim.penalty = card->occupied ? OCCUPIED_PENALTY : 0;
        if (shares)
            claim.penalty += search->offer->pack ? !card->tasks : card->tasks;

        int distance = gather(search, seed, &candidates, &claim.placement.cards);

        if (distance >= 0 && choose_cores(search, member, &claim) &&
            claim.penalty + distance < best_cost) {
            *best = claim;
            best_cost = claim.penalty + distance;
        }
        if (best_cost == 0 || (wide && best_cost < INT_MAX && ++seeds == MAX_SEEDS))
            break;
    }
    return best_cost < INT_MAX;
}

/* Lends each card's cores, from the last card back, until it has only 'kept_halves' of them. */
static void borrow(const struct search *search, int kept_halves, struct gf_set *idle,
                   struct gf_set *chosen, int *wanted)
{
    const struct gf_layout *layout = search->node->layout;

    for (int card = layout->card_count; card-- > 0 && *wanted;) {
        struct gf_set available = layout->cards[card].home;
        int kept = search->node->cards[card].retired
                       ? 0
                       : (gf_set_count(&available) * kept_halves + 1) / 2;

        gf_set_intersect(&available, idle);

        int asked = GF_MIN(GF_MAX(gf_set_count(&available) - kept, 0), *wanted), missing = asked;

        pick(layout, NULL, &available, idle, chosen, &missing);
        *wanted -= asked;
    }
}

/* Spare cores; then those that cards can do without; then any. */
static bool fit_cores(const struct search *search, struct claim *claim)
{
    const struct node *node = search->node;
    const struct gf_layout *layout = node->layout;

    for (int member = 0; member < layout->member_count; member++) {
        struct gf_set idle = idle_cores(search, member), *chosen = &claim->placement.cores;
        int wanted = search->need->cores;

        if (search->sched->ranks.items[node->ranks[member]].lost || gf_set_count(&idle) < wanted)
            continue;
        *claim = (struct claim){.placement = {.rank = node->ranks[member], .threads = wanted}};
        pick(layout, NULL, &node->spare_cores, &idle, chosen, &wanted);
        claim->penalty = wanted ? BORROWED_CORES_PENALTY : 0;
        borrow(search, 1, &idle, chosen, &wanted);
        borrow(search, 0, &idle, chosen, &wanted);
        return true;
    }
    return false;
}

bool gf_fit(const struct gf_scheduler *sched, int node, const struct need *need,
            const struct gf_expected_usage *expected_usage, const struct offer *offer,
            struct claim *claim)
{
    struct search search = {sched, &sched->nodes.items[node], need, expected_usage,
                            offer, offer->barred_cores};

    if (!offer->as_if_idle)
        gf_set_unite(&search.closed_cores, &search.node->exclusive_cores);
    if (!(need->gpus ? fit_cards(&search, claim) : fit_cores(&search, claim)))
        return false;
    claim->placement.node = node;
    claim->share = need->share;
    claim->memory_bytes = need->memory_bytes;
    if (need->automatic && expected_usage && expected_usage->ways > 1) {
        claim->automatic = true;
        claim->share = 0;
        claim->ways = expected_usage->ways;
        claim->memory_bytes = (int64_t)expected_usage->gpu_memory_bytes;
        claim->rss_bytes = (int64_t)expected_usage->rss_bytes;
        claim->cpu_cores = expected_usage->cpu_cores;
    }
    return true;
}

bool gf_fit_idle_node(const struct gf_scheduler *sched, int index, const struct need *need,
                      struct claim *claim)
{
    const struct node *node = &sched->nodes.items[index];
    struct offer offer = {.as_if_idle = true};

    for (int card = 0; card < node->layout->card_count; card++)
        if (node->cards[card].id != need->avoided_card)
            gf_set_add(&offer.cards, card);
    return gf_fit(sched, index, need, NULL, &offer, claim);
}

bool gf_fits_anywhere(const struct gf_scheduler *sched, const struct need *need)
{
    struct claim claim;

    for (size_t node = 0; node < sched->nodes.count; node++)
        if (gf_fit_idle_node(sched, (int)node, need, &claim))
            return true;
    return false;
}
