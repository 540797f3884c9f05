/* The books on cards, cores and memory, with no scheduler. */
#include <stdlib.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/map.h"
#include "gpufarm/run/attempt.h"
#include "gpufarm/schedule/cluster.h"
#include "gpufarm/tasks/task.h"
#include "layouts.h"
#include "unit.h"

#define NODES 2

static const struct gf_need whole_card = {1, .share = GF_WHOLE_CARD};
static const struct gf_limits no_limits;
static struct gf_arena arena;

/* Each node has two cards of four cores. */
static struct gf_cluster *two_nodes(void)
{
    static const int ranks[NODES] = {0, 1};
    struct gf_cluster *cluster = gf_cluster_create();

    for (int node = 0; node < NODES; node++)
        gf_cluster_add_node(cluster, make_layout(&arena, &(struct sim_shape){1, 2, .cores = 4}),
                            &ranks[node]);
    return cluster;
}

static struct gf_allocation *take(struct gf_cluster *cluster, int node, struct gf_need need,
                                  int64_t now_us)
{
    struct gf_part part;

    if (gf_cluster_fit(cluster, node, &need, &no_limits, &part) < 0)
        return NULL;
    return gf_cluster_book(cluster, &part, 1, now_us, GF_NEVER);
}

/* Returns its flags. */
static unsigned give_back(struct gf_cluster *cluster, struct gf_allocation *allocation,
                          int64_t now_us)
{
    gf_cluster_release(cluster, allocation, now_us);

    unsigned flags = allocation->flags;

    free(allocation);
    return flags;
}

START_TEST(host_memory_is_never_overbooked_and_never_refused_while_it_is_free)
{
    struct gf_cluster *cluster = two_nodes();
    struct gf_allocation *held[6] = {NULL};
    int64_t booked = 0;
    int refusals = 0;

    for (uint64_t step = 0; step < 10000; step++) {
        uint64_t chance = gf_hash(&step, sizeof step, 0);
        struct gf_allocation **slot = &held[chance % GF_COUNT(held)];
        struct gf_need need = {.cores = 1, .memory_bytes = (int64_t)(chance >> 8 & 255) * GIB};

        if (*slot) {
            booked -= (*slot)->parts[0].memory_bytes;
            give_back(cluster, *slot, 0);
        }
        *slot = take(cluster, 0, need, 0);
        ck_assert_int_eq(*slot != NULL, booked + need.memory_bytes <= NODE_BYTES);
        booked += *slot ? need.memory_bytes : 0;
        refusals += !*slot;
    }
    ck_assert_int_gt(refusals, 0);
    for (size_t i = 0; i < GF_COUNT(held); i++)
        free(held[i]);
    gf_cluster_destroy(cluster);
}
END_TEST

START_TEST(more_memory_than_any_node_has_is_refused_with_the_cause)
{
    struct gf_cluster *cluster = two_nodes();
    struct gf_need need = whole_card;
    struct gf_error err;

    need.memory_bytes = NODE_BYTES;
    ck_assert(gf_cluster_could_fit(cluster, &need, &err));
    need.memory_bytes += GIB;
    ck_assert(!gf_cluster_could_fit(cluster, &need, &err));
    ck_assert_ptr_nonnull(strstr(err.text, "of memory can never fit"));
    gf_cluster_destroy(cluster);
}
END_TEST

START_TEST(an_allocation_on_two_nodes_is_booked_and_released_as_one)
{
    struct gf_cluster *cluster = two_nodes();
    struct gf_search *search = gf_search_create(cluster);
    struct gf_need half = {2, GF_WHOLE_CARD, .memory_bytes = GIB};
    struct gf_part parts[NODES], part;

    for (int node = 0; node < NODES; node++)
        ck_assert_int_eq(gf_cluster_fit(cluster, node, &half, &no_limits, &parts[node]), 0);

    struct gf_allocation *allocation = gf_cluster_book(cluster, parts, NODES, 0, GF_NEVER);

    ck_assert_int_eq(allocation->parts[1].rank, 1);
    ck_assert(!gf_search_find(search, &whole_card, &no_limits, &part));
    ck_assert_uint_eq(give_back(cluster, allocation, 1), 0);
    ck_assert(gf_search_find(search, &whole_card, &no_limits, &part));
    ck_assert_uint_eq(gf_search_open_cards(search, 100), 4);
    free(search);
    gf_cluster_destroy(cluster);
}
END_TEST

START_TEST(a_search_looks_again_for_a_task_that_asks_for_less)
{
    struct gf_cluster *cluster = two_nodes();
    struct gf_search *search = gf_search_create(cluster);
    struct gf_need need = {1, .gpu_memory_bytes = 25 * GIB};
    struct gf_part part;

    while (gf_search_find(search, &need, &no_limits, &part))
        free(gf_cluster_book(cluster, &part, 1, 0, GF_NEVER));
    need.gpu_memory_bytes = 15 * GIB;
    ck_assert(gf_search_find(search, &need, &no_limits, &part));
    free(search);
    gf_cluster_destroy(cluster);
}
END_TEST

START_TEST(only_tasks_that_met_on_a_card_are_flagged)
{
    struct gf_cluster *cluster = two_nodes();
    struct gf_need half = {1, GF_WHOLE_CARD / 2, .model = "odd"};
    struct gf_allocation *first = take(cluster, 0, half, 0), *second = take(cluster, 0, half, 5);

    ck_assert_ptr_null(take(cluster, 0, half, 5));
    ck_assert(!gf_set_overlaps(&first->parts[0].cores, &second->parts[0].cores));
    gf_cluster_release(cluster, first, 10);
    ck_assert_float_eq(first->crowding, 1.5F);
    ck_assert_uint_eq(first->flags, GF_FLAG_SHARED_CARD);
    ck_assert_uint_eq(give_back(cluster, second, 10), GF_FLAG_SHARED_CARD);
    ck_assert_uint_eq(give_back(cluster, take(cluster, 0, half, 10), 20), 0);
    free(first);
    gf_cluster_destroy(cluster);
}
END_TEST

START_TEST(a_hold_keeps_cards_and_memory_but_never_waits_for_a_resting_card)
{
    struct gf_cluster *cluster = two_nodes();
    struct gf_search *search = gf_search_create(cluster);
    struct gf_need wide = {2, GF_WHOLE_CARD, .memory_bytes = NODE_BYTES};
    struct gf_hold hold;
    struct gf_limits limits = {&hold, 1, .end_us = GF_NEVER};
    struct gf_part part;

    free(take(cluster, 0, whole_card, 0));
    gf_cluster_mark_card(cluster, gf_cluster_card_id(cluster, 1, 0), GF_CARD_RESTING);
    ck_assert(!gf_search_find(search, &wide, &no_limits, &part));
    ck_assert(gf_search_hold(search, 0, &hold));
    ck_assert_int_eq(hold.part.node, 0);
    ck_assert_int_lt(gf_cluster_fit(cluster, 0, &whole_card, &limits, &part), 0);
    hold.part.cores = (struct gf_set){0};
    ck_assert_int_lt(gf_cluster_fit(cluster, 0, &(struct gf_need){.cores = 1, .memory_bytes = 1},
                                    &limits, &part),
                     0);
    gf_cluster_mark_card(cluster, gf_cluster_card_id(cluster, 0, 1), GF_CARD_RESTING);
    ck_assert(!gf_search_hold(search, 0, &hold));
    free(search);
    gf_cluster_destroy(cluster);
}
END_TEST

UNIT_MAIN("cluster", host_memory_is_never_overbooked_and_never_refused_while_it_is_free,
          more_memory_than_any_node_has_is_refused_with_the_cause,
          an_allocation_on_two_nodes_is_booked_and_released_as_one,
          a_search_looks_again_for_a_task_that_asks_for_less,
          only_tasks_that_met_on_a_card_are_flagged,
          a_hold_keeps_cards_and_memory_but_never_waits_for_a_resting_card)
