/* mean.h - a weighted mean, kept up as values come. */
#ifndef GPUFARM_MEAN_H
#define GPUFARM_MEAN_H

#include <math.h>

/* Zero is empty. */
struct gf_mean {
    double sum;
    double weight;
};

static inline void gf_mean_add(struct gf_mean *mean, double value, double weight)
{
    mean->sum += value * weight;
    mean->weight += weight;
}

/* A negative value is unknown, and is left out. */
static inline void gf_mean_add_known(struct gf_mean *mean, double value, double weight)
{
    if (value >= 0)
        gf_mean_add(mean, value, weight);
}

/* NAN when empty. */
static inline double gf_mean_of(struct gf_mean mean)
{
    return mean.weight > 0 ? mean.sum / mean.weight : NAN;
}

#endif
