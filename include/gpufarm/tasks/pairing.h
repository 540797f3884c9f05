/* pairing.h - pairs up the items of two lists, in rounds from the surest likeness to the weakest.
 * An item has at most one partner, and keeps it through later rounds. */
#ifndef GPUFARM_PAIRING_H
#define GPUFARM_PAIRING_H

#include <stddef.h>
#include <stdint.h>

struct gf_pairing {
    size_t counts[2];
    uint32_t *partners[2]; /* for each item, its partner's index plus one, or 0 */
    size_t pairs;
};

/* A hash of what must be equal in this round; 0 keeps the item out of it. */
typedef uint64_t gf_likeness(const void *context, int list, size_t index);

struct gf_pairing gf_pairing_create(size_t first_count, size_t second_count);
void gf_pairing_free(struct gf_pairing *pairing);

/* One round: items that are alike, and still single, pair up in their lists' order. */
void gf_pair_up(struct gf_pairing *pairing, gf_likeness *likeness, const void *context);

#endif
