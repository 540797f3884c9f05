/* Each card has a pool: the cores that it draws on. Cards with the same pool divide it, and smaller
 * pools are divided first. */
#include "share.h"

#include "gpufarm/base/alloc.h"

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

/* The cores for each card, if all that draw on this pool or on one inside it got the same. */
static int even_share(const struct gf_layout *layout, const struct gf_set *pools,
                      const struct gf_set *pool)
{
    int claimants = 0;

    for (int card = 0; card < layout->card_count; card++)
        claimants += gf_set_includes(pool, &pools[card]);
    return gf_set_count(pool) / GF_MAX(claimants, 1);
}

/* Shares start at even steps, so that leftover cores do not push one across a cache or socket. */
static void divide(struct gf_layout *layout, const struct gf_set *pools, const struct gf_set *pool,
                   struct gf_set *spare)
{
    int order[GF_SET_SIZE] = {0}, count = 0, place = 0, limit = GF_SET_SIZE;
    struct gf_set cores = *pool, cards = {0};

    /* A pool inside a larger one must leave that one's cards as much as its own get. */
    for (int card = 0; card < layout->card_count; card++) {
        if (gf_set_equals(&pools[card], pool))
            gf_set_add(&cards, card);
        else if (gf_set_includes(&pools[card], pool))
            limit = GF_MIN(limit, even_share(layout, pools, &pools[card]));
    }
    if (gf_set_overlaps(&cores, spare))
        gf_set_intersect(&cores, spare);
    GF_EACH (core, &cores)
        order[count++] = core;

    int card_count = gf_set_count(&cards), share = GF_MAX(GF_MIN(count / card_count, limit), 1);

    GF_EACH (card, &cards) {
        int first = place++ * count / card_count;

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
    GF_AUTO_FREE struct gf_set *pools = gf_alloc(layout->card_count, sizeof *pools);
    struct gf_set all = {0};

    for (int i = 0; i < layout->core_count; i++)
        gf_set_add(&all, i);
    for (int i = 0; i < layout->card_count; i++)
        pools[i] =
            pool_cores(&layout->members[layout->cards[i].owner].cores, &local[i], &package[i]);

    struct gf_set spare = all;

    for (int size = 1; size <= layout->core_count; size++)
        for (int i = 0; i < layout->card_count; i++)
            if (gf_set_is_empty(&layout->cards[i].home) && gf_set_count(&pools[i]) == size)
                divide(layout, pools, &pools[i], &spare);
    for (int i = 0; i < layout->card_count; i++) {
        struct gf_set near = local[i], socket = package[i];

        if (layout->cards[i].device.vendor == GF_VENDOR_NONE)
            surroundings(layout, &layout->cards[i], &near, &socket);
        list_nearest(&layout->cards[i], (const struct gf_set *[]){&near, &socket, &all}, &spare);
    }
}
