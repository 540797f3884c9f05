/* The verdicts on cards, with no scheduler: one node, whose cards have the ids 1 and 2. */
#include "gpufarm/schedule/health.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/run/attempt.h"
#include "gpufarm/tasks/task.h"
#include "layouts.h"
#include "unit.h"

static const struct gf_need whole_card = {1, .share = GF_WHOLE_CARD};

/* Each test runs in a process of its own. */
static struct gf_arena arena;
static struct gf_cluster *cluster;
static struct gf_health *health;
static struct gf_buffer told;

static void set_up(void)
{
    static const int rank = 0;

    cluster = gf_cluster_create();
    gf_cluster_add_node(cluster, make_layout(&arena, &(struct sim_shape){1, 2, .cores = 2}), &rank);
    health = gf_health_create(cluster);
}

static const struct gf_part *on(int card)
{
    static struct gf_part part;

    part.cards.words[0] = 1U << (card - 1);
    return &part;
}

/* The actions since the last call, in words. */
static const char *actions(void)
{
    static const char *const names[] = {[GF_HEALTH_CHECK] = "check",
                                        [GF_HEALTH_RETIRED] = "retired",
                                        [GF_HEALTH_EXCUSE] = "excuse",
                                        [GF_HEALTH_RELEASE] = "release",
                                        [GF_HEALTH_TRY] = "try"};

    gf_buffer_clear(&told);
    for (struct gf_health_action action; gf_health_next_action(health, &action);)
        gf_buffer_printf(&told, "%s%s %d", told.length ? ", " : "", names[action.type],
                         action.card ? action.card : (int)action.task);
    return gf_buffer_text(&told);
}

static bool takes_work(int card)
{
    struct gf_need need = whole_card;

    need.avoided_card = 3 - card;
    return gf_cluster_fit(cluster, 0, &need, &(struct gf_limits){0}, &(struct gf_part){0}) >= 0;
}

/* Tasks from 'first' on fail quickly on card 1, which passes every check. */
static void fail_in_a_row(uint32_t first, uint32_t count, int64_t now_us)
{
    actions();
    for (uint32_t task = first; task < first + count; task++) {
        gf_health_failed(health, task, on(1), 1000, now_us);
        gf_health_checked(health, 1, true, now_us);
    }
}

START_TEST(a_card_that_fails_its_check_is_retired_and_its_victim_excused)
{
    set_up();
    gf_health_failed(health, 10, on(1), 1000, 0);
    ck_assert_str_eq(actions(), "check 1");
    ck_assert(!takes_work(1));
    gf_health_checked(health, 1, false, 0);
    ck_assert_str_eq(actions(), "retired 1, excuse 10, release 10");
    ck_assert_int_eq(gf_cluster_totals(cluster)->usable_cards, 1);
    ck_assert_int_eq(gf_health_checks(health), 0);
}
END_TEST

START_TEST(two_successes_elsewhere_quarantine_a_card)
{
    set_up();
    gf_health_succeeded(health, 9, on(2));
    fail_in_a_row(10, 3, 0);
    ck_assert_str_eq(actions(), "check 1, release 10, release 11, check 1, try 12, release 12");
    gf_health_succeeded(health, 12, on(2));
    ck_assert_str_eq(actions(), "try 11");
    gf_health_succeeded(health, 11, on(2));
    ck_assert_str_eq(actions(), "retired 1, excuse 10");
}
END_TEST

START_TEST(a_failure_elsewhere_clears_a_card_and_the_next_trial_needs_more)
{
    set_up();
    fail_in_a_row(10, 3, 0);
    ck_assert(!takes_work(1));
    gf_health_failed(health, 12, on(2), 1000, 0);
    ck_assert(takes_work(1));
    fail_in_a_row(13, 2, 0);
    ck_assert_ptr_null(strstr(actions(), "try"));
    fail_in_a_row(15, 1, 0);
    ck_assert_ptr_nonnull(strstr(actions(), "try 15"));
}
END_TEST

START_TEST(a_card_on_trial_rests_twice_as_long_after_each_failure)
{
    set_up();
    fail_in_a_row(10, 3, 0);
    gf_health_tick(health, GF_SECOND / 2);
    ck_assert(takes_work(1));
    fail_in_a_row(13, 1, GF_SECOND);
    gf_health_tick(health, 2 * GF_SECOND - 1);
    ck_assert(!takes_work(1));
    gf_health_tick(health, 2 * GF_SECOND);
    ck_assert(takes_work(1));
}
END_TEST

START_TEST(a_trial_passes_over_tasks_that_cannot_run)
{
    set_up();
    fail_in_a_row(10, 3, 0);
    for (uint32_t task = 12; task >= 10; task--)
        gf_health_skip(health, task);
    ck_assert_ptr_nonnull(strstr(actions(), "try 11, try 10"));
    ck_assert(takes_work(1));
}
END_TEST

START_TEST(a_card_is_left_to_a_foreign_process_only_if_another_can_do_better)
{
    unsigned crowded_out = GF_FLAG_FOREIGN_PROCESS | GF_FLAG_OUT_OF_GPU_MEMORY;

    set_up();
    ck_assert(!gf_health_yield(health, on(1), whole_card, GF_FLAG_OUT_OF_GPU_MEMORY));
    ck_assert(gf_health_yield(health, on(1), whole_card, crowded_out));
    ck_assert(!gf_health_yield(health, on(2), whole_card, crowded_out));
    ck_assert(!takes_work(1) && takes_work(2));
    gf_health_set_occupied(health, 1, false);
    ck_assert(takes_work(1));
    ck_assert(gf_health_yield(health, on(2), whole_card, crowded_out));
    ck_assert(gf_health_wake(health) && takes_work(2) && !gf_health_wake(health));
}
END_TEST

UNIT_MAIN("health", a_card_that_fails_its_check_is_retired_and_its_victim_excused,
          two_successes_elsewhere_quarantine_a_card,
          a_failure_elsewhere_clears_a_card_and_the_next_trial_needs_more,
          a_card_on_trial_rests_twice_as_long_after_each_failure,
          a_trial_passes_over_tasks_that_cannot_run,
          a_card_is_left_to_a_foreign_process_only_if_another_can_do_better)
