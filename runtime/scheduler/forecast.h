/* forecast.h - learns from finished tasks what similar commands will need. */
#ifndef GPUFARM_FORECAST_H
#define GPUFARM_FORECAST_H

#include <stdbool.h>

#include "gpufarm/attempt.h"

/* The most tasks that automatic sharing puts on a card. */
#define GF_MAX_WAYS 8

struct gf_forecast;

struct gf_appetite {
    int ways; /* how many such tasks a card should run at once; 1 while too little is known */
    float gpu_memory_bytes;
    float rss_bytes;
    float cpu_cores;
};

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

struct gf_appetite gf_forecast_appetite(struct gf_forecast *forecast, const char *command,
                                        const struct gf_profile *past);

#endif
