/* statistics.h - robust summaries of a few timings, and whether two sets of them differ. */
#ifndef GPUFARM_REPORT_STATISTICS_H
#define GPUFARM_REPORT_STATISTICS_H

#include <stdbool.h>
#include <stddef.h>

/* In seconds. What needs more values than there are is NAN. */
struct gf_statistics {
    size_t count;
    double median;
    double min;
    double max;
    double spread; /* the median absolute deviation, scaled to estimate a standard deviation */
    size_t outliers;
};

void gf_sort_reals(double *values, size_t count);

/* For both, 'sorted' holds at least one value. */
double gf_median(const double *sorted, size_t count);
struct gf_statistics gf_describe(const double *sorted, size_t count);

bool gf_is_outlier(const struct gf_statistics *statistics, double seconds);

/* Whether two times are further apart than the clock and the start of a process can explain. */
bool gf_is_resolvable(double a_seconds, double b_seconds);

/* The chance that Student's t lies at least this far from zero. */
double gf_student_tails(double t, double freedom);

/* The p-value of Yuen's test on the logarithms of two sorted samples; NAN if one has under two. */
double gf_difference_p(const double *a, size_t a_count, const double *b, size_t b_count);

/* The largest of the p-values that passes Benjamini and Hochberg's procedure, or -1. Sorts them. */
double gf_discovery_threshold(double *p_values, size_t count);

#endif
