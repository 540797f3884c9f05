#include "gpufarm/schedule/packing.h"

#include <stdint.h>
#include <stdlib.h>

#include "gpufarm/base/alloc.h"

#define ROUNDS 8
#define MIN_GAIN 0.0001

/* Of tasks that are planned to start together, the longest can least afford to be late. */
#define TIE_BREAK_WEIGHT 0.001

struct item {
    uint32_t task;
    double seconds;
    size_t card;
};

static int longer_first(const void *a, const void *b)
{
    const struct item *x = a, *y = b;

    return x->seconds != y->seconds ? (x->seconds < y->seconds ? 1 : -1) : (int)(x->task - y->task);
}

/* The fullest card for a sign of 1, and the emptiest for -1. */
static size_t extreme_card(const double *loads, size_t cards, int sign)
{
    size_t best = 0;

    for (size_t card = 1; card < cards; card++)
        if (sign * loads[card] > sign * loads[best])
            best = card;
    return best;
}

/* Swaps each two tasks, sorted longest first, where that evens out their cards. */
static void even_out(struct item *items, size_t count, double *loads)
{
    for (struct item *a = items; a < items + count; a++) {
        for (struct item *b = a + 1; b < items + count; b++) {
            double shift = a->seconds - b->seconds;
            size_t card = a->card;

            if (shift > 0 && shift < loads[a->card] - loads[b->card]) {
                loads[a->card] -= shift;
                loads[b->card] += shift;
                a->card = b->card;
                b->card = card;
            }
        }
    }
}

bool gf_pack(float *seconds, size_t count, size_t cards)
{
    GF_AUTO_FREE struct item *items = gf_alloc(count, sizeof *items);
    GF_AUTO_FREE double *loads = gf_alloc(cards, sizeof *loads);

    for (uint32_t task = 0; task < count; task++)
        items[task] = (struct item){task, seconds[task], 0};
    qsort(items, count, sizeof *items, longer_first);
    for (struct item *item = items; item < items + count; item++) {
        item->card = extreme_card(loads, cards, -1);
        loads[item->card] += item->seconds;
    }

    double longest_first_seconds = loads[extreme_card(loads, cards, 1)];

    for (int round = 0; round < ROUNDS && count > cards; round++)
        even_out(items, count, loads);

    double end_seconds = loads[extreme_card(loads, cards, 1)];
    bool improved = end_seconds < longest_first_seconds * (1 - MIN_GAIN);

    /* From here on, a card's load is the time left at its next start. */
    for (size_t card = 0; card < cards; card++)
        loads[card] = end_seconds;
    for (const struct item *item = items; improved && item < items + count; item++) {
        seconds[item->task] = (float)(loads[item->card] + TIE_BREAK_WEIGHT * item->seconds);
        loads[item->card] -= item->seconds;
    }
    return improved;
}
