/* Work stealing and order, in seeded simulations with delayed messages. */
#include <math.h>
#include <stdio.h>

#include "simulation.h"
#include "unit.h"

#define DELAY_US (7 * GF_MILLISECOND)

static const struct sim_shape two_ranks = {1, 2, 4, .rank_per_card = true,
                                           .max_delay_us = DELAY_US};

static double makespan(const struct sim *sim)
{
    return (double)sim->makespan_us / GF_SECOND;
}

static uint32_t add(struct sim *sim, double seconds)
{
    return sim_add(sim, "./work", seconds, GF_TASK_DEFAULTS);
}

static struct sim *uneven_farm(int seed)
{
    struct sim_shape shape = {2 + seed % 3, 1 + seed % 4, 2, .rank_per_card = seed % 2,
                              .max_delay_us = DELAY_US};
    struct sim *sim = sim_create(shape, seed);

    for (int i = 0; i < 20 + seed % 80; i++)
        add(sim, 0.0005 * pow(1000, sim_random(sim)));
    return sim;
}

START_TEST(every_task_runs_once_and_no_card_waits_through_every_steal_race)
{
    struct sim_races met = {0};

    for (int seed = 0; seed < 300; seed++) {
        struct sim *sim = uneven_farm(seed);

        sim_run(sim);
        for (size_t i = 0; i < sim->tasks.count; i++)
            ck_assert_int_eq(sim->tasks.items[i].starts, 1);
        ck_assert_int_le(sim->longest_needless_wait_us, 6 * DELAY_US);
        met.chained += sim->races.chained;
        met.stolen += sim->races.stolen;
        met.too_late += sim->races.too_late;
        met.stranded += sim->races.stranded;
        sim_destroy(sim);
    }
    ck_assert(met.chained && met.stolen && met.too_late && met.stranded);
}
END_TEST

START_TEST(cancels_pauses_and_lost_ranks_race_with_steals)
{
    struct sim_races met = {0};

    for (int seed = 0; seed < 300; seed++) {
        struct sim *sim = uneven_farm(seed);
        double pause = sim_random(sim) / 4;

        for (uint32_t task = 0; task < 20; task += 2)
            sim_plan(sim, sim_random(sim) / 10, (struct gf_event){GF_EVENT_MARKED, .task = task});
        sim_plan(sim, pause, (struct gf_event){.type = GF_EVENT_PAUSED});
        sim_plan(sim, pause + 0.01, (struct gf_event){.type = GF_EVENT_RESUMED});
        sim_plan(sim, sim_random(sim) / 4, (struct gf_event){GF_EVENT_RANK_LOST, .rank = 1});
        sim_run(sim);
        for (uint32_t task = 0; task < sim->tasks.count; task++) {
            enum gf_task_state state = sim_status(sim, task)->state;

            ck_assert(state == GF_TASK_DONE
                          ? sim->tasks.items[task].successes > 0
                          : state == GF_TASK_CANCELLED && task < 20 && task % 2 == 0);
        }
        met.cancelled_waiting += sim->races.cancelled_waiting;
        met.cancelled_running += sim->races.cancelled_running;
        met.stale += sim->races.stale;
        sim_destroy(sim);
    }
    ck_assert(met.cancelled_waiting && met.cancelled_running && met.stale);
}
END_TEST

START_TEST(a_long_task_holds_no_short_one_behind_it)
{
    for (int position = 0; position < 2; position++) {
        struct sim *sim = sim_create(two_ranks, 1);

        for (int i = 0; i < 11; i++)
            add(sim, i == position ? 3 : 0.3);
        sim_run(sim);
        ck_assert_double_lt(makespan(sim), 3.06);
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(a_long_task_is_not_left_until_last_in_a_backlog)
{
    struct sim *sim = sim_create(two_ranks, 1);

    add(sim, 1);
    add(sim, 100);
    add(sim, 50);
    for (int i = 0; i < 48; i++)
        add(sim, 1);
    sim_run(sim);
    ck_assert_double_lt(makespan(sim), 101);
    sim_destroy(sim);
}
END_TEST

START_TEST(thousands_of_cards_stay_busy)
{
    struct sim *sim = sim_create((struct sim_shape){1000, 4, 2, .max_delay_us = DELAY_US}, 1);

    for (int i = 0; i < 20000; i++)
        add(sim, 1);
    sim_run(sim);
    ck_assert_double_lt(makespan(sim), 5.05);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_second_pass_comes_within_three_percent_of_the_bound)
{
    for (int seed = 0; seed < 30; seed++) {
        int nodes = 1 << seed % 5;
        struct sim *sim =
            sim_create((struct sim_shape){nodes, 4, 2, .max_delay_us = DELAY_US}, seed);
        double sum = 0, longest = 0;

        for (int i = 0; i < nodes * 4 * (3 + seed % 3); i++) {
            double seconds = seed % 2 ? 5 + 10 * sim_random(sim) : pow(20, sim_random(sim));
            uint32_t task = add(sim, seconds);

            sim->tasks.items[task].past_seconds = seconds;
            sum += seconds;
            longest = fmax(longest, seconds);
        }
        sim_run(sim);
        ck_assert_double_lt(makespan(sim), 1.03 * fmax(sum / (nodes * 4), longest));
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(finished_tasks_tell_which_similar_ones_are_long)
{
    static const char *const models[] = {"small", "large", "tiny"};
    static const double seconds[] = {3, 30, 1};
    struct sim *sim = sim_create((struct sim_shape){1, 4, 2, 0, false, 0}, 1);
    char command[64];

    for (int i = 0; i < 60; i++) {
        snprintf(command, sizeof command, "python train.py --seed %d --model %s", i / 3,
                 models[i % 3]);
        sim_add(sim, command, seconds[i % 3], GF_TASK_DEFAULTS);
    }
    sim_run(sim);
    ck_assert_int_lt(sim->tasks.items[58].start_us, sim->tasks.items[45].start_us);
    ck_assert_double_lt(makespan(sim), 1.01 * 20 * 34 / 4);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_number_that_is_new_is_judged_by_the_trend_of_the_others)
{
    static const char *const forms[] = {"./train --seed %d --steps=%.0f", "./solve %d %.2e"};

    for (size_t form = 0; form < GF_COUNT(forms); form++) {
        struct sim *sim = sim_create((struct sim_shape){1, 4, 2, 0, false, 0}, 1);
        char command[64];

        /* Steps lengthen a run, and a tolerance shortens it. The last is far beyond those seen. */
        for (int i = 0; i < 40; i++) {
            double seconds = i == 39 ? 50 : 2 + 8 * sim_random(sim);

            snprintf(command, sizeof command, forms[form], i,
                     form ? 1e-3 / seconds : 1000 * seconds);
            sim_add(sim, command, seconds, GF_TASK_DEFAULTS);
        }
        sim_run(sim);
        ck_assert_int_lt(sim->tasks.items[39].start_us, sim->tasks.items[10].start_us);
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(equal_tasks_keep_file_order)
{
    struct sim *sim = sim_create((struct sim_shape){1, 2, 2, 0, false, 0}, 1);
    char command[64];

    for (int i = 0; i < 40; i++) {
        snprintf(command, sizeof command, "./run %d %d", i % 3, i);
        sim_add(sim, command, 1 + sim_random(sim) / 20, GF_TASK_DEFAULTS);
    }
    sim_run(sim);
    for (int i = 1; i < 40; i++)
        ck_assert_int_le(sim->tasks.items[i - 1].start_us, sim->tasks.items[i].start_us);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_slight_drift_is_not_taken_for_a_trend)
{
    struct sim *sim = sim_create((struct sim_shape){1, 2, 2, 0, false, 0}, 1);
    char command[64];

    for (int i = 0; i < 500; i++) {
        snprintf(command, sizeof command, "./run --seed %d", i + 1);
        sim_add(sim, command, 1 + 0.02 * GF_MIN(i, 6), GF_TASK_DEFAULTS);
    }
    sim_run(sim);
    for (int i = 1; i < 500; i++)
        ck_assert_int_le(sim->tasks.items[i - 1].start_us, sim->tasks.items[i].start_us);
    sim_destroy(sim);
}
END_TEST

static uint32_t add_estimated(struct sim *sim, double seconds)
{
    uint32_t task = add(sim, seconds);

    sim_estimate(sim, task);
    return task;
}

START_TEST(the_critical_path_starts_first)
{
    struct sim *sim = sim_create(two_ranks, 1);

    for (int i = 0; i < 5; i++)
        add_estimated(sim, 2);

    uint32_t head = add_estimated(sim, 1);

    sim_after(sim, add_estimated(sim, 9), head, false);
    sim_run(sim);
    ck_assert_double_lt(makespan(sim), 10.1);
    sim_destroy(sim);
}
END_TEST

START_TEST(tasks_that_can_still_finish_go_before_one_that_cannot)
{
    struct sim *sim = sim_create(two_ranks, 1);
    uint32_t hopeless = add_estimated(sim, 100);

    for (int i = 0; i < 4; i++)
        add_estimated(sim, 5);
    sim->policy.deadline_us = 20 * GF_SECOND;
    sim_run(sim);
    ck_assert_int_ge(sim->tasks.items[hopeless].start_us, 10 * GF_SECOND);
    sim_destroy(sim);
}
END_TEST

START_TEST(no_leased_task_overtakes_an_urgent_dependent)
{
    struct sim *sim = sim_create(two_ranks, 1);
    struct gf_task_options urgent = GF_TASK_DEFAULTS;

    urgent.priority = 9;
    add(sim, 100);
    for (int i = 0; i < 5; i++)
        add(sim, 1);
    sim_after(sim, sim_add(sim, "./work", 1, urgent), 1, false);
    sim_run(sim);
    ck_assert_int_lt(sim->tasks.items[6].start_us, sim->tasks.items[2].start_us);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_cancelled_task_releases_nothing_before_its_own_parents_end)
{
    struct sim *sim = sim_create(two_ranks, 1);

    for (int i = 0; i < 3; i++)
        add(sim, 5);
    sim_after(sim, 1, 0, false);
    sim_after(sim, 2, 1, true);
    sim_plan(sim, 1, (struct gf_event){GF_EVENT_MARKED, .task = 1});
    sim_run(sim);
    ck_assert_int_ge(sim->tasks.items[2].start_us, 5 * GF_SECOND);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_card_does_not_wait_for_the_end_of_a_task_that_traps_term)
{
    for (int cards = 1; cards <= 2; cards++) {
        struct sim *sim = sim_create((struct sim_shape){1, cards, 2, 0, false, 0}, 1);

        for (int i = 0; i < 6; i++)
            add(sim, 1 + i / 10.0);
        sim->tasks.items[0].traps_term = true;
        sim_after(sim, 1, 0, false);
        sim_run(sim);
        ck_assert_int_eq(sim->tasks.items[1 + cards].start_us, GF_SECOND);
        sim_destroy(sim);
    }
}
END_TEST

START_TEST(a_long_task_that_is_added_goes_before_a_planned_sweep)
{
    static const double seconds[] = {3, 3, 2, 2, 2};
    struct sim *sim = sim_create((struct sim_shape){1, 2, 2, 0, false, 0}, 1);

    for (size_t i = 0; i < GF_COUNT(seconds); i++)
        add_estimated(sim, seconds[i]);

    uint32_t added = add_estimated(sim, 2.5);

    sim_add_late(sim, added, 1);
    sim_run(sim);
    ck_assert_int_le(sim->tasks.items[added].start_us, 3 * GF_SECOND);
    sim_destroy(sim);
}
END_TEST

START_TEST(a_later_deadline_brings_a_long_task_forward_again)
{
    struct sim *sim = sim_create((struct sim_shape){1, 2, 2, 0, false, 0}, 1);
    uint32_t longest = add_estimated(sim, 30);

    for (int i = 0; i < 8; i++)
        add_estimated(sim, 4);
    sim->policy.deadline_us = 20 * GF_SECOND;
    sim_move_deadline(sim, 1, 100);
    sim_run(sim);
    ck_assert_int_eq(sim->tasks.items[longest].start_us, 4 * GF_SECOND);
    sim_destroy(sim);
}
END_TEST

UNIT_MAIN("stealing", a_card_does_not_wait_for_the_end_of_a_task_that_traps_term,
          a_long_task_that_is_added_goes_before_a_planned_sweep,
          a_later_deadline_brings_a_long_task_forward_again,
          no_leased_task_overtakes_an_urgent_dependent,
          a_cancelled_task_releases_nothing_before_its_own_parents_end,
          every_task_runs_once_and_no_card_waits_through_every_steal_race,
          cancels_pauses_and_lost_ranks_race_with_steals, a_long_task_holds_no_short_one_behind_it,
          a_long_task_is_not_left_until_last_in_a_backlog, thousands_of_cards_stay_busy,
          a_second_pass_comes_within_three_percent_of_the_bound,
          finished_tasks_tell_which_similar_ones_are_long,
          a_number_that_is_new_is_judged_by_the_trend_of_the_others, equal_tasks_keep_file_order,
          a_slight_drift_is_not_taken_for_a_trend, the_critical_path_starts_first,
          tasks_that_can_still_finish_go_before_one_that_cannot)
