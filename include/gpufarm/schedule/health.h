/* health.h - tells a bad card from bad commands, and knows which cards foreign processes use.
 *
 * A failure brings on the health check. A broken card can pass that, so a streak of quick failures
 * also starts a trial: the card's victims are tried elsewhere, one at a time. Two successes there
 * quarantine the card. A failure there clears it, and makes the next trial need a longer streak.
 *
 * It alone marks the cluster's cards. All else that it wants done comes out as actions. */
#ifndef GPUFARM_HEALTH_H
#define GPUFARM_HEALTH_H

#include "gpufarm/schedule/cluster.h"

struct gf_health;

enum gf_retirement {
    GF_RETIRED_FAILED_CHECK,
    GF_RETIRED_FAILS_TASKS, /* which succeed on other cards */
    GF_RETIRED_UNKILLABLE,
    GF_RETIRED_RANK_LOST,
};

struct gf_health_action {
    enum {
        GF_HEALTH_CHECK,   /* card: answer with gf_health_checked */
        GF_HEALTH_RETIRED, /* card, retirement */
        GF_HEALTH_EXCUSE,  /* task: a bad card caused one of its failures */
        GF_HEALTH_RELEASE, /* task: no check stands between its failure and its dependents */
        GF_HEALTH_TRY,     /* task: run it on a reliable card, or call gf_health_skip */
    } type;
    int card; /* an id, as everywhere here; 0 in an action about a task */
    uint32_t task;
    enum gf_retirement retirement;
};

/* Borrows the cluster, which has all of its nodes. */
struct gf_health *gf_health_create(struct gf_cluster *cluster);
void gf_health_destroy(struct gf_health *health);

bool gf_health_next_action(struct gf_health *health, struct gf_health_action *action);

/* Ends the rests that are over. Call it a few times a second. */
void gf_health_tick(struct gf_health *health, int64_t now_us);

void gf_health_succeeded(struct gf_health *health, uint32_t task, const struct gf_part *part);

/* 'wall_us' is how long the failure took to come. GF_HEALTH_RELEASE follows, sooner or later. */
void gf_health_failed(struct gf_health *health, uint32_t task, const struct gf_part *part,
                      int64_t wall_us, int64_t now_us);

/* The task will not run again, so it cannot serve in a trial. */
void gf_health_skip(struct gf_health *health, uint32_t task);

void gf_health_checked(struct gf_health *health, int card, bool healthy, int64_t now_us);
void gf_health_retire(struct gf_health *health, int card, enum gf_retirement why);

/* How many checks are under way. */
int gf_health_checks(const struct gf_health *health);

/* Whether a foreign process is using the card. */
void gf_health_set_occupied(struct gf_health *health, int card, bool occupied);

/* A task that needs 'need' has failed with these flags. Returns true if a foreign process left it
 * no room and another card could do better. Its cards then rest until that process has gone. */
bool gf_health_yield(struct gf_health *health, const struct gf_part *part, struct gf_need need,
                     unsigned flags);

/* Ends every rest, for when nothing else can run. Returns whether there was one. */
bool gf_health_wake(struct gf_health *health);

#endif
