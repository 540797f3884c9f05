/* state.h - what the scheduler's files share. */
#ifndef GPUFARM_SCHEDULER_STATE_H
#define GPUFARM_SCHEDULER_STATE_H

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/map.h"
#include "gpufarm/node/topology.h"
#include "gpufarm/schedule/scheduler.h"
#include "gpufarm/tasks/task.h"

#include "dependencies.h"
#include "forecast.h"

/* Why a finished task's dependents have not been told yet. */
enum { AWAITS_RECORD = 1, AWAITS_CARD_VERDICT = 2 };

struct task {
    float seconds;      /* expected; 0 when nothing is known */
    float path_seconds; /* the same, up to the end of its longest chain of dependents */
    uint32_t victim_of; /* id of the card that may be to blame for its latest failure */
    unsigned awaits : 2;
    bool queued : 1;
    bool leased : 1;
    bool outdated : 1;  /* a parent is running again */
    bool withdrawn : 1; /* from the run; its id may since have come back in another entry */
    bool failed_before : 1;
    bool ever_failed : 1;
    bool alone : 1; /* it ran out of memory on a shared card */
    bool on_trial : 1;
};

/* A card that has failed twice running cannot vouch for a task. */
#define UNRELIABLE_STREAK 2

/* Holds whatever sits on a card, and how far the card is trusted. */
struct card {
    uint32_t id; /* from 1, across the farm */
    int node;
    int index;
    bool home_overlaps; /* another card has some of the same cores */

    int tasks;
    int pooled_tasks; /* those that use all of its cores, together */
    int auto_tasks;
    int share;
    int64_t memory_bytes;
    float cpu_cores;
    int ways;              /* with automatic sharing, the most tasks that those on it allow */
    int64_t busy_until_us; /* GF_NEVER when unknown */
    uint32_t card_joins;   /* these two count the times that sharing began */
    uint32_t core_joins;
    int64_t task_time_us; /* 'tasks', integrated over time up to 'changed_us' */
    int64_t changed_us;

    bool retired;
    bool occupied; /* by a process that is not the farm's */
    bool yielded;  /* to that process, which has left a task no room */
    bool checking;
    bool troubled; /* listed in the scheduler's troubled cards */
    int64_t trusted_until_us;
    int64_t resting_until_us;
    int64_t failed_us;
    int streak;              /* quick failures since its last success */
    int successes_elsewhere; /* how many of those tasks have succeeded elsewhere */
    uint32_t trial;          /* the task that is being tried elsewhere, plus 1 */
    GF_ARRAY(uint32_t) victims;
    size_t judged_victims; /* the first ones no longer hold up their dependents */
};

struct node {
    const struct gf_layout *layout;
    const int *ranks;
    struct card *cards;
    struct gf_set open_cards; /* neither retired nor wholly taken */
    struct gf_set spare_cores;
    struct gf_set exclusive_cores;
    int64_t rss_bytes; /* expected of its automatically shared tasks */
};

/* What a task asks of a node. */
struct need {
    int gpus;
    int share;
    int cores;
    bool automatic;
    bool trial;
    bool unoccupied;       /* only cards that no stranger is using */
    uint32_t avoided_card; /* an id */
    int64_t memory_bytes;
    const char *model;
};

/* Resources that are being cleared for a task which others would otherwise keep overtaking. */
struct hold {
    int node; /* -1: none */
    struct gf_set cards;
    struct gf_set cores;
    int64_t clear_us; /* GF_NEVER when unknown */
};

/* A finished task's cards, kept for its dependent during the moment that its record takes. */
struct handover {
    uint32_t parent;
    int node;
    struct gf_set cards;
    int64_t until_us; /* 0: unused */
};

struct __attribute__((packed)) entry {
    uint64_t key; /* lower goes first */
    uint32_t task;
};

/* The ready tasks that have one need. */
struct kind {
    uint32_t number;
    struct need need;
    GF_ARRAY(struct entry) heap;
    uint64_t *candidate_nodes; /* bits: it has not failed to fit there since something was freed */
    int cursor;
    bool active;
    bool hopeless; /* no node is left that could ever fit it */
    int64_t avoid_until_us;
    struct hold hold;
};

/* What a running task has been given, and what it takes to give that back. */
struct claim {
    struct gf_placement placement;
    int penalty;
    bool pooled;
    bool lent_cores; /* some of its cards' own cores have been lent to other tasks */
    bool automatic;
    int share;
    int ways;
    int64_t memory_bytes;
    int64_t rss_bytes;
    float cpu_cores;
};

struct lease {
    struct gf_lease public;
    struct claim claim;
    uint64_t starts_before; /* the farm's count of starts when it was leased */
    uint32_t older, newer;  /* neighbours among the waiting leases, or the free ones */
    uint32_t rank_epoch;
    uint32_t joins[2];
    int64_t task_time_us;
    float crowding; /* the mean number of tasks on its card */
};

struct rank {
    bool lost;
    bool barred; /* from having a backlog */
    bool hungry;
    uint32_t kind; /* of its latest start */
    uint32_t epoch;
    int running; /* tasks of that kind, since it last changed */
    int waiting;
};

struct gf_scheduler {
    struct gf_policy policy;
    const struct gf_task_list *list;
    const gf_task_ids *ids;
    struct gf_run *run;
    struct gf_progress progress;
    int64_t now_us;
    bool paused;
    bool any_yielded;
    uint64_t starting_lease; /* with a stagger: the one whose start is awaited */
    int64_t next_start_us;
    GF_ARRAY(struct gf_decision) outbox;
    size_t outbox_taken;

    GF_ARRAY(struct task) tasks;
    struct gf_dependencies *graph;
    size_t edges;
    size_t unrecorded;
    struct handover handovers[8];
    size_t unstarted_repeats; /* beyond each unfinished task's next one */

    GF_ARRAY(struct node) nodes;
    GF_ARRAY(struct card *) cards;
    GF_ARRAY(struct rank) ranks;
    bool cpu_slots_only; /* CPU slots stand in for cards */

    GF_ARRAY(struct kind *) kinds;
    GF_ARRAY(struct kind *) active_kinds;
    struct gf_map kind_numbers;
    size_t queued;
    double queued_seconds;
    int lowest_priority;

    struct gf_forecast *forecast;
    bool forecast_changed;
    bool packed; /* the order follows a plan */
    int64_t next_ranking_us;
    double recent_seconds; /* a moving mean of attempts; negative before the first */

    GF_ARRAY(struct lease) leases;
    uint32_t free_lease, oldest_waiting, newest_waiting;
    uint64_t serial, starts;
    size_t waiting, recalling;
    struct kind *leased_kind; /* of all the waiting leases */
    GF_ARRAY(int) hungry_ranks;
    size_t hungry_taken;

    GF_ARRAY(struct card *) troubled_cards;
    int64_t next_review_us;
    int streaking_cards;
    int suspicious_streak;
    bool any_clean_success;
};

static inline const struct gf_task *spec_of(const struct gf_scheduler *sched, uint32_t task)
{
    return &sched->list->tasks.items[task];
}

static inline bool is_barrier(const struct gf_scheduler *sched, uint32_t task)
{
    return !spec_of(sched, task)->command;
}

static inline uint32_t id_of(const struct gf_scheduler *sched, uint32_t task)
{
    return sched->ids->items[task];
}

static inline const struct gf_run_task *status_of(const struct gf_scheduler *sched, uint32_t task)
{
    return gf_run_task(sched->run, id_of(sched, task));
}

static inline bool is_under_way(const struct gf_scheduler *sched, uint32_t task)
{
    enum gf_task_state state = status_of(sched, task)->state;

    return !sched->tasks.items[task].withdrawn &&
           (state == GF_TASK_PENDING || state == GF_TASK_RUNNING);
}

static inline int64_t expected_us(const struct task *task)
{
    return (int64_t)((double)task->seconds * GF_SECOND);
}

static inline bool has_one_slot(const struct gf_scheduler *sched)
{
    return sched->cards.count == 1 && sched->policy.per_gpu == 1;
}

static inline void announce(struct gf_scheduler *sched, struct gf_decision decision)
{
    GF_PUSH(sched->outbox, decision);
}

/* tasks.c */
void gf_task_update(struct gf_scheduler *sched, uint32_t task, const struct card *avoided);
void gf_task_await_record(struct gf_scheduler *sched, uint32_t task);
void gf_task_stop_awaiting(struct gf_scheduler *sched, uint32_t task, unsigned what);

/* handover.c */
bool gf_task_unlocks_others(const struct gf_scheduler *sched, uint32_t task);
void gf_handover_begin(struct gf_scheduler *sched, const struct gf_lease *lease);
void gf_handover_review(struct gf_scheduler *sched, uint32_t task);

/* packing.c */
void gf_pack(struct gf_scheduler *sched);

/* order.c */
float gf_known_seconds(const struct gf_scheduler *sched, uint32_t task);
void gf_order_rank(struct gf_scheduler *sched, size_t first_task, size_t first_edge);
void gf_order_refresh(struct gf_scheduler *sched);
uint64_t gf_order_key(const struct gf_scheduler *sched, uint32_t task);
bool gf_order_matters(const struct gf_scheduler *sched, uint32_t task);

/* queue.c */
struct need gf_need_of(const struct gf_scheduler *sched, const struct gf_task_options *options,
                       bool alone);
void gf_queue_push(struct gf_scheduler *sched, uint32_t task, const struct card *avoided);
void gf_queue_forget(struct gf_scheduler *sched, uint32_t task);
uint32_t gf_queue_take(struct gf_scheduler *sched, struct kind *kind, size_t position);
bool gf_queue_is_outranked(const struct gf_scheduler *sched, uint32_t task);
void gf_queue_sort_kinds(struct gf_scheduler *sched);
void gf_queue_rekey(struct gf_scheduler *sched);
void gf_queue_reopen_node(struct gf_scheduler *sched, int node);
void gf_queue_reopen_kind(const struct gf_scheduler *sched, struct kind *kind);

/* fit.c */
struct offer {
    struct gf_set cards; /* that may be used */
    struct gf_set barred_cores;
    bool as_if_idle;
    bool pack; /* fill shared cards one by one, to leave whole ones for other tasks */
};

bool gf_card_suits(const struct node *node, int card, const struct need *need);
bool gf_fit(const struct gf_scheduler *sched, int node, const struct need *need,
            const struct gf_expected_usage *expected_usage, const struct offer *offer,
            struct claim *claim);
bool gf_fit_idle_node(const struct gf_scheduler *sched, int node, const struct need *need,
                      struct claim *claim);
bool gf_fits_anywhere(const struct gf_scheduler *sched, const struct need *need);

/* resources.c */
void gf_resources_take(struct gf_scheduler *sched, struct lease *lease);
void gf_resources_return(struct gf_scheduler *sched, struct lease *lease);

/* dispatch.c */
bool gf_dispatch(struct gf_scheduler *sched);
bool gf_dispatch_has_room(struct gf_scheduler *sched, struct kind *kind, uint32_t task);

/* hold.c */
void gf_hold_update(struct gf_scheduler *sched, struct kind *kind);

/* lease.c */
struct lease *gf_lease_find(const struct gf_scheduler *sched, uint64_t number);
struct lease *gf_lease_grant(struct gf_scheduler *sched, struct kind *kind, size_t position,
                             int rank);
void gf_lease_run(struct gf_scheduler *sched, struct lease *lease, const struct claim *claim);
void gf_lease_vacate(struct gf_scheduler *sched, struct lease *lease);
void gf_lease_recall(struct gf_scheduler *sched, struct lease *lease, enum gf_decision_type type);
void gf_lease_free(struct gf_scheduler *sched, struct lease *lease);

/* steal.c */
bool gf_steal(struct gf_scheduler *sched);
void gf_steal_from_node(struct gf_scheduler *sched, int node, bool for_good);
bool gf_lease_ahead(struct gf_scheduler *sched);

/* strangers.c */
void gf_card_set_occupied(struct gf_scheduler *sched, struct card *card, bool occupied);
bool gf_strangers_excuse(struct gf_scheduler *sched, const struct gf_lease *lease, unsigned flags);
bool gf_strangers_review(struct gf_scheduler *sched);

/* health.c */
bool gf_card_accepts(const struct card *card);
void gf_card_retire(struct gf_scheduler *sched, struct card *card, enum gf_retirement why);
void gf_health_succeeded(struct gf_scheduler *sched, const struct gf_lease *lease);
void gf_health_failed(struct gf_scheduler *sched, const struct gf_lease *lease,
                      const struct gf_attempt *attempt);
void gf_health_checked(struct gf_scheduler *sched, struct card *card, bool healthy);
void gf_health_review(struct gf_scheduler *sched);

#endif
