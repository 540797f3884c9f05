/* state.h - what the master's files share. */
#ifndef GPUFARM_MASTER_STATE_H
#define GPUFARM_MASTER_STATE_H

#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"
#include "gpufarm/farm/master.h"
#include "gpufarm/node/topology.h"
#include "gpufarm/transport/message.h"
#include "gpufarm/transport/transport.h"
#include "plan.h"

struct span {
    int64_t start_us;
    int64_t end_us;
};

struct slot {
    int64_t busy_us;
    GF_ARRAY(struct span) shared; /* recent spans, which a later report may overlap */
    char *fault;                  /* what its health check said */
    char *retirement;
};

struct host {
    struct gf_layout *layout;
    GF_ARRAY(int) ranks;
    struct slot *slots;
};

struct peer {
    struct gf_buffer view;
    int host;
    int member;
    bool expected; /* the current phase awaits its word */
    bool lost;
    bool interrupted; /* by a first Ctrl-C */
    int heartbeats;
    int64_t heard_us;
    int64_t clock_offset_us; /* add it to the rank's times */
};

/* An end that is held back for a moment, in case a stop signal explains it. */
struct doubt {
    struct gf_ended ended;
    char *texts[GF_ENDED_TEXTS];
    int64_t due_us;
};

struct unrecorded {
    uint64_t ticket;
    uint32_t task;
};

struct failure {
    uint32_t task;
    char *description;
};

/* An answer to gpufarm-ctl that waits for a record to be written. */
struct reply {
    uint64_t ticket;
    int status;
    struct gf_buffer text;
};

enum phase { GATHERING, WELCOMING, RUNNING, FINISHING, OVER };

struct gf_master {
    const struct gf_config *config;
    struct gf_transport *transport;
    enum phase phase;
    int expected; /* how many peers are */
    int wake_fd;
    int64_t now_us;
    int64_t stepped_us;
    int64_t thawed_us; /* when this process last woke from being suspended */
    int64_t next_chores_us;
    int64_t unix_offset_us;
    int exit_status;

    int peer_count;
    struct peer *peers;
    bool any_lost;
    GF_ARRAY(struct host) hosts;
    int slot_count;

    struct plan plan;
    struct gf_scheduler *sched;
    struct gf_map interruptions; /* by index, of those that were not for a stop */

    char *run_dir; /* absolute */
    uint32_t session;
    char token[64];
    struct gf_lock *lock;
    struct gf_journal *journal;
    struct gf_housekeeper *housekeeper;
    struct gf_provenance *provenance;
    bool put_off; /* dispatch, until the journal has caught up */
    struct reply reply;
    GF_ARRAY(struct doubt) doubts;
    GF_ARRAY(struct unrecorded) unrecorded;

    int64_t stop_us;       /* when to stop for the time limit */
    int64_t last_grace_us; /* what then remains of the grace */
    bool keep_alive;
    bool paused;
    char *stop_reason; /* once nothing more will start */
    bool stopping;     /* and running tasks have been told to end */
    bool signalled;
    bool broken;
    bool lost_run_dir;
    bool may_requeue;

    int64_t next_log_line_us; /* since the start */
    bool on_terminal;
    bool progress_shown;
    GF_ARRAY(struct failure) failures;
    struct gf_notes *notes;
    struct gf_buffer slots, cpus, numa_nodes, log; /* a placement in words */
};

static inline const struct gf_task *task_at(const struct gf_master *master, uint32_t index)
{
    return &master->plan.list->tasks.items[index];
}

static inline void apply(struct gf_master *master, struct gf_event event)
{
    gf_scheduler_apply(master->sched, master->now_us, &event);
}

/* peers.c */
void gf_peers_expect(struct gf_master *master);
void gf_peers_watch(struct gf_master *master);
void gf_master_broadcast(struct gf_master *master, const struct gf_message *message);

/* hosts.c */
void gf_hosts_arrange(struct gf_master *master);
void gf_hosts_welcome(struct gf_master *master, const char *dead_tokens);
void gf_hosts_record(struct gf_master *master);
void gf_hosts_explain_no_cards(const struct gf_master *master);
void gf_hosts_free(struct gf_master *master);
void gf_locate(const struct gf_layout *layout, const struct gf_set *cores, struct gf_buffer *cpus,
               struct gf_buffer *numa_nodes);
char *gf_slot_name(const struct gf_master *master, int host, int slot);

/* slots.c */
int gf_show_slots(const struct gf_master *master);

/* begin.c: returns an exit status if the run is over already, otherwise -1. */
int gf_master_begin(struct gf_master *master);

/* listing.c */
bool gf_listing_is_current(const struct gf_master *master);
void gf_listing_record(struct gf_master *master);
uint64_t gf_listing_record_additions(struct gf_master *master, size_t first_task,
                                     size_t first_edge);
uint64_t gf_master_mark(struct gf_master *master, uint32_t task, enum gf_mark mark);

/* orders.c */
bool gf_master_dispatch(struct gf_master *master);
int gf_describe_placement(struct gf_master *master, const struct gf_part *placement);

/* results.c */
void gf_results_running(struct gf_master *master, int rank, const struct gf_started *started);
void gf_results_ended(struct gf_master *master, int rank, const struct gf_message *message);
void gf_results_abandon(struct gf_master *master, const struct gf_lease *lease);
void gf_results_settle(struct gf_master *master);

/* stopping.c */
void gf_stopping_set_deadline(struct gf_master *master);
void gf_stopping_suspended(struct gf_master *master, int64_t pause_us);
void gf_stopping_signalled(struct gf_master *master, int rank, int signal_number);
void gf_stopping_trouble(struct gf_master *master, const char *text);
void gf_stopping_review(struct gf_master *master);
void gf_stopping_requeue(struct gf_master *master);
int gf_stopping_exit_status(struct gf_master *master);

/* requests.c */
void gf_requests_serve(struct gf_master *master);

/* console.c */
void gf_console_clear(struct gf_master *master);
void gf_console_opening(const struct gf_master *master);
void gf_console_progress(struct gf_master *master);
void gf_console_note_attempt(struct gf_master *master, const struct gf_lease *lease,
                             const struct gf_attempt *attempt, const char *leftovers);
void gf_console_summary(struct gf_master *master);

#endif
