/* What is learnt from finished tasks, and the packing of known ones, with no scheduler. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpufarm/schedule/forecast.h"
#include "gpufarm/schedule/packing.h"
#include "gpufarm/schedule/sharing.h"
#include "unit.h"

static const struct gf_profile unknown = {-1, -1, -1, -1, -1};

static void teach(struct gf_forecast *forecast, const char *format, int number, float seconds)
{
    char command[64];

    snprintf(command, sizeof command, format, number);
    gf_forecast_learn(forecast, command, &(struct gf_profile){seconds, -1, -1, -1, -1}, 0, -1);
}

START_TEST(a_word_that_matters_is_told_from_one_that_does_not)
{
    struct gf_forecast *forecast = gf_forecast_create();

    ck_assert_float_eq(gf_forecast_seconds(forecast, "./train large 1"), 0);
    for (int seed = 1; seed <= 5; seed++) {
        teach(forecast, "./train small %d", seed, 1);
        teach(forecast, "./train large %d", seed, 100);
    }
    ck_assert_float_gt(gf_forecast_seconds(forecast, "./train large 9"), 70);
    ck_assert_float_lt(gf_forecast_seconds(forecast, "./train small 9"), 1.5F);
    ck_assert_float_eq(gf_forecast_seconds(forecast, "./train small 1"),
                       gf_forecast_seconds(forecast, "./train small 9"));
    gf_forecast_destroy(forecast);
}
END_TEST

START_TEST(a_new_number_follows_a_clear_trend)
{
    struct gf_forecast *forecast = gf_forecast_create();

    for (int steps = 100; steps <= 400; steps += 100) {
        ck_assert_float_lt(gf_forecast_seconds(forecast, "./train --steps=2000"), 30);
        teach(forecast, "./train --steps=%d", steps, (float)steps / 10);
    }
    ck_assert_float_eq_tol(gf_forecast_seconds(forecast, "./train --steps=2000"), 200, 1);
    gf_forecast_destroy(forecast);
}
END_TEST

START_TEST(sharing_follows_utilisation_and_leaves_a_margin_of_memory)
{
    struct gf_sharing *sharing = gf_sharing_create();

    ck_assert_int_eq(gf_sharing_expected_usage(sharing, &unknown).ways, 1);
    gf_sharing_learn(sharing, &(struct gf_profile){10, 1, 100, 1000, 50}, 1, log(10));
    ck_assert_int_eq(gf_sharing_expected_usage(sharing, &unknown).ways, 3);
    ck_assert_float_eq_tol(gf_sharing_expected_usage(sharing, &unknown).gpu_memory_bytes, 1200, 1);
    gf_sharing_ran_out(sharing);
    ck_assert_float_eq_tol(gf_sharing_expected_usage(sharing, &unknown).gpu_memory_bytes, 1440, 1);
    ck_assert_int_eq(gf_sharing_expected_usage(sharing, &(struct gf_profile){10, 1, 1, 1, 95}).ways,
                     1);
    free(sharing);
}
END_TEST

START_TEST(sharing_backs_off_only_where_it_gains_nothing)
{
    for (int slowdown = 1; slowdown <= 4; slowdown += 3) {
        struct gf_sharing *sharing = gf_sharing_create();
        struct gf_profile profile = {10, 1, 100, 1000, 20};

        gf_sharing_learn(sharing, &profile, 1, log(10));
        for (int i = 0; i < 4; i++)
            gf_sharing_learn(sharing, &profile, 4, log(10 * slowdown));
        ck_assert_int_eq(gf_sharing_expected_usage(sharing, &unknown).ways, slowdown == 1 ? 8 : 2);
        free(sharing);
    }
}
END_TEST

START_TEST(a_plan_is_made_only_where_it_beats_longest_first)
{
    float uneven[] = {3, 3, 2, 2, 2}, even[] = {3, 3, 2, 2};

    ck_assert(gf_pack(uneven, GF_COUNT(uneven), 2));
    for (size_t i = 0; i < GF_COUNT(uneven); i++)
        ck_assert_float_lt(uneven[i], 6.01F);
    ck_assert(!gf_pack(even, GF_COUNT(even), 2));
    ck_assert_float_eq(even[3], 2);
}
END_TEST

UNIT_MAIN("forecast", a_word_that_matters_is_told_from_one_that_does_not,
          a_new_number_follows_a_clear_trend,
          sharing_follows_utilisation_and_leaves_a_margin_of_memory,
          sharing_backs_off_only_where_it_gains_nothing,
          a_plan_is_made_only_where_it_beats_longest_first)
