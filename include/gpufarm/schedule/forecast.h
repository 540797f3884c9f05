/* forecast.h - learns from finished tasks what similar commands will need.
 * It holds a bounded number of families and words, however many tasks it is told of. */
#ifndef GPUFARM_FORECAST_H
#define GPUFARM_FORECAST_H

#include "gpufarm/run/attempt.h"
#include "gpufarm/schedule/cluster.h"

struct gf_forecast;

struct gf_forecast *gf_forecast_create(void);
void gf_forecast_destroy(struct gf_forecast *forecast);

/* 'crowding' is the mean number of tasks on its card, or 0 if unknown; 'usual_seconds' is what the
 * same task took before, or negative. Returns false if the task was too short to matter. */
bool gf_forecast_learn(struct gf_forecast *forecast, const char *command,
                       const struct gf_profile *profile, float crowding, float usual_seconds);

/* Such tasks need more of a card's memory than had been seen. */
void gf_forecast_ran_out(struct gf_forecast *forecast, const char *command);

/* 0 while nothing has been learnt. */
float gf_forecast_seconds(struct gf_forecast *forecast, const char *command);

struct gf_expected_usage gf_forecast_expected_usage(struct gf_forecast *forecast,
                                                    const char *command,
                                                    const struct gf_profile *past);

#endif
