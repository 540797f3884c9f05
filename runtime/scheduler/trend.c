#include "trend.h"

#define MIN_POINTS 4
#define MIN_T_STATISTIC 4

void gf_trend_add(struct gf_trend *trend, double x, double y)
{
    double dx = x - trend->mean_x, dy = y - trend->mean_y;

    trend->count++;
    trend->mean_x += dx / trend->count;
    trend->mean_y += dy / trend->count;
    trend->xx += dx * (x - trend->mean_x);
    trend->xy += dx * (y - trend->mean_y);
    trend->yy += dy * (y - trend->mean_y);
}

double gf_trend_strength(const struct gf_trend *trend)
{
    if (trend->count < MIN_POINTS || trend->xy == 0)
        return 0;

    double explained = trend->xy * trend->xy / (trend->xx * trend->yy);
    double t_squared = MIN_T_STATISTIC * MIN_T_STATISTIC;

    return explained * (trend->count - 2) > t_squared * (1 - explained) ? explained : 0;
}

double gf_trend_at(const struct gf_trend *trend, double x)
{
    return trend->mean_y + trend->xy / trend->xx * (x - trend->mean_x);
}
