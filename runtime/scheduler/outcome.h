/* outcome.h - judges each attempt: whether a failure is the task's own, and so whether and where
 * the task runs again. It holds no state of its own. */
#ifndef GPUFARM_SCHEDULER_OUTCOME_H
#define GPUFARM_SCHEDULER_OUTCOME_H

#include "tracker.h"

/* The modules that learn from outcomes. */
struct gf_judge {
    const struct gf_workload *work;
    struct gf_run *run;
    struct gf_forecast *forecast;
    struct gf_health *health;
    struct gf_order *order;
    struct gf_queue *queue;
    struct gf_tracker *tracker;
};

/* Completes the attempt of a vacated lease, and applies it to the run. Returns the id of the card
 * that a retry should avoid, or 0. */
int gf_judge_attempt(const struct gf_judge *judge, const struct gf_lease *lease,
                     const struct gf_attempt *attempt, int64_t now_us);

/* Carries out a health action that concerns a task. */
void gf_judge_victim(const struct gf_judge *judge, const struct gf_health_action *action,
                     int64_t now_us);

#endif
