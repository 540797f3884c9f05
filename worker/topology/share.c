#include "share.h"

#include <stdlib.h>

#include "gpufarm/base/alloc.h"

/* Cards that draw on the same cores. */
struct pool {
    struct gf_set cores;
    struct gf_set cards;
    int claimants; /* its cards, and those of the pools inside it */
};

typedef GF_ARRAY(struct pool) pool_list;

/* The nearest cores that the card's rank can use. */
static struct gf_set pool_cores(const struct gf_set *usable, const struct gf_set *local,
                                const struct gf_set *package)
{
    struct gf_set cores = *usable;

    if (gf_set_overlaps(usable, local))
        gf_set_intersect(&cores, local);
    else if (gf_set_overlaps(usable, package))
        gf_set_intersect(&cores, package);
    return cores;
}

static void join_pool(pool_list *pools, const struct gf_set *cores, int card)
{
    size_t i = 0;

    while (i < pools->count && !gf_set_equals(&pools->items[i].cores, cores))
        i++;
    if (i == pools->count)
        GF_PUSH(*pools, (struct pool){.cores = *cores});
    gf_set_add(&pools->items[i].cards, card);
}

static int smallest_first(const void *left, const void *right)
{
    const struct pool *a = left, *b = right;
    int larger = gf_set_count(&a->cores) - gf_set_count(&b->cores);

    return larger ? larger : gf_set_next(&a->cards, 0) - gf_set_next(&b->cards, 0);
}

/* A pool inside a larger one must leave that one's cards as much as its own get. */
static int fair_share(const pool_list *pools, const struct pool *pool, int free_count)
{
    int share = free_count / gf_set_count(&pool->cards);

    for (const struct pool *outer = pool + 1; outer < pools->items + pools->count; outer++)
        if (gf_set_includes(&outer->cores, &pool->cores))
            share = GF_MIN(share, gf_set_count(&outer->cores) / outer->claimants);
    return GF_MAX(share, 1);
}

/* Shares start at even steps, so that leftover cores do not push one across a cache or socket. */
static void divide(struct gf_layout *layout, const pool_list *pools, const struct pool *pool,
                   struct gf_set *spare)
{
    int order[GF_SET_SIZE] = {0}, count = 0, place = 0, cards = gf_set_count(&pool->cards);
    struct gf_set cores = pool->cores;

    if (gf_set_overlaps(&cores, spare))
        gf_set_intersect(&cores, spare);
    GF_EACH (core, &cores)
        order[count++] = core;

    int share = fair_share(pools, pool, count);

    GF_EACH (card, &pool->cards) {
        int first = place++ * count / cards;

        for (int i = first; i < first + share; i++)
            gf_set_add(&layout->cards[card].home, order[i]);
        gf_set_subtract(spare, &layout->cards[card].home);
    }
}

/* Moves the cores of 'ring' from 'left' to the list, going round from 'start'. */
static uint16_t *list_ring(uint16_t *list, struct gf_set ring, struct gf_set *left, int start)
{
    gf_set_intersect(&ring, left);
    gf_set_subtract(left, &ring);
    for (int core = gf_set_next(&ring, start); core >= 0; core = gf_set_next(&ring, core + 1))
        *list++ = core;
    for (int core = gf_set_next(&ring, 0); core >= 0 && core < start;
         core = gf_set_next(&ring, core + 1))
        *list++ = core;
    return list;
}

/* At each distance, cores that are no card's own come first. */
static void list_nearest(struct gf_card *card, const struct gf_set *rings[3],
                         const struct gf_set *spare)
{
    struct gf_set left = *rings[2];
    int start = gf_set_next(&card->home, 0);
    uint16_t *list = card->nearest_cores = gf_alloc(gf_set_count(&left), sizeof *list);

    list = list_ring(list, card->home, &left, start);
    for (int i = 0; i < 3; i++) {
        struct gf_set spare_part = *rings[i];

        gf_set_intersect(&spare_part, spare);
        list = list_ring(list, spare_part, &left, start);
        list = list_ring(list, *rings[i], &left, start);
    }
}

/* A CPU slot is local to wherever its own cores turned out to be. */
static void surroundings(const struct gf_layout *layout, const struct gf_card *slot,
                         struct gf_set *local, struct gf_set *package)
{
    const struct gf_core *own = &layout->cores[gf_set_next(&slot->home, 0)];

    for (int i = 0; i < layout->core_count; i++) {
        if (layout->cores[i].numa == own->numa)
            gf_set_add(local, i);
        if (layout->cores[i].package == own->package)
            gf_set_add(package, i);
    }
}

void gf_share_cores(struct gf_layout *layout, const struct gf_set *local,
                    const struct gf_set *package)
{
    pool_list pools = {0};
    struct gf_set all = {0};

    for (int i = 0; i < layout->core_count; i++)
        gf_set_add(&all, i);
    for (int i = 0; i < layout->card_count; i++) {
        const struct gf_member *owner = &layout->members[layout->cards[i].owner];
        struct gf_set cores = pool_cores(&owner->cores, &local[i], &package[i]);

        join_pool(&pools, &cores, i);
    }
    if (pools.count)
        qsort(pools.items, pools.count, sizeof *pools.items, smallest_first);
    for (size_t outer = 0; outer < pools.count; outer++)
        for (size_t inner = 0; inner <= outer; inner++)
            if (gf_set_includes(&pools.items[outer].cores, &pools.items[inner].cores))
                pools.items[outer].claimants += gf_set_count(&pools.items[inner].cards);

    struct gf_set spare = all;

    for (size_t i = 0; i < pools.count; i++)
        divide(layout, &pools, &pools.items[i], &spare);
    for (int i = 0; i < layout->card_count; i++) {
        struct gf_set near = local[i], socket = package[i];

        if (layout->cards[i].device.vendor == GF_VENDOR_NONE)
            surroundings(layout, &layout->cards[i], &near, &socket);
        list_nearest(&layout->cards[i], (const struct gf_set *[]){&near, &socket, &all}, &spare);
    }
    free(pools.items);
}
