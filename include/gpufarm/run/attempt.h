/* attempt.h - one run of one task, as workers measure it and the journal keeps it.
 * To record something new, add it to gf_usage or gf_attempt_text, give it a row in
 * gf_attempt_fields, and set it in the worker. Messages, the journal and reports then carry it. */
#ifndef GPUFARM_ATTEMPT_H
#define GPUFARM_ATTEMPT_H

#include <stdbool.h>
#include <stdint.h>

/* A number that could not be measured; null in JSON. */
#define GF_UNKNOWN (-1)

enum gf_task_state {
    GF_TASK_PENDING,
    GF_TASK_RUNNING,
    GF_TASK_DONE,
    GF_TASK_FAILED,
    GF_TASK_BLOCKED,
    GF_TASK_CANCELLED,
    GF_TASK_STALE,
    GF_TASK_STATES
};

enum gf_outcome {
    GF_OUTCOME_RUNNING,
    GF_OUTCOME_DONE,
    GF_OUTCOME_FAILED,
    GF_OUTCOME_TIMEOUT,
    GF_OUTCOME_INTERRUPTED,
    GF_OUTCOME_CANCELLED,
    GF_OUTCOMES
};

enum gf_flag {
    /* Reasons to doubt a timing. */
    GF_FLAG_FOREIGN_PROCESS = 1 << 0,
    GF_FLAG_THROTTLED = 1 << 1,
    GF_FLAG_SHARED_CARD = 1 << 2,
    GF_FLAG_SHARED_CORES = 1 << 3,
    GF_FLAG_WARM = 1 << 4,
    GF_FLAG_GPU_UNUSED = 1 << 5,
    GF_FLAG_DRIVER_ERROR = 1 << 6,
    GF_FLAG_WRONG_CARD = 1 << 7,  /* it used a card that it was not given */
    GF_FLAG_WRONG_CORES = 1 << 8, /* it ran on cores that it was not given */
    GF_FLAG_SUSPENDED = 1 << 9,
    /* How it ended. */
    GF_FLAG_LEFTOVERS_KILLED = 1 << 10,
    GF_FLAG_UNKILLABLE = 1 << 11,
    GF_FLAG_OUT_OF_MEMORY = 1 << 12,
    GF_FLAG_OUT_OF_GPU_MEMORY = 1 << 13,
};

/* Each member may be GF_UNKNOWN. */
struct gf_usage {
    int64_t cpu_us;
    int64_t max_rss_bytes;
    int64_t gpu_memory_bytes; /* the peak on any one of its cards */
    int64_t gpu_energy_mj;    /* summed over its cards */
    int64_t gpu_busy_percent; /* the mean over time and cards */
};

#define GF_USAGE_UNKNOWN                                                                           \
    ((struct gf_usage){GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN})

/* What a worker says of an attempt in words. Each may be NULL. */
enum gf_attempt_text {
    GF_TEXT_SCRIPTS,     /* the programs that its line ran: a list, as tasks/lists.h describes */
    GF_TEXT_INPUTS,      /* a list of the other files that a success was made from */
    GF_TEXT_PACKAGES,    /* a list of the installed packages that it imported */
    GF_TEXT_OUTPUTS,     /* a list of the files that it wrote */
    GF_TEXT_CAUSE,       /* of a failure that the exit status does not explain */
    GF_TEXT_COLD_REASON, /* why --preload did not warm it */
    GF_ATTEMPT_TEXTS
};

/* Strings are borrowed. While it runs, only the members up to 'log' are known. */
struct gf_attempt {
    uint32_t task_id;
    uint64_t task_key; /* repeated here so that damage to the task's own record loses no work */
    uint32_t number;   /* from 1, counting every attempt of the task in every pass */
    uint32_t pass;     /* from 1 */
    uint32_t repeat;   /* from 1 */
    enum gf_outcome outcome;
    const char *host;
    int slot;          /* its first card; past the host's slots when it has no card */
    const char *slots; /* every slot that it holds, as a list such as "0-3"; "" for none */
    const char *cpus;
    int64_t start_unix_us; /* on the master's clock */
    const char *log;       /* relative to the run directory; NULL when there is none */

    int64_t wall_us; /* GF_UNKNOWN when its worker was lost */
    int exit_code;   /* GF_UNKNOWN unless it exited */
    int signal;      /* GF_UNKNOWN unless a signal ended it */
    struct gf_usage usage;
    unsigned flags; /* of enum gf_flag */
    const char *texts[GF_ATTEMPT_TEXTS];
    uint32_t failures; /* how many of the task's attempts have counted against its retries */
    bool will_retry;   /* it failed, but the task is not finished */
};

/* What an earlier success says about the next attempt. Negative members are unknown. */
struct gf_profile {
    float seconds;
    float cpu_cores; /* CPU time over wall time */
    float rss_bytes;
    float gpu_memory_bytes;
    float gpu_busy_percent;
};

struct gf_profile gf_attempt_profile(const struct gf_attempt *attempt);

/* "exit 3", "killed by SIGSEGV (segmentation fault)", "out of memory", "command not found"... */
struct gf_cause {
    char text[256];
};

struct gf_cause gf_attempt_cause(const struct gf_attempt *attempt);

/* The names that journals and reports use. */
const char *gf_task_state_name(enum gf_task_state state);
const char *gf_outcome_name(enum gf_outcome outcome);

/* The name of the flag 1 << bit, such as "foreign_process"; NULL past the last. */
const char *gf_flag_name(int bit);

#endif
