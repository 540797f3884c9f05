/* layouts.h - made-up nodes, whose even and odd cards are of two models. */
#ifndef GPUFARM_LAYOUTS_H
#define GPUFARM_LAYOUTS_H

#include <stdio.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/node/topology.h"

#define GIB (INT64_C(1) << 30)
#define CARD_BYTES (40 * GIB)
#define NODE_BYTES (512 * GIB)

struct sim_shape {
    int nodes;
    int cards;       /* on each node, paired up by distance */
    int cores;       /* for each card */
    int spare_cores; /* on each node */
    bool rank_per_card;
    int64_t max_delay_us;
};

static inline void *make_zeroed(struct gf_arena *arena, size_t count, size_t size)
{
    return memset(gf_arena_alloc(arena, count * size), 0, count * size);
}

static inline void lay_out_card(struct gf_arena *arena, const struct sim_shape *shape,
                                struct gf_layout *layout, int index)
{
    struct gf_card *card = &layout->cards[index];

    card->device = (struct gf_device){.vendor = GF_VENDOR_NVIDIA, .memory_bytes = CARD_BYTES};
    snprintf(card->device.model, sizeof card->device.model, index % 2 ? "Odd 200" : "Even 100");
    card->owner = shape->rank_per_card ? index : 0;
    card->nearest_cores = make_zeroed(arena, layout->core_count, sizeof(uint16_t));
    card->distances = make_zeroed(arena, shape->cards, 1);
    for (int i = 0; i < layout->core_count; i++)
        card->nearest_cores[i] = (index * shape->cores + i) % layout->core_count;
    for (int i = 0; i < shape->cores; i++)
        gf_set_add(&card->home, index * shape->cores + i);
    for (int other = 0; other < shape->cards; other++)
        card->distances[other] = other == index ? 0 : other / 2 == index / 2 ? 1 : 4;
}

static inline struct gf_layout *make_layout(struct gf_arena *arena, const struct sim_shape *shape)
{
    struct gf_layout *layout = make_zeroed(arena, 1, sizeof *layout);

    layout->memory_bytes = NODE_BYTES;
    layout->card_count = shape->cards;
    layout->core_count = shape->cards * shape->cores + shape->spare_cores;
    layout->member_count = shape->rank_per_card ? shape->cards : 1;
    layout->cores = make_zeroed(arena, layout->core_count, sizeof *layout->cores);
    layout->cards = make_zeroed(arena, shape->cards, sizeof *layout->cards);
    layout->members = make_zeroed(arena, layout->member_count, sizeof *layout->members);
    for (int card = 0; card < shape->cards; card++)
        lay_out_card(arena, shape, layout, card);
    for (int member = 0; member < layout->member_count; member++) {
        layout->members[member].devices = make_zeroed(arena, shape->cards, sizeof(int));
        for (int core = 0; core < layout->core_count; core++)
            gf_set_add(&layout->members[member].cores, core);
    }
    return layout;
}

#endif
