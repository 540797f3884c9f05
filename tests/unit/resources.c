/* Mixed resources and dependencies, in simulations that check the books at every start. */
#include "simulation.h"
#include "unit.h"

static const struct sim_shape one_node = {1, 4, 4, .spare_cores = 2};

static struct gf_task_options asking(int gpus, int share, int cores)
{
    return (struct gf_task_options){
        .gpus = gpus, .gpu_share = share, .gpus_given = true, .cores = cores};
}

static struct gf_task_options any_options(struct sim *sim)
{
    struct gf_task_options choices[] = {
        GF_TASK_DEFAULTS,
        GF_TASK_DEFAULTS,
        asking(0, 0, 0),
        asking(0, 0, 5),
        asking(1, GF_WHOLE_CARD / 3, 0),
        asking(1, GF_WHOLE_CARD / 8, 0),
        asking(1, GF_WHOLE_CARD / 2, 1),
        asking(1, GF_WHOLE_CARD, 7),
        asking(2, GF_WHOLE_CARD, 0),
        asking(4, GF_WHOLE_CARD, 18),
        {.gpus = 1,
         .gpus_given = true,
         .gpu_memory_bytes = (int64_t)(sim_random(sim) * CARD_BYTES) + 1},
        {.gpus = 1, .gpu_share = GF_WHOLE_CARD, .gpu_model = "odd"},
    };

    return choices[(size_t)(sim_random(sim) * 1e6) % GF_COUNT(choices)];
}

START_TEST(no_mix_overbooks_a_card_or_a_core_or_breaks_a_dependency)
{
    for (int seed = 0; seed < 200; seed++) {
        struct sim *sim =
            sim_create((struct sim_shape){1 + seed % 3, 4, 4, 2, seed % 2, 5000}, seed);

        sim->policy.per_gpu = seed % 5 ? 1 : 3;
        for (uint32_t task = 0; task < 80; task++) {
            double seconds = sim_random(sim);

            sim_add(sim, "./work", seconds, any_options(sim));
            sim->tasks.items[task].traps_term = sim_random(sim) < 0.1;
            if (seed % 4 == 0)
                sim_estimate(sim, task);
            if (task && sim_random(sim) < 0.3)
                sim_after(sim, task, (uint32_t)(sim_random(sim) * task), false);
        }
        sim_run(sim);
        for (size_t i = 0; i < sim->tasks.count; i++)
            ck_assert_int_eq(sim->tasks.items[i].starts, 1);
        for (size_t i = 0; i < sim->list.edges.count; i++)
            ck_assert_int_gt(sim->tasks.items[sim->list.edges.items[i].child].start_us,
                             sim->tasks.items[sim->list.edges.items[i].parent].end_us);
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(a_wide_task_is_not_starved_and_gets_the_closest_cards)
{
    struct sim *sim = sim_create(one_node, 1);

    for (int i = 0; i < 4; i++)
        sim_add(sim, "./narrow", 1 + i / 4.0, GF_TASK_DEFAULTS);

    uint32_t wide = sim_add(sim, "./wide", 1, asking(4, GF_WHOLE_CARD, 0));
    uint32_t pair = sim_add(sim, "./pair", 1, asking(2, GF_WHOLE_CARD, 0));

    for (int i = 0; i < 100; i++)
        sim_add(sim, "./narrow", 1, GF_TASK_DEFAULTS);
    sim->policy.longest_first = false;
    sim_run(sim);
    ck_assert_int_lt(sim->tasks.items[wide].start_us, 2 * GF_SECOND);
    ck_assert_int_eq(gf_set_count(&sim->tasks.items[wide].placement.cores), 16);
    ck_assert_uint_eq(sim->tasks.items[pair].placement.cards.words[0], 0x3);
    sim_destroy(sim);
}
END_TEST

START_TEST(short_tasks_fill_the_wait_for_a_wide_one)
{
    static const double seconds[] = {10, 1, 20, 2, 2, 2};
    struct sim *sim = sim_create(one_node, 1);

    for (size_t i = 0; i < GF_COUNT(seconds); i++) {
        sim_add(sim, "./work", seconds[i], asking(i == 1 ? 4 : 1, GF_WHOLE_CARD, 0));
        sim_estimate(sim, i);
    }
    sim->policy.longest_first = false;
    sim_run(sim);
    ck_assert_int_eq(sim->tasks.items[1].start_us, 10 * GF_SECOND);
    ck_assert_int_eq(sim->tasks.items[2].start_us, 11 * GF_SECOND);
    ck_assert_int_eq(sim->tasks.items[5].start_us, 0);
    sim_destroy(sim);
}
END_TEST

START_TEST(cpu_tasks_take_spare_cores_and_cores_reach_outward)
{
    struct sim *sim = sim_create(one_node, 1);

    sim_add(sim, "./cpu", 1, asking(0, 0, 0));
    sim_add(sim, "./hungry", 1, asking(1, GF_WHOLE_CARD, 6));
    sim_run(sim);
    ck_assert_uint_eq(sim->tasks.items[0].placement.cores.words[0], 1U << 16);
    ck_assert_uint_eq(sim->tasks.items[1].placement.cores.words[0], 0x1f | 1U << 17);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_card_does_not_idle_for_a_borrowed_core)
{
    struct sim *sim = sim_create((struct sim_shape){2, 1, 4, 0, false, 1000}, 1);

    for (int i = 0; i < 14; i++)
        sim_add(sim, "./work", i < 4 ? 1.5 : 1, i < 4 ? asking(0, 0, 0) : GF_TASK_DEFAULTS);
    sim_run(sim);
    ck_assert_int_lt(sim->tasks.items[4].start_us, GF_SECOND);
    ck_assert_int_eq(gf_set_count(&sim->tasks.items[12].placement.cores), 4);
    ck_assert_int_eq(gf_set_count(&sim->tasks.items[13].placement.cores), 4);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_failure_blocks_only_those_that_need_success)
{
    struct sim *sim = sim_create(one_node, 1);

    for (int i = 0; i < 4; i++)
        sim_add(sim, "./work", 1, GF_TASK_DEFAULTS);
    sim->tasks.items[0].fails = true;
    sim_after(sim, 1, 0, false);
    sim_after(sim, 2, 1, false);
    sim_after(sim, 3, 2, true);
    sim_run(sim);
    ck_assert_int_eq(sim_status(sim, 2)->state, GF_TASK_BLOCKED);
    ck_assert_int_eq(sim_status(sim, 3)->state, GF_TASK_DONE);
    sim_destroy(sim);
}
END_TEST

START_TEST(repeats_interleave)
{
    struct sim *sim = sim_create((struct sim_shape){1, 2, 2, 0, false, 0}, 1);

    for (int i = 0; i < 4; i++)
        sim_add(sim, "./work", 1, GF_TASK_DEFAULTS);
    sim->policy.repeats = 3;
    sim_run(sim);
    ck_assert_int_eq(sim->tasks.items[0].successes, 3);
    ck_assert_int_eq(sim->tasks.items[0].start_us, 4 * GF_SECOND);
    sim_destroy(sim);
}
END_TEST

static struct sim *share_automatically(int busy_percent, int64_t bytes, int64_t last_bytes)
{
    struct sim *sim = sim_create((struct sim_shape){1, 1, 16, 0, false, 0}, 1);

    for (int i = 0; i < 40; i++) {
        sim_add(sim, "python train.py", 10, GF_TASK_DEFAULTS);
        sim->tasks.items[i].busy_percent = busy_percent;
        sim->tasks.items[i].uses_bytes = i == 30 ? last_bytes : bytes;
    }
    sim->policy.per_gpu = GF_PER_GPU_AUTO;
    sim_run(sim);
    ck_assert_uint_eq(gf_run_counts(sim->run)[GF_TASK_DONE], 40);
    return sim;
}

START_TEST(automatic_sharing_follows_utilisation_and_memory)
{
    struct sim *small = share_automatically(20, GIB, GIB);
    struct sim *full = share_automatically(98, GIB, GIB);
    struct sim *large = share_automatically(20, 15 * GIB, 15 * GIB);

    ck_assert_int_lt(small->makespan_us, 110 * GF_SECOND);
    ck_assert_int_eq(full->cards[0].most_tasks, 1);
    ck_assert_int_eq(large->cards[0].most_tasks, 2);
    sim_destroy(small);
    sim_destroy(full);
    sim_destroy(large);
}
END_TEST

START_TEST(automatic_sharing_is_given_up_where_it_gains_nothing)
{
    struct sim *sim = sim_create((struct sim_shape){1, 1, 16, 0, false, 0}, 1);

    sim->policy.per_gpu = GF_PER_GPU_AUTO;
    for (int i = 0; i < 60; i++) {
        sim_add(sim, "python train.py", 10, GF_TASK_DEFAULTS);
        sim->tasks.items[i].busy_percent = 20;
        sim->tasks.items[i].hidden_percent = 80;
        sim->tasks.items[i].uses_bytes = GIB;
    }
    sim_run(sim);
    ck_assert_int_eq(sim->cards[0].most_tasks, 8);
    ck_assert_int_ge(sim->tasks.items[59].start_us, sim->tasks.items[58].end_us);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_task_that_runs_out_of_shared_memory_runs_again_alone)
{
    struct sim *sim = share_automatically(20, GIB, CARD_BYTES);

    ck_assert_int_eq(sim->tasks.items[30].starts, 2);
    ck_assert_uint_eq(sim_status(sim, 30)->failures, 0);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_cpu_task_below_gpu_tasks_borrows_a_core_and_idles_no_card)
{
    struct sim *sim = sim_create((struct sim_shape){1, 2, 4, 0, false, 0}, 1);

    for (int i = 0; i < 30; i++)
        sim_add(sim, "./work", 1, i < 20 ? GF_TASK_DEFAULTS : asking(0, 0, 1 + i % 2));
    sim_run(sim);
    ck_assert_int_le(sim->tasks.items[20].start_us, GF_SECOND);
    ck_assert_int_lt(sim->tasks.items[29].start_us, sim->tasks.items[19].start_us);
    ck_assert_int_eq(sim->makespan_us, 10 * GF_SECOND);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_cpu_task_of_lower_priority_borrows_nothing)
{
    struct sim *sim = sim_create((struct sim_shape){1, 2, 4, 0, false, 0}, 1);

    for (int i = 0; i < 6; i++)
        sim_add(sim, "./work", 1, GF_TASK_DEFAULTS);
    sim_add(sim, "./work", 1, (struct gf_task_options){.priority = -1});
    sim_run(sim);
    ck_assert_int_eq(sim->tasks.items[6].start_us, 3 * GF_SECOND);
    sim_destroy(sim);
}
END_TEST

START_TEST(tasks_that_all_differ_in_share_and_memory_keep_the_cards_full)
{
    struct sim *sim = sim_create((struct sim_shape){2, 4, 4, 0, false, 1000}, 1);
    double bound_seconds = 0;

    for (int i = 0; i < 16000; i++) {
        double share = sim_random(sim) * 0.99 + 0.01, memory = sim_random(sim);
        struct gf_task_options options = asking(1, (int)(share * GF_WHOLE_CARD), 0);

        options.gpu_memory_bytes = (int64_t)(memory * share * CARD_BYTES) + 1;
        sim_add(sim, "./work", 1, options);
        bound_seconds += share / 8;
    }
    sim_run(sim);
    ck_assert_uint_eq(gf_run_counts(sim->run)[GF_TASK_DONE], 16000);
    ck_assert_double_lt((double)sim->makespan_us / GF_SECOND, 1.35 * bound_seconds);
    sim_destroy(sim);
}
END_TEST

static void add_any_task(struct sim *sim, uint32_t task, int seed)
{
    struct gf_task_options options = seed % 2 ? any_options(sim) : GF_TASK_DEFAULTS;

    options.retries = (int)(sim_random(sim) * 2);
    options.priority = sim_random(sim) < 0.1;
    sim_add(sim, "./work", sim_random(sim), options);
    sim->tasks.items[task].fails = sim_random(sim) < seed % 7 / 20.0;
    sim->tasks.items[task].fails_once = sim_random(sim) < 0.1;
    sim->tasks.items[task].traps_term = sim_random(sim) < 0.1;
    if (seed % 3 == 0)
        sim_estimate(sim, task);
    if (task && sim_random(sim) < 0.3)
        sim_after(sim, task, (uint32_t)(sim_random(sim) * task), sim_random(sim) < 0.5);
}

START_TEST(every_mix_of_needs_failures_and_requests_ends_with_no_card_wasted)
{
    for (int seed = 0; seed < 400; seed++) {
        struct sim *sim = sim_create((struct sim_shape){3, 4, 4, 2, seed % 4 < 2, 5000}, seed);
        double pause = 2 * sim_random(sim);

        sim->policy.per_gpu = seed % 5 ? 1 : 2;
        sim->policy.repeats = seed % 11 ? 1 : 2;
        for (uint32_t task = 0; task < 60; task++)
            add_any_task(sim, task, seed);
        sim->cards[4 + seed % 8].health = seed % 13 % 3;
        for (uint32_t task = seed % 10; task < 60; task += 10)
            sim_plan(sim, 2 * sim_random(sim), (struct gf_event){GF_EVENT_MARKED, .task = task});
        sim_plan(sim, pause, (struct gf_event){.type = GF_EVENT_PAUSED});
        sim_plan(sim, pause + 0.1, (struct gf_event){.type = GF_EVENT_RESUMED});
        sim_plan(sim, 2 * sim_random(sim),
                 (struct gf_event){GF_EVENT_RANK_LOST, .rank = seed % 4 < 2 ? 5 : 1});
        sim_run(sim);
        if (!sim->cards[0].retired && !sim->cards[1].retired && !sim->cards[2].retired &&
            !sim->cards[3].retired)
            ck_assert_uint_eq(gf_run_counts(sim->run)[GF_TASK_PENDING], 0);
        sim_destroy(sim);
    }
}
END_TEST

UNIT_MAIN("resources", every_mix_of_needs_failures_and_requests_ends_with_no_card_wasted,
          a_cpu_task_below_gpu_tasks_borrows_a_core_and_idles_no_card,
          a_cpu_task_of_lower_priority_borrows_nothing,
          tasks_that_all_differ_in_share_and_memory_keep_the_cards_full,
          no_mix_overbooks_a_card_or_a_core_or_breaks_a_dependency,
          a_wide_task_is_not_starved_and_gets_the_closest_cards,
          short_tasks_fill_the_wait_for_a_wide_one,
          cpu_tasks_take_spare_cores_and_cores_reach_outward,
          a_card_does_not_idle_for_a_borrowed_core, a_failure_blocks_only_those_that_need_success,
          repeats_interleave, automatic_sharing_follows_utilisation_and_memory,
          automatic_sharing_is_given_up_where_it_gains_nothing,
          a_task_that_runs_out_of_shared_memory_runs_again_alone)
