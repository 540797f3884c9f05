/* protocol.h - what the master and the agents say to each other. Each pair's messages arrive in
 * order. Times are on the agent's monotonic clock. */
#ifndef GPUFARM_PROTOCOL_H
#define GPUFARM_PROTOCOL_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/set.h"
#include "gpufarm/run/attempt.h"
#include "gpufarm/run/logs.h"

enum gf_message_type {
    /* To the master. */
    GF_HELLO,     /* body: its view of the host; and GF_HELLO_* texts */
    GF_HEARTBEAT, /* int64_t: the time now */
    GF_READY,     /* gf_set: the slots that strangers are using */
    GF_RUNNING,   /* gf_started */
    GF_ENDED,     /* gf_ended, and GF_ENDED_* texts */
    GF_LOGGED,    /* gf_logged and GF_LOGGED_* texts, as often as a success has "pending" */
    GF_RETURNED,  /* uint64_t: a lease that it never started */
    GF_CHECKED,   /* int: a slot; and a text if the card is at fault */
    GF_SAMPLED,   /* gf_sample, with a slot for its device */
    GF_SIGNALLED, /* int: a signal that asks the farm to stop */
    GF_TROUBLE,   /* a text: why no more tasks should start */
    GF_BYE,

    /* To an agent. */
    GF_FIRST_TO_AGENT,
    GF_WELCOME = GF_FIRST_TO_AGENT, /* gf_welcome, and GF_WELCOME_* texts */
    GF_ENVIRONMENT, /* before the welcome: rank 0's, if the launcher has not passed it on */
    GF_ECHO,        /* int64_t: the time in a heartbeat that has arrived */
    GF_START,       /* gf_order, and every GF_ORDER_* text */
    GF_LEASE,       /* the same without a place: it goes into the backlog */
    GF_RECALL,      /* uint64_t: a lease to return, unless it has started */
    GF_CANCEL,      /* uint64_t: a lease to return or stop */
    GF_CHECK,       /* int: a slot */
    GF_STOP,        /* int64_t: the grace, after which tasks are killed */
    GF_FINISH,      /* end the workers, then say GF_BYE */
    GF_EXIT,        /* bool: whether every rank is there to finalise MPI */
    GF_MESSAGE_TYPES
};

enum {
    GF_HELLO_TASK_FILE,
    GF_HELLO_FAILURE, /* why it has no view, or NULL */
};

struct gf_welcome {
    uint32_t session;
    struct gf_set owned_slots;
    int16_t devices[]; /* for each slot, its index in the rank's gf_devices, or -1 */
};

enum {
    GF_WELCOME_DIRECTORY,
    GF_WELCOME_RUN_DIR,
    GF_WELCOME_HOST,
    GF_WELCOME_TOKEN,
    GF_WELCOME_DEAD_TOKENS, /* of killed sessions, one to a line, whose processes may live on */
};

struct gf_order {
    uint64_t lease;
    uint64_t serial;
    int64_t timeout_us;        /* 0: none */
    int64_t farm_stop_unix_us; /* for the time limit, or GF_NEVER */
    int stop_signal;
    uint32_t kind;
    uint32_t task_id;
    uint32_t attempt;
    uint32_t repeat;
    bool cold;
    /* With a place. */
    int slot;
    int cores;
    int threads;
};

enum {
    GF_ORDER_COMMAND,
    GF_ORDER_DIR,
    GF_ORDER_NAME,
    GF_ORDER_INPUTS,
    GF_ORDER_OUTPUTS,
    /* The place, as lists such as "0-3". */
    GF_ORDER_SLOTS,
    GF_ORDER_CPUS,
    GF_ORDER_NUMA_NODES,
    GF_ORDER_COLD_REASON, /* the agent adds it for a worker */
};

/* While tasks are shorter than this, the master hears only of their ends. */
#define GF_SHORT_TASK_US (20 * GF_MILLISECOND)

struct gf_started {
    uint64_t lease;
    int64_t start_us;
};

struct gf_ended {
    uint64_t lease;
    uint64_t successor; /* the lease from the backlog that has taken its place, or 0 */
    int64_t start_us;
    int64_t wall_us;
    struct gf_usage usage;
    enum gf_outcome outcome;
    int exit_code;
    int signal;
    unsigned flags;
    bool has_output;
    bool doubtful;   /* a stop signal may have reached it before reaching the farm */
    uint8_t pending; /* how many GF_LOGGED will follow: for its log, and for its files */
};

struct gf_logged {
    uint64_t lease;
    bool complete;
};

enum {
    /* After those of the attempt's texts that were not known at its end, where a cause makes it a
     * failure: the sets that they name and that may be new, each followed by an empty line. */
    GF_LOGGED_SETS = GF_ATTEMPT_TEXTS
};

/* The end of an attempt of which nothing was measured. */
#define GF_ENDED_UNSEEN(lease_number, since_us)                                                    \
    ((struct gf_ended){.lease = (lease_number),                                                    \
                       .start_us = (since_us),                                                     \
                       .wall_us = GF_UNKNOWN,                                                      \
                       .usage = GF_USAGE_UNKNOWN,                                                  \
                       .outcome = GF_OUTCOME_INTERRUPTED,                                          \
                       .exit_code = GF_UNKNOWN,                                                    \
                       .signal = GF_UNKNOWN,                                                       \
                       .has_output = true})

enum {
    /* After the attempt's own texts: the names of the processes that it left, which were ended. */
    GF_ENDED_LEFTOVERS = GF_ATTEMPT_TEXTS,
    GF_ENDED_TEXTS
};

/* A process that oversleeps by this much was suspended, and cannot blame others for the silence. */
#define GF_FROZEN_US (3 * GF_SECOND)

/* What every rank knows from the command line. */
struct gf_terms {
    enum gf_log_mode logs;
    int64_t grace_us;
    int64_t silence_us; /* a rank that has not heard from the master for this long ends its tasks */
    const char *preload;
};

#endif
