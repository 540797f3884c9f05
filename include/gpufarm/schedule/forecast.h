/* forecast.h - learns from finished tasks what similar commands will need.
 * It holds a bounded number of families and words, however many tasks it is told of. */
#ifndef GPUFARM_FORECAST_H
#define GPUFARM_FORECAST_H

#include "gpufarm/schedule/sharing.h"

struct gf_forecast;

struct gf_forecast *gf_forecast_create(void);
void gf_forecast_destroy(struct gf_forecast *forecast);

/* 'crowding' is the mean number of tasks on its card, or 0 if unknown; 'usual_seconds' is what the
 * same task took before, or negative. Returns false if the task was too short to matter. */
bool gf_forecast_learn(struct gf_forecast *forecast, const char *command,
                       const struct gf_profile *profile, float crowding, float usual_seconds);

/* 0 while nothing has been learnt. */
float gf_forecast_seconds(struct gf_forecast *forecast, const char *command);

/* That of the command's family, or NULL while none of those has finished. */
struct gf_sharing *gf_forecast_sharing(struct gf_forecast *forecast, const char *command);

#endif
