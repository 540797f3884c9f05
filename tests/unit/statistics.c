/* The reference p-values are SciPy's: t.sf, and ttest_ind with trim=0.2 and equal_var=False. */
#include <math.h>
#include <stdlib.h>

#include "../../runtime/report/statistics.h"
#include "unit.h"

#define SAMPLE(...) (double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double)

START_TEST(one_timing_has_no_spread)
{
    struct gf_statistics statistics = gf_describe(SAMPLE(3));

    ck_assert_double_eq(statistics.median, 3);
    ck_assert_double_nan(statistics.spread);
    ck_assert_double_nan(gf_difference_p(SAMPLE(3), SAMPLE(1, 2)));
}
END_TEST

START_TEST(an_outlier_moves_neither_median_nor_spread)
{
    struct gf_statistics mild = gf_describe(SAMPLE(9, 10, 11, 13));
    struct gf_statistics wild = gf_describe(SAMPLE(9, 10, 11, 1300));

    ck_assert_double_eq(mild.median, 10.5);
    ck_assert_double_eq(wild.median, 10.5);
    ck_assert_double_eq_tol(mild.spread, 1.4826, 1e-9);
    ck_assert_double_eq_tol(wild.spread, 1.4826, 1e-9);
    ck_assert_uint_eq(mild.outliers, 0);
    ck_assert_uint_eq(wild.outliers, 1);
}
END_TEST

START_TEST(small_samples_and_small_distances_have_no_outliers)
{
    ck_assert_uint_eq(gf_describe(SAMPLE(10, 10, 99)).outliers, 0);
    ck_assert_uint_eq(gf_describe(SAMPLE(10, 10, 10, 10.2)).outliers, 0);
    ck_assert_uint_eq(gf_describe(SAMPLE(0.001, 0.001, 0.001, 0.004)).outliers, 0);
    ck_assert_uint_eq(gf_describe(SAMPLE(10, 10, 10, 11)).outliers, 1);
}
END_TEST

START_TEST(student_tails_match_the_reference)
{
    ck_assert_double_eq_tol(gf_student_tails(0, 3), 1, 1e-12);
    ck_assert_double_eq_tol(gf_student_tails(-2, 1), 0.2951672353, 1e-9);
    ck_assert_double_eq_tol(gf_student_tails(2.776, 4), 0.0500227783, 1e-9);
    ck_assert_double_eq_tol(gf_student_tails(0.3, 7.5), 0.7723226586, 1e-9);
    ck_assert_double_eq_tol(gf_student_tails(30, 2), 0.0011092627, 1e-9);
    ck_assert_double_eq_tol(gf_student_tails(1.96, 60000), 0.0500004118, 1e-8);
}
END_TEST

START_TEST(differences_match_the_reference)
{
    ck_assert_double_eq_tol(gf_difference_p(SAMPLE(1, 1.1, 1.3), SAMPLE(1.4, 1.5, 1.9)),
                            0.0483873309, 1e-9);
    ck_assert_double_eq_tol(gf_difference_p(SAMPLE(10, 10.1, 10.2, 10.4, 30),
                                            SAMPLE(10.9, 11, 11.1, 11.3, 11.4, 11.9, 12)),
                            0.0037276819, 1e-9);
    ck_assert_double_eq_tol(gf_difference_p(SAMPLE(1, 2), SAMPLE(1.5, 1.6)), 0.8363621810, 1e-9);
    ck_assert_double_eq(gf_difference_p(SAMPLE(0, 0), SAMPLE(0, 0)), 1);
    ck_assert_double_eq(gf_difference_p(SAMPLE(1, 1), SAMPLE(2, 2)), 0);
}
END_TEST

START_TEST(the_threshold_is_the_last_p_value_under_its_line)
{
    ck_assert_double_eq(gf_discovery_threshold(SAMPLE(0.9, 0.03, 0.001, 0.035)), 0.035);
    ck_assert_double_eq(gf_discovery_threshold(SAMPLE(0.9, 0.04, 0.5)), -1);
    ck_assert_double_eq(gf_discovery_threshold(NULL, 0), -1);
}
END_TEST

enum { TASKS = 2000, REPEATS = 5 };

/* Compares tasks with noise of up to 2%, and returns how many are found to differ. */
static int discoveries(double ratio)
{
    unsigned short seed[3] = {1, 2, 3};
    double p_values[TASKS], before[REPEATS], after[REPEATS];
    int found = 0;

    for (int task = 0; task < TASKS; task++) {
        for (int i = 0; i < REPEATS; i++) {
            before[i] = 1 + 0.02 * (erand48(seed) - erand48(seed));
            after[i] = ratio * (1 + 0.02 * (erand48(seed) - erand48(seed)));
        }
        gf_sort_reals(before, REPEATS);
        gf_sort_reals(after, REPEATS);
        p_values[task] = gf_difference_p(before, REPEATS, after, REPEATS);
    }

    double threshold = gf_discovery_threshold(p_values, TASKS);

    for (int task = 0; task < TASKS; task++)
        found += p_values[task] <= threshold;
    return found;
}

START_TEST(noise_alone_is_not_a_discovery_but_five_percent_is)
{
    ck_assert_int_le(discoveries(1), 1);
    ck_assert_int_gt(discoveries(1.05), TASKS * 9 / 10);
}
END_TEST

UNIT_MAIN("statistics", one_timing_has_no_spread, an_outlier_moves_neither_median_nor_spread,
          small_samples_and_small_distances_have_no_outliers, student_tails_match_the_reference,
          differences_match_the_reference, the_threshold_is_the_last_p_value_under_its_line,
          noise_alone_is_not_a_discovery_but_five_percent_is)
