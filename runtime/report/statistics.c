#include "statistics.h"

#include <math.h>
#include <stdlib.h>

#include "gpufarm/base/alloc.h"

#define MAD_TO_SIGMA 1.4826
#define OUTLIER_SIGMAS 3.5
#define OUTLIER_MIN_COUNT 4
#define OUTLIER_MIN_SHARE 0.05 /* a few close values make the spread far too small */
#define RESOLUTION_SECONDS 0.005
#define RESOLUTION_SHARE 0.01
#define TRIMMED_ONE_IN 5
#define FALSE_DISCOVERY_RATE 0.05

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

void gf_sort_reals(double *values, size_t count)
{
    if (count > 1)
        qsort(values, count, sizeof *values, ascending);
}

double gf_median(const double *sorted, size_t count)
{
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

struct gf_statistics gf_describe(const double *sorted, size_t count)
{
    struct gf_statistics result = {
        count, gf_median(sorted, count), sorted[0], sorted[count - 1], NAN, 0};

    if (count < 2)
        return result;

    GF_AUTO_FREE double *deviations = gf_alloc(count, sizeof *deviations);

    for (size_t i = 0; i < count; i++)
        deviations[i] = fabs(sorted[i] - result.median);
    gf_sort_reals(deviations, count);
    result.spread = MAD_TO_SIGMA * gf_median(deviations, count);
    for (size_t i = 0; i < count; i++)
        result.outliers += gf_is_outlier(&result, sorted[i]);
    return result;
}

bool gf_is_outlier(const struct gf_statistics *statistics, double seconds)
{
    double distance = fabs(seconds - statistics->median);

    return statistics->count >= OUTLIER_MIN_COUNT &&
           distance > OUTLIER_SIGMAS * statistics->spread &&
           distance > OUTLIER_MIN_SHARE * statistics->median && distance > RESOLUTION_SECONDS;
}

bool gf_is_resolvable(double a_seconds, double b_seconds)
{
    return fabs(a_seconds - b_seconds) >
           fmax(RESOLUTION_SECONDS, RESOLUTION_SHARE * fmin(a_seconds, b_seconds));
}

/* The regularised incomplete beta function, by its hypergeometric series (DLMF 8.17.8). */
static double incomplete_beta(double x, double a, double b)
{
    if (x <= 0)
        return 0;

    double sum = 1, term = 1;

    for (int n = 0; term > sum * 1e-14; n++) {
        term *= x * (a + b + n) / (a + 1 + n);
        sum += term;
    }
    return exp(a * log(x) + b * log1p(-x) + lgamma(a + b) - lgamma(a) - lgamma(b)) * sum / a;
}

double gf_student_tails(double t, double freedom)
{
    double x = freedom / (freedom + t * t), a = freedom / 2, b = 0.5;

    /* Each side takes the form whose terms shrink from the start. */
    return x < (a + 1) / (a + b + 2) ? incomplete_beta(x, a, b) : 1 - incomplete_beta(1 - x, b, a);
}

struct trimmed {
    double mean;
    double variance; /* of that mean */
    double freedom;
};

static double logarithm(double seconds)
{
    return log(fmax(seconds, 1e-6));
}

static struct trimmed trim(const double *sorted, size_t count)
{
    size_t cut = count / TRIMMED_ONE_IN;
    double kept = (double)(count - 2 * cut), sum = 0, squares = 0;
    double low = logarithm(sorted[cut]), high = logarithm(sorted[count - 1 - cut]);

    for (size_t i = cut; i < count - cut; i++)
        sum += logarithm(sorted[i]);

    double winsorised_mean = (sum + (double)cut * (low + high)) / (double)count;

    for (size_t i = 0; i < count; i++)
        squares += pow(fmin(fmax(logarithm(sorted[i]), low), high) - winsorised_mean, 2);
    return (struct trimmed){sum / kept, squares / (kept * (kept - 1)), kept - 1};
}

double gf_difference_p(const double *a, size_t a_count, const double *b, size_t b_count)
{
    if (a_count < 2 || b_count < 2)
        return NAN;

    struct trimmed x = trim(a, a_count), y = trim(b, b_count);
    double variance = x.variance + y.variance;

    if (variance < 1e-24)
        return fabs(x.mean - y.mean) < 1e-12;

    double freedom = variance * variance /
                     (x.variance * x.variance / x.freedom + y.variance * y.variance / y.freedom);

    return gf_student_tails((x.mean - y.mean) / sqrt(variance), freedom);
}

double gf_discovery_threshold(double *p_values, size_t count)
{
    gf_sort_reals(p_values, count);
    for (size_t rank = count; rank > 0; rank--)
        if (p_values[rank - 1] <= FALSE_DISCOVERY_RATE * (double)rank / (double)count)
            return p_values[rank - 1];
    return -1;
}
