#include "gpufarm/schedule/packing.h"

#include <stdint.h>
#include <stdlib.h>

#include "gpufarm/base/alloc.h"

#define MAX_ROUNDS 16

/* Of tasks that are planned to start together, the longest can least afford to be late. */
#define TIE_BREAK_WEIGHT 0.001

struct item {
    uint32_t task;
    double seconds;
    size_t card;
};

struct packing {
    struct item *items; /* longest first */
    size_t count;
    double *loads;
    size_t cards;
};

static int longer_first(const void *a, const void *b)
{
    const struct item *x = a, *y = b;

    return x->seconds != y->seconds ? (x->seconds < y->seconds ? 1 : -1) : (int)(x->task - y->task);
}

/* The fullest card for a sign of 1, and the emptiest for -1. */
static size_t extreme_card(const struct packing *packing, int sign)
{
    size_t best = 0;

    for (size_t card = 1; card < packing->cards; card++)
        if (sign * packing->loads[card] > sign * packing->loads[best])
            best = card;
    return best;
}

static void move(struct packing *packing, struct item *item, size_t card)
{
    packing->loads[item->card] -= item->seconds;
    packing->loads[card] += item->seconds;
    item->card = card;
}

/* Makes the swap that evens out this card and an emptier one the most. */
static bool exchange(struct packing *packing, size_t card)
{
    struct item *end = packing->items + packing->count, *best_out = NULL, *best_in = NULL;
    double best_gain = packing->loads[card] / 10000;

    for (struct item *out = packing->items; out < end; out++) {
        for (struct item *in = out + 1; out->card == card && in < end; in++) {
            double shift = out->seconds - in->seconds;
            double gain = GF_MIN(shift, packing->loads[card] - packing->loads[in->card] - shift);

            if (gain > best_gain) {
                best_gain = gain;
                best_out = out;
                best_in = in;
            }
        }
    }
    if (best_out) {
        move(packing, best_out, best_in->card);
        move(packing, best_in, card);
    }
    return best_out;
}

static bool improve(struct packing *packing)
{
    qsort(packing->items, packing->count, sizeof *packing->items, longer_first);
    for (size_t i = 0; i < packing->count; i++) {
        packing->items[i].card = extreme_card(packing, -1);
        packing->loads[packing->items[i].card] += packing->items[i].seconds;
    }

    double longest_first_seconds = packing->loads[extreme_card(packing, 1)];
    bool swapped = packing->count > packing->cards;

    /* Every card takes its turn, because the fullest often needs the others to make room first. */
    for (int round = 0; swapped && round < MAX_ROUNDS; round++) {
        swapped = false;
        for (size_t card = 0; card < packing->cards; card++)
            swapped |= exchange(packing, card);
    }
    return packing->loads[extreme_card(packing, 1)] < longest_first_seconds;
}

bool gf_pack(float *seconds, size_t count, size_t cards)
{
    struct packing packing = {gf_alloc(count, sizeof(struct item)), count,
                              gf_alloc(cards, sizeof(double)), cards};

    for (uint32_t task = 0; task < count; task++)
        packing.items[task] = (struct item){task, seconds[task], 0};

    bool improved = improve(&packing);
    double end_seconds = packing.loads[extreme_card(&packing, 1)];

    /* From here on, a card's load is the time left at its next start. */
    for (size_t card = 0; card < cards; card++)
        packing.loads[card] = end_seconds;
    for (const struct item *item = packing.items; improved && item < packing.items + count;
         item++) {
        seconds[item->task] = (float)(packing.loads[item->card] + TIE_BREAK_WEIGHT * item->seconds);
        packing.loads[item->card] -= item->seconds;
    }
    free(packing.items);
    free(packing.loads);
    return improved;
}
