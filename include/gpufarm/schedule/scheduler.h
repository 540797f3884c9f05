/* scheduler.h - decides which task runs where.
 * Performs no I/O and reads no clock, so simulations drive it exactly as the master does. */
#ifndef GPUFARM_SCHEDULER_H
#define GPUFARM_SCHEDULER_H

#include "gpufarm/run/run.h"
#include "gpufarm/schedule/health.h"

struct gf_scheduler;
struct gf_task_list;
struct gf_task_options;

#define GF_PER_GPU_AUTO 0
#define GF_MAX_REPEATS 10000

#define GF_MASTER_RANK 0

struct gf_policy {
    bool longest_first;
    int per_gpu; /* tasks to a card, or GF_PER_GPU_AUTO */
    int repeats;
    int64_t deadline_us; /* or GF_NEVER */
    int64_t stagger_us;  /* between two starts anywhere in the farm */
};

/* Takes over 'cluster', which has all of its nodes, and borrows the rest.
 * 'list' and 'ids' may grow. The scheduler keeps no state of a task: it reads
 * that in 'run', and applies the attempts and marks that change it. */
struct gf_scheduler *gf_scheduler_create(const struct gf_policy *policy,
                                         const struct gf_task_list *list, const gf_task_ids *ids,
                                         struct gf_run *run, struct gf_cluster *cluster);

/* Accepts NULL. */
void gf_scheduler_destroy(struct gf_scheduler *sched);

/* Returns 0 if such a task fits some node once that is idle; or -1 with the cause in 'err'. */
int gf_scheduler_check(const struct gf_scheduler *sched, const struct gf_task_options *options,
                       struct gf_error *err);

/* What such a task would get of the first node, which is idle and fits it. Books nothing. */
struct gf_part gf_scheduler_place_alone(const struct gf_scheduler *sched,
                                        const struct gf_task_options *options);

/* Takes in the list's new entries, which the run must list. Those that are pending will run. */
void gf_scheduler_extend(struct gf_scheduler *sched);

/* Replaces the policy's deadline, as after a suspension. */
void gf_scheduler_set_deadline(struct gf_scheduler *sched, int64_t now_us, int64_t deadline_us);

enum gf_lease_state {
    GF_LEASE_WAITING, /* in its rank's backlog */
    GF_LEASE_RECALLING,
    GF_LEASE_RUNNING,
    GF_LEASE_VACATED, /* its processes are gone, but its outcome is not yet certain */
    GF_LEASE_STATES
};

/* The right to run a task once. */
struct gf_lease {
    uint64_t number; /* never 0, and never used again */
    uint64_t serial; /* counts leases from 1 */
    uint32_t task;   /* index in the list */
    uint32_t attempt;
    uint32_t repeat;
    uint32_t kind; /* tasks of one kind, other than 0, can take each other's place */
    int rank;
    enum gf_lease_state state;
    int64_t since_us;                 /* when it was leased or, later, started */
    struct gf_allocation *allocation; /* NULL until it runs */
};

/* NULL for a lease that is over. Valid until the next event or proposal. */
const struct gf_lease *gf_scheduler_lease(const struct gf_scheduler *sched, uint64_t number);

/* Visits every lease; '*cursor' starts at 0. Events may be applied along the way. */
const struct gf_lease *gf_scheduler_next_lease(const struct gf_scheduler *sched, size_t *cursor);

enum gf_event_type {
    GF_EVENT_STARTED,    /* lease; very short tasks skip this */
    GF_EVENT_VACATED,    /* lease, flags, doubtful, profile; a 'successor' has taken its place */
    GF_EVENT_ENDED,      /* a vacated lease, attempt: that is completed, and applied to the run */
    GF_EVENT_RECORDED,   /* task: the flush that was asked for it is complete */
    GF_EVENT_RETURNED,   /* lease: its rank never started it */
    GF_EVENT_CHECKED,    /* node, card, healthy */
    GF_EVENT_OCCUPIED,   /* node, card: a foreign process is using it */
    GF_EVENT_UNOCCUPIED, /* node, card: none is */
    GF_EVENT_RANK_LOST,  /* rank; its leases are ended or returned separately */
    GF_EVENT_MARKED,     /* task: the run has it as cancelled or dropped */
    GF_EVENT_PAUSED,
    GF_EVENT_RESUMED,
};

struct gf_event {
    enum gf_event_type type;
    uint64_t lease;
    uint64_t successor;
    uint32_t task;
    int node;
    int card;
    int rank;
    bool healthy;
    bool doubtful; /* GF_EVENT_ENDED will be held back for a while */
    unsigned flags;
    const struct gf_profile *profile; /* NULL unless it has succeeded */
    const struct gf_attempt *attempt;
};

/* Records one fact. One about a lease that is over is stale, and ignored. */
void gf_scheduler_apply(struct gf_scheduler *sched, int64_t now_us, const struct gf_event *event);

enum gf_decision_type {
    GF_DECISION_START,  /* lease: run it now */
    GF_DECISION_LEASE,  /* lease: run it in place of the next task of its kind that succeeds */
    GF_DECISION_RECALL, /* lease: give it back, unless it has started */
    GF_DECISION_CANCEL, /* lease: give it back or stop it */
    GF_DECISION_CHECK,  /* node, card, rank: run the health check */
    GF_DECISION_RETIRE, /* node, card, retirement: it gets no more work */
    GF_DECISION_FLUSH,  /* task: its dependents wait until its end is in the journal */
};

struct gf_decision {
    enum gf_decision_type type;
    uint64_t lease;
    uint32_t task;
    int node;
    int card;
    int rank;
    enum gf_retirement retirement;
};

/* Fills 'next' with a due decision, which now holds, or returns false.
 * Ask after every event, a few times a second in any case, and at gf_scheduler_due_us. */
bool gf_scheduler_propose(struct gf_scheduler *sched, int64_t now_us, struct gf_decision *next);

/* When a start that has been put off is due, or GF_NEVER. */
int64_t gf_scheduler_due_us(const struct gf_scheduler *sched);

struct gf_progress {
    size_t leases;
    size_t running; /* of those */
    int usable_cards;
    int checks; /* health checks under way */
};

struct gf_progress gf_scheduler_progress(const struct gf_scheduler *sched);

/* Whether anything is under way, or could start on the cards that are left. */
bool gf_scheduler_has_work(const struct gf_scheduler *sched);

/* A guess, or GF_UNKNOWN. It visits every lease. */
int64_t gf_scheduler_time_left_us(const struct gf_scheduler *sched, int64_t now_us);

#endif
