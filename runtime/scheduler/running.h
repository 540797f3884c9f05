/* running.h - statistics that are kept up as values come. Zero is empty. */
#ifndef GPUFARM_RUNNING_H
#define GPUFARM_RUNNING_H

struct gf_mean {
    double count;
    double sum;
    double squares;
};

void gf_mean_add(struct gf_mean *mean, double value);
double gf_mean_of(const struct gf_mean *mean);

/* A straight line, fitted by least squares. */
struct gf_trend {
    double count;
    double mean_x, mean_y;
    double xx, xy, yy; /* sums of products of the deviations from the means */
};

void gf_trend_add(struct gf_trend *trend, double x, double y);

/* The share of y's variance that x explains, or 0 if chance could well have done that. */
double gf_trend_strength(const struct gf_trend *trend);

/* Requires some strength. */
double gf_trend_at(const struct gf_trend *trend, double x);

#endif
