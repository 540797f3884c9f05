/* Chooses cards and cores within one node. Changes nothing. */
#include <limits.h>
#include <string.h>

#include "nodes.h"

#define OCCUPIED_PENALTY 10000
#define BORROWED_CORES_PENALTY 100
#define MAX_SEEDS 16

/* Tasks rarely keep their cores wholly busy at the same moment. */
#define CPU_TOLERANCE 1.1F

struct fitting {
    const struct node *node;
    const struct gf_need *need;
    const struct gf_limits *limits;
    bool as_if_idle;
    struct gf_set cards;        /* that may be used */
    struct gf_set closed_cores; /* to any use */
    int64_t memory_bytes;       /* that is left */
};

bool gf_card_suits(const struct node *node, int card, const struct gf_need *need)
{
    const struct gf_device *device = &node->layout->cards[card].device;

    return !(node->cards[card].marks & (GF_CARD_RETIRED | need->avoided_marks)) &&
           node->first_id + card != need->avoided_card &&
           need->gpu_memory_bytes <= device->memory_bytes &&
           (!need->model || strcasestr(device->model, need->model));
}

static bool may_join_automatically(const struct fitting *fitting, int index)
{
    const struct card *card = &fitting->node->cards[index];
    const struct gf_card *spec = &fitting->node->layout->cards[index];
    const struct gf_expected_usage *usage = &fitting->need->usage;

    return card->tasks == card->automatic_tasks &&
           card->tasks < GF_MIN(card->usage.ways, usage->ways) &&
           card->usage.gpu_memory_bytes + usage->gpu_memory_bytes <=
               (float)spec->device.memory_bytes &&
           fitting->node->expected_rss_bytes + (int64_t)usage->rss_bytes <= fitting->memory_bytes &&
           card->usage.cpu_cores + usage->cpu_cores <=
               (float)gf_set_count(&spec->home) * CPU_TOLERANCE;
}

/* A card does not idle for a few borrowed cores, but neither does it work with less than half. */
static bool has_lent_too_much(const struct fitting *fitting, int card)
{
    const struct gf_set *home = &fitting->node->layout->cards[card].home;
    struct gf_set lent = *home;

    gf_set_intersect(&lent, &fitting->closed_cores);
    return !gf_set_is_empty(&lent) && 2 * gf_set_count(&lent) > gf_set_count(home);
}

static bool has_room(const struct fitting *fitting, int index)
{
    const struct card *card = &fitting->node->cards[index];
    const struct gf_device *device = &fitting->node->layout->cards[index].device;
    const struct gf_need *need = fitting->need;

    if (!gf_card_suits(fitting->node, index, need) ||
        (need->share == GF_WHOLE_CARD && !need->cores && has_lent_too_much(fitting, index)))
        return false;
    if (fitting->as_if_idle)
        return true;
    if (card->marks & (GF_CARD_CHECKING | GF_CARD_RESTING))
        return false;
    if (!card->tasks || device->exclusive)
        return !card->tasks;
    if (need->automatic)
        return may_join_automatically(fitting, index);
    return !card->automatic_tasks && need->share < GF_WHOLE_CARD &&
           card->share + need->share <= GF_WHOLE_CARD &&
           card->memory_bytes + need->gpu_memory_bytes <= device->memory_bytes;
}

static int occupied_penalty(const struct card *card)
{
    return card->marks & GF_CARD_OCCUPIED ? OCCUPIED_PENALTY : 0;
}

static struct gf_set idle_cores(const struct fitting *fitting, int member)
{
    const struct gf_layout *layout = fitting->node->layout;
    struct gf_set idle = layout->members[member].cores;

    gf_set_subtract(&idle, &fitting->closed_cores);
    for (int card = 0; card < layout->card_count && !fitting->as_if_idle; card++)
        if (fitting->node->cards[card].pooled_tasks)
            gf_set_subtract(&idle, &layout->cards[card].home);
    return idle;
}

/* Moves cores of 'preferred' from 'idle' to 'chosen', in 'order', while more are wanted. */
static void pick(const struct gf_layout *layout, const uint16_t *order,
                 const struct gf_set *preferred, struct gf_set *idle, struct gf_set *chosen,
                 int *wanted)
{
    for (int i = 0; *wanted && i < layout->core_count; i++) {
        int core = order ? order[i] : i;

        if (gf_set_has(idle, core) && gf_set_has(preferred, core)) {
            gf_set_remove(idle, core);
            gf_set_add(chosen, core);
            --*wanted;
        }
    }
}

/* Own cores, evenly from each card; spare ones on the same socket; then whatever is nearest. */
static int pick_outward(const struct fitting *fitting, int member, int wanted, struct gf_part *part)
{
    const struct gf_layout *layout = fitting->node->layout;
    const uint16_t *order = layout->cards[gf_set_next(&part->cards, 0)].nearest_cores;
    struct gf_set idle = idle_cores(fitting, member), homes = {0}, near_spares = {0};
    int each = wanted / fitting->need->gpus;

    if (gf_set_count(&idle) < wanted)
        return -1;
    GF_EACH (card, &part->cards) {
        int missing = each;

        pick(layout, NULL, &layout->cards[card].home, &idle, &part->cores, &missing);
        wanted -= each - missing;
        gf_set_unite(&homes, &layout->cards[card].home);
    }
    pick(layout, order, &homes, &idle, &part->cores, &wanted);

    int penalty = wanted && !gf_set_includes(&part->cores, &homes) ? BORROWED_CORES_PENALTY : 0;

    GF_EACH (core, &fitting->node->spare_cores)
        if (layout->cores[core].package == layout->cores[order[0]].package)
            gf_set_add(&near_spares, core);
    pick(layout, order, &near_spares, &idle, &part->cores, &wanted);
    pick(layout, order, &idle, &idle, &part->cores, &wanted);
    return penalty;
}

/* Returns a penalty, or -1 if there are too few. */
static int choose_cores(const struct fitting *fitting, int member, struct gf_part *part)
{
    const struct gf_layout *layout = fitting->node->layout;
    const struct gf_need *need = fitting->need;
    struct gf_set homes = {0};

    if (need->cores) {
        part->threads = GF_MAX(need->cores / need->gpus, 1);
        return pick_outward(fitting, member, need->cores, part);
    }
    GF_EACH (card, &part->cards)
        gf_set_unite(&homes, &layout->cards[card].home);
    gf_set_intersect(&homes, &layout->members[member].cores);

    int count = gf_set_count(&homes);
    int slice = (int)((int64_t)count * (need->share + 1) / GF_WHOLE_CARD);

    if (need->share < GF_WHOLE_CARD && slice) {
        struct gf_set idle = idle_cores(fitting, member);

        part->threads = slice;
        pick(layout, NULL, &homes, &idle, &part->cores, &slice);
        return slice ? -1 : 0;
    }
    part->pooled = true;
    part->cores = homes;
    gf_set_subtract(&part->cores, &fitting->closed_cores);
    if (need->share < GF_WHOLE_CARD) {
        int64_t card_bytes = layout->cards[gf_set_next(&part->cards, 0)].device.memory_bytes;

        part->threads = GF_MAX((int)(count * need->gpu_memory_bytes / GF_MAX(card_bytes, 1)), 1);
        return gf_set_is_empty(&part->cores) ? -1 : 0;
    }
    part->lent_cores = !gf_set_equals(&part->cores, &homes);
    part->threads =
        GF_MAX(gf_set_count(&part->cores) / (need->automatic ? GF_MAX_WAYS : need->gpus), 1);
    return gf_set_is_empty(&part->cores) ? -1 : part->lent_cores * BORROWED_CORES_PENALTY;
}

/* Adds the candidates that are closest to those chosen. Returns their summed distances, or -1. */
static int gather(const struct fitting *fitting, int seed, const struct gf_set *candidates,
                  struct gf_set *chosen)
{
    const struct gf_layout *layout = fitting->node->layout;
    const int *reach = layout->members[layout->cards[seed].owner].devices;
    int total = 0;

    for (int count = 1; count < fitting->need->gpus; count++) {
        int best = -1, best_distance = INT_MAX;

        GF_EACH (card, candidates) {
            int distance = occupied_penalty(&fitting->node->cards[card]);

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

/* Tries each card as the first of the task's, and keeps the best result. */
static int fit_cards(const struct fitting *fitting, struct gf_part *best)
{
    const struct node *node = fitting->node;
    bool wide = fitting->need->gpus > 1;
    bool shares = fitting->need->share < GF_WHOLE_CARD || fitting->need->automatic;
    struct gf_set candidates = {0};
    int best_cost = INT_MAX, best_penalty = -1, seeds = 0;

    if (wide) {
        GF_EACH (card, &fitting->cards)
            if (has_room(fitting, card))
                gf_set_add(&candidates, card);
        seeds = GF_MIN(gf_set_count(&candidates) - fitting->need->gpus + 1, MAX_SEEDS);
        if (seeds <= 0)
            return -1;
    }
    GF_EACH (seed, wide ? &candidates : &fitting->cards) {
        if (!has_room(fitting, seed))
            continue;

        const struct card *card = &node->cards[seed];
        int member = node->layout->cards[seed].owner;
        struct gf_part part = {.rank = node->ranks[member]};

        gf_set_add(&part.cards, seed);

        int distance = gather(fitting, seed, &candidates, &part.cards);
        int penalty = distance < 0 ? -1 : choose_cores(fitting, member, &part);

        if (penalty < 0)
            continue;
        penalty += occupied_penalty(card);
        if (shares)
            penalty += fitting->limits->pack ? !card->tasks : card->tasks;
        if (penalty + distance < best_cost) {
            *best = part;
            best_penalty = penalty;
            best_cost = penalty + distance;
        }
        if (best_cost == 0 || (wide && !--seeds))
            break;
    }
    return best_penalty;
}

/* Takes idle cores from each card, from the last one back. With 'keep_half', it leaves a card
 * enough to go on working. */
static void borrow(const struct fitting *fitting, bool keep_half, struct gf_set *idle,
                   struct gf_set *chosen, int *wanted)
{
    const struct gf_layout *layout = fitting->node->layout;

    for (int card = layout->card_count; card-- > 0 && *wanted;) {
        struct gf_set available = layout->cards[card].home;
        bool retired = fitting->node->cards[card].marks & GF_CARD_RETIRED;
        int kept = keep_half && !retired ? (gf_set_count(&available) + 1) / 2 : 0;

        gf_set_intersect(&available, idle);

        int asked = GF_MIN(GF_MAX(gf_set_count(&available) - kept, 0), *wanted), missing = asked;

        pick(layout, NULL, &available, idle, chosen, &missing);
        *wanted -= asked;
    }
}

/* For a task without a card: spare cores; then those that cards can do without; then any. Out of
 * its turn, it stops a card only for a single core, on a node that has lent no other. */
static int fit_cores(const struct fitting *fitting, struct gf_part *part)
{
    const struct node *node = fitting->node;
    bool may_stop_cards = !fitting->limits->out_of_turn ||
                          (fitting->need->cores == 1 && gf_set_is_empty(&fitting->closed_cores));

    for (int member = 0; member < node->layout->member_count; member++) {
        struct gf_set idle = idle_cores(fitting, member);
        int wanted = fitting->need->cores;

        if (gf_set_has(&node->lost_members, member) || gf_set_count(&idle) < wanted)
            continue;
        *part = (struct gf_part){.rank = node->ranks[member], .threads = wanted};
        pick(node->layout, NULL, &node->spare_cores, &idle, &part->cores, &wanted);

        int penalty = wanted ? BORROWED_CORES_PENALTY : 0;

        borrow(fitting, true, &idle, &part->cores, &wanted);
        if (may_stop_cards)
            borrow(fitting, false, &idle, &part->cores, &wanted);
        if (!wanted)
            return penalty;
    }
    return -1;
}

static int fit(const struct fitting *fitting, int node, struct gf_part *part)
{
    const struct gf_need *need = fitting->need;
    int penalty = -1;

    if (need->memory_bytes <= fitting->memory_bytes &&
        (!need->cores ||
         need->cores + gf_set_count(&fitting->closed_cores) <= fitting->node->layout->core_count))
        penalty = need->gpus ? fit_cards(fitting, part) : fit_cores(fitting, part);
    part->node = node;
    part->memory_bytes = need->memory_bytes;
    part->gpu_memory_bytes = need->gpu_memory_bytes;
    if (need->usage.ways > 1)
        part->usage = need->usage;
    else
        part->share = need->share;
    return penalty;
}

int gf_cluster_fit(const struct gf_cluster *cluster, int index, const struct gf_need *need,
                   const struct gf_limits *limits, struct gf_part *part)
{
    const struct node *node = &cluster->nodes.items[index];

    if (need->gpus && gf_set_is_empty(&node->open_cards))
        return -1;

    struct fitting fitting = {node,
                              need,
                              limits,
                              .cards = node->open_cards,
                              .closed_cores = node->exclusive_cores,
                              .memory_bytes = node->layout->memory_bytes - node->memory_bytes};

    for (size_t i = 0; i < limits->hold_count; i++) {
        const struct gf_hold *hold = &limits->holds[i];

        if (hold->part.node == index &&
            (hold->clear_us == GF_NEVER || limits->end_us > hold->clear_us)) {
            gf_set_subtract(&fitting.cards, &hold->part.cards);
            gf_set_unite(&fitting.closed_cores, &hold->part.cores);
            fitting.memory_bytes = GF_MAX(fitting.memory_bytes - hold->part.memory_bytes, 0);
        }
    }
    return fit(&fitting, index, part);
}

bool gf_fit_idle(const struct gf_cluster *cluster, int index, const struct gf_need *need,
                 const struct gf_set *cards, struct gf_part *part)
{
    const struct node *node = &cluster->nodes.items[index];
    struct fitting fitting = {node,
                              need,
                              &(struct gf_limits){0},
                              .as_if_idle = true,
                              .cards = *cards,
                              .memory_bytes = node->layout->memory_bytes};

    return fit(&fitting, index, part) >= 0;
}
