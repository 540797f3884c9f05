/* trend.h - a straight line, fitted by least squares to points as they come. */
#ifndef GPUFARM_TREND_H
#define GPUFARM_TREND_H

/* Zero is empty. */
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
