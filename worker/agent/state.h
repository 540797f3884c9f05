/* state.h - what the agent's files share. */
#ifndef GPUFARM_AGENT_STATE_H
#define GPUFARM_AGENT_STATE_H

#include <stdatomic.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/node/gpu.h"
#include "gpufarm/transport/message.h"
#include "gpufarm/worker/agent.h"
#include "gpufarm/worker/worker.h"

/* Where a task runs: the cards, the cores and the environment that goes with them. */
struct place {
    int slot;
    int cores;
    int threads;
    char *slots;
    char *cpus;
    char *numa_nodes;
    struct gf_set devices;
    struct gf_env env;
};

/* The agent's end of a worker. */
struct worker {
    pid_t guard;
    int fd;
    struct gf_buffer in, out;
    struct place place;
    bool cleared_up; /* its guard has said that nothing of it is left */
    bool unkillable;
    bool forked; /* by a warm-start server, for one task */
    int64_t expiry_us;

    struct gf_order order; /* its lease is 0 while the worker is idle */
    char *cold_reason;     /* or NULL */
    struct gf_order next;  /* given to it ahead of time, unless its lease is 0 */
    int64_t start_us;
    bool announced;
    struct gf_watch *watch;
    struct gf_buffer held_end; /* its GF_WORKER_ENDED, until its cards have been read */
};

struct check {
    const struct gf_devices *devices;
    int slot;
    int device;
    pthread_t thread;
    atomic_bool done;
    bool faulty;
    struct gf_error fault;
};

struct gf_agent {
    const struct gf_terms *terms;
    const struct gf_devices *devices;
    struct gf_transport *transport;
    struct gf_env env; /* what all tasks have in common */
    char *worker_path;
    char *anchor;

    struct gf_welcome *welcome;
    char *run_dir;
    char *host;
    struct gf_telemetry *telemetry;
    struct gf_set occupied_slots;

    GF_ARRAY(struct worker *) workers;
    GF_ARRAY(struct pollfd) fds; /* the watched ones, then the workers' */
    GF_ARRAY(unsigned) tags;
    GF_ARRAY(struct check *) checks;

    struct warming *warming; /* NULL without --preload */

    struct gf_buffer backlog; /* GF_LEASE messages; a lease of 0 marks one that has gone */
    size_t backlog_start;
    size_t backlog_count;

    bool short_tasks; /* the latest task was very short */
    int64_t announce_us;
    int64_t chores_us;

    int echoes;
    int64_t heartbeat_us; /* when the next is due */
    int64_t expiry_us;    /* the master will not give this rank's tasks to another before then */
    int64_t cut_off_us;

    bool stopping;
    bool interrupted;
    bool finishing;
    bool said_bye;
};

/* agent.c */
void gf_agent_tell(struct gf_agent *agent, const struct gf_message *message);
void gf_agent_complain(struct gf_agent *agent, const char *text);

/* tasks.c */
void gf_agent_start(struct gf_agent *agent, const struct gf_message *order);
void gf_agent_start_cold(struct gf_agent *agent, const struct gf_message *order,
                         const char *reason);
void gf_agent_start_warm(struct gf_agent *agent, const struct gf_message *order, int fd,
                         pid_t guard);
void gf_agent_ended(struct gf_agent *agent, struct worker *worker,
                    const struct gf_message *message);
void gf_agent_lost(struct gf_agent *agent, struct worker *worker);
void gf_agent_announce(struct gf_agent *agent, int64_t now_us);
void gf_agent_feed(struct gf_agent *agent);
void gf_agent_recall(struct gf_agent *agent, uint64_t lease);
void gf_agent_returned(struct gf_agent *agent, struct worker *worker);
void gf_agent_stop_tasks(struct gf_agent *agent, struct gf_worker_stop stop);

/* backlog.c */
void gf_backlog_add(struct gf_agent *agent, const struct gf_message *order);
bool gf_backlog_take(struct gf_agent *agent, uint32_t kind, struct gf_order *order,
                     struct gf_message *message);
bool gf_backlog_return(struct gf_agent *agent, uint64_t lease);

/* workers.c */
struct worker *gf_workers_find(struct gf_agent *agent, const struct gf_message *order);
struct worker *gf_workers_adopt(struct gf_agent *agent, const struct gf_message *order, int fd,
                                pid_t guard);
void gf_workers_send(struct worker *worker, const struct gf_message *message);
void gf_workers_renew(struct gf_agent *agent, struct worker *worker);
unsigned gf_workers_poll(struct gf_agent *agent, int64_t timeout_us);
void gf_workers_free(struct worker *worker);

/* warming.c; all but the first two accept an agent without --preload */
void gf_warming_init(struct gf_agent *agent);
void gf_warming_start(struct gf_agent *agent, const struct gf_message *order);
int gf_warming_fd(const struct gf_agent *agent);
void gf_warming_tend(struct gf_agent *agent, bool has_news);
void gf_warming_return(struct gf_agent *agent, uint64_t lease);
void gf_warming_free(struct gf_agent *agent);

/* environment.c */
void gf_environment_init(struct gf_env *env, char *const *inherited);
void gf_environment_adopt(struct gf_env *env, const struct gf_message *message);
void gf_place_init(struct place *place, const struct gf_agent *agent,
                   const struct gf_message *order);
bool gf_place_matches(const struct place *place, const struct gf_message *order);
void gf_place_free(struct place *place);

/* anchor.c */
char *gf_anchor_create(const struct gf_env *env);
void gf_anchor_remove(char *anchor);

/* sweep.c */
bool gf_sweep(const char *token, uint32_t task_id, int64_t grace_us);

/* cards.c */
void gf_cards_start(struct gf_agent *agent, const char *token);
void gf_cards_check(struct gf_agent *agent, int slot);
void gf_cards_report(struct gf_agent *agent);
void gf_cards_stop(struct gf_agent *agent);

#endif
