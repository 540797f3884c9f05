/* simulation.h - a farm in simulated time: the real scheduler and the real agents' lease logic,
 * with imitation tasks and messages that take a random while. It checks that nothing is overbooked
 * or runs twice, and that no card idles while a ready task fits it. */
#ifndef GPUFARM_SIMULATION_H
#define GPUFARM_SIMULATION_H

#include "gpufarm/base/clock.h"
#include "gpufarm/node/topology.h"
#include "gpufarm/schedule/scheduler.h"
#include "gpufarm/tasks/task.h"
#include "gpufarm/transport/protocol.h"
#include "layouts.h"

struct sim_task {
    double seconds;
    bool fails;
    bool fails_once;
    bool traps_term;     /* so its end is held back for half a second */
    int64_t uses_bytes;  /* of its card's memory; it fails if that runs out */
    int busy_percent;    /* tasks on one card slow each other down past 100 */
    int hidden_percent;  /* more of that, which the card does not report */
    double past_seconds; /* of a success in an earlier pass, or 0 */
    bool failed_before;

    /* Results. */
    int starts;
    int successes;
    bool running;
    int64_t start_us; /* of its latest attempt, as is the rest */
    int64_t end_us;
    struct gf_part placement;
    struct gf_ended ending; /* which is due at 'end_us' while it runs */
    double slowdown;
};

enum sim_health { SIM_HEALTHY, SIM_DEAD, SIM_SECRETLY_BROKEN };

struct sim_card {
    enum sim_health health;
    bool retired;
    int failures;
    int streak;              /* of failures */
    int64_t wasted_since_us; /* a ready task has fitted it since then; or 0 */
    int most_tasks;
    int tasks, share, busy_percent;
    int64_t reserved_bytes, used_bytes;
};

/* How often each race of the stealing protocol was met. */
struct sim_races {
    int chained;  /* a leased task followed another with no round trip */
    int stolen;   /* a recall found its task still waiting */
    int too_late; /* a recall found its task started */
    int stranded; /* a lease came after the rank's cards had all gone idle */
    int cancelled_waiting;
    int cancelled_running;
    int stale; /* a lost rank's message arrived after its leases were given away */
};

struct sim {
    struct gf_policy policy;
    struct gf_task_list list;
    gf_task_ids ids;
    struct gf_run *run;
    GF_ARRAY(struct sim_task) tasks;
    struct sim_card *cards;
    struct sim_races races;
    int64_t now_us;
    int64_t makespan_us;
    int64_t longest_needless_wait_us; /* a card was idle while a task had yet to start */
    struct gf_scheduler *sched;
    struct sim_internals *internals;
};

struct sim *sim_create(struct sim_shape shape, uint64_t seed);
void sim_destroy(struct sim *sim);

/* In [0, 1). */
double sim_random(struct sim *sim);

/* Returns the task's index. A NULL command makes a barrier. */
uint32_t sim_add(struct sim *sim, const char *command, double seconds,
                 struct gf_task_options options);

/* Gives a task its true duration as an estimate. */
void sim_estimate(struct sim *sim, uint32_t task);
void sim_after(struct sim *sim, uint32_t child, uint32_t parent, bool any);

/* Has the master apply an event at some time. Losing a rank also cuts it off beforehand, and
 * GF_EVENT_MARKED cancels its task. */
void sim_plan(struct sim *sim, double seconds, struct gf_event event);

/* Has a task join the list at some time; all later ones join with it. */
void sim_add_late(struct sim *sim, uint32_t task, double seconds);

/* Has the deadline move at some time. */
void sim_move_deadline(struct sim *sim, double seconds, double deadline_seconds);

void sim_run(struct sim *sim);

const struct gf_run_task *sim_status(const struct sim *sim, uint32_t task);

#endif
