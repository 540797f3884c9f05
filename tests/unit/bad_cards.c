/* Telling bad cards from bad commands, in seeded simulations. */
#include "simulation.h"
#include "unit.h"

#define TASKS 60

static struct sim *farm(int seed, int retries)
{
    struct sim *sim =
        sim_create((struct sim_shape){1 + seed % 2, 2 + seed % 3, 2, 0, seed % 4 == 0, 5000}, seed);
    struct gf_task_options options = GF_TASK_DEFAULTS;

    options.retries = retries;
    for (int i = 0; i < TASKS; i++)
        sim_add(sim, "./work", 0.1 + sim_random(sim), options);
    return sim;
}

static size_t count(const struct sim *sim, enum gf_task_state state)
{
    return gf_run_counts(sim->run)[state];
}

static int starts(const struct sim *sim)
{
    int total = 0;

    for (int i = 0; i < TASKS; i++)
        total += sim->tasks.items[i].starts;
    return total;
}

static bool all_cards_usable(const struct sim *sim, int seed)
{
    return gf_scheduler_progress(sim->sched).usable_cards == (1 + seed % 2) * (2 + seed % 3);
}

START_TEST(a_bad_card_is_quarantined_and_costs_no_task)
{
    for (int seed = 0; seed < 120; seed++) {
        struct sim *sim = farm(seed, seed % 5 == 0);
        uint32_t last = sim_add(sim, "./plot", 1, GF_TASK_DEFAULTS);

        for (uint32_t task = 0; task < TASKS && seed % 7 < 3; task++)
            sim_after(sim, last, task, false);
        sim->cards[1].health = seed < 60 ? SIM_DEAD : SIM_SECRETLY_BROKEN;
        sim_run(sim);
        ck_assert_uint_eq(count(sim, GF_TASK_DONE), TASKS + 1);
        ck_assert(sim->cards[1].retired && !sim->cards[0].retired);
        ck_assert_int_le(sim->cards[1].failures, seed < 60 ? 1 : 6);
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(bad_commands_quarantine_nothing_and_are_hardly_repeated)
{
    for (int seed = 0; seed < 120; seed++) {
        struct sim *sim = farm(seed, 0);
        size_t bad = 0;

        for (int i = 0; i < TASKS; i++)
            bad += sim->tasks.items[i].fails = seed < 60 || sim_random(sim) < 0.5;
        sim_run(sim);
        ck_assert_uint_eq(count(sim, GF_TASK_FAILED), bad);
        ck_assert(all_cards_usable(sim, seed));
        ck_assert_int_le(starts(sim), TASKS + TASKS / 10);
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(a_bad_card_is_found_among_bad_commands)
{
    for (int seed = 0; seed < 60; seed++) {
        struct sim *sim = farm(seed, 0);

        for (int i = 0; i < TASKS; i += 10)
            sim->tasks.items[i + seed % 10].fails = true;
        sim->cards[1].health = SIM_SECRETLY_BROKEN;
        sim_run(sim);
        ck_assert(sim->cards[1].retired);
        ck_assert_uint_eq(count(sim, GF_TASK_FAILED), TASKS / 10);
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(tasks_that_succeed_on_their_retry_condemn_no_card)
{
    for (int seed = 0; seed < 60; seed++) {
        struct sim *sim = farm(seed, 1);

        for (int i = 0; i < TASKS; i++)
            sim->tasks.items[i].fails_once = true;
        sim_run(sim);
        ck_assert_uint_eq(count(sim, GF_TASK_DONE), TASKS);
        ck_assert(all_cards_usable(sim, seed));
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(every_farm_ends_whatever_fails)
{
    for (int seed = 0; seed < 600; seed++) {
        struct sim_shape shape = {1 + seed % 2, 2 + seed % 3, 2, 0, seed % 4 < 2, 5000};
        struct sim *sim = sim_create(shape, seed);
        double bad_share = sim_random(sim);

        sim->policy.per_gpu = 1 + (seed % 5 == 0);
        for (uint32_t task = 0; task < 30; task++) {
            struct gf_task_options options = GF_TASK_DEFAULTS;

            options.gpus = sim_random(sim) < seed % 3 / 2.0 ? 2 : 1;
            options.gpu_model = options.gpus == 1 && seed % 7 < 2 ? "even" : NULL;
            options.retries = seed % 11 == 0;
            sim_add(sim, "./work", sim_random(sim), options);
            sim->tasks.items[task].fails = sim_random(sim) < bad_share;
            if (task && sim_random(sim) < 0.2)
                sim_after(sim, task, (uint32_t)(sim_random(sim) * task), seed % 2);
        }
        for (int card = 0; card < shape.nodes * shape.cards; card++)
            sim->cards[card].health = sim_random(sim) < 0.7 ? SIM_HEALTHY : 1 + card % 2;
        sim_plan(sim, sim_random(sim), (struct gf_event){GF_EVENT_MARKED, .task = seed % 30});
        sim_run(sim);
        ck_assert_int_lt(sim->now_us, 60 * GF_SECOND);
        if (gf_scheduler_progress(sim->sched).usable_cards == shape.nodes * shape.cards)
            ck_assert_uint_eq(count(sim, GF_TASK_PENDING), 0);
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(a_broken_card_under_wide_tasks_or_earlier_failures_is_found)
{
    for (int gpus = 1; gpus <= 2; gpus++) {
        struct sim *sim = sim_create((struct sim_shape){1, 4, 2, 0, false, 0}, 1);

        for (int i = 0; i < TASKS; i++) {
            sim_add(sim, "./work", 1,
                    (struct gf_task_options){.gpus = gpus, .gpu_share = GF_WHOLE_CARD});
            sim->tasks.items[i].failed_before = true;
        }
        sim->cards[0].health = SIM_SECRETLY_BROKEN;
        sim_run(sim);
        ck_assert(sim->cards[0].retired && !sim->cards[2].retired);
        ck_assert_uint_eq(count(sim, GF_TASK_DONE), TASKS);
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(no_card_rests_while_a_wide_task_waits_for_it)
{
    for (int seed = 0; seed < 200; seed++) {
        struct sim *sim = sim_create((struct sim_shape){1, 2, 2, 0, seed % 2, 2000}, seed);
        struct gf_task_options options = GF_TASK_DEFAULTS;

        options.retries = seed % 3;
        for (int i = 0; i < 10; i++) {
            bool fails = i > 0 && i < 4 + seed % 4;

            options.gpus = i == 4 + seed % 5 ? 2 : 1;
            sim_add(sim, "./work", fails ? 0.01 : 0.5, options);
            sim->tasks.items[i].fails = fails;
        }
        sim_run(sim);
        ck_assert_int_lt(sim->now_us, 8 * GF_SECOND);
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(a_sound_card_loses_little_to_a_trial_that_has_to_wait)
{
    struct sim *sim = sim_create((struct sim_shape){1, 2, 2, 0, false, 0}, 1);

    for (int i = 0; i < 5; i++) {
        sim_add(sim, "./work", i ? 0.01 : 3600, GF_TASK_DEFAULTS);
        sim->tasks.items[i].fails = i > 0 && i < 4;
    }
    sim_run(sim);
    ck_assert_int_lt(sim->tasks.items[4].start_us, GF_SECOND);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_broken_card_fails_few_tasks_while_its_trial_waits)
{
    struct sim *sim = farm(0, 0);

    sim->tasks.items[0].seconds = 100;
    sim->cards[1].health = SIM_SECRETLY_BROKEN;
    sim_run(sim);
    ck_assert_int_le(sim->cards[1].failures, 12);
    ck_assert_uint_eq(count(sim, GF_TASK_DONE), TASKS);
    sim_destroy(sim);
}
END_TEST

START_TEST(victims_run_again_and_so_do_their_dependents)
{
    for (int seed = 0; seed < 200; seed++) {
        struct sim *sim = farm(seed, 0);

        for (uint32_t task = 0; task < TASKS / 2; task++)
            sim_after(sim, task + TASKS / 2, task, sim_random(sim) < 0.5);
        for (uint32_t task = TASKS / 2; task < TASKS - 10; task++)
            sim_after(sim, task + 10, task, sim_random(sim) < 0.5);
        sim->cards[1].health = seed % 2 ? SIM_DEAD : SIM_SECRETLY_BROKEN;
        sim_run(sim);
        ck_assert_uint_eq(count(sim, GF_TASK_DONE), TASKS);
        for (size_t i = 0; i < sim->list.edges.count; i++)
            ck_assert_int_gt(sim->tasks.items[sim->list.edges.items[i].child].start_us,
                             sim->tasks.items[sim->list.edges.items[i].parent].end_us);
        sim_destroy(sim);
    }
}
END_TEST

UNIT_MAIN("bad cards", no_card_rests_while_a_wide_task_waits_for_it,
          a_sound_card_loses_little_to_a_trial_that_has_to_wait,
          a_broken_card_fails_few_tasks_while_its_trial_waits,
          victims_run_again_and_so_do_their_dependents, every_farm_ends_whatever_fails,
          a_broken_card_under_wide_tasks_or_earlier_failures_is_found,
          a_bad_card_is_quarantined_and_costs_no_task,
          bad_commands_quarantine_nothing_and_are_hardly_repeated,
          a_bad_card_is_found_among_bad_commands, tasks_that_succeed_on_their_retry_condemn_no_card)
