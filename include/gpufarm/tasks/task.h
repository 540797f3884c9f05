/* task.h - tasks, what they ask for and what they wait for. */
#ifndef GPUFARM_TASK_H
#define GPUFARM_TASK_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gpufarm/base/alloc.h"

/* Shares of a card are counted in millionths, rounded down so that three thirds fit. */
#define GF_WHOLE_CARD 1000000

#define GF_MAX_PRIORITY 1000000
#define GF_MAX_RETRIES 10000

/* Tasks with equal options usually share one of these. */
struct gf_task_options {
    int gpus;                 /* cards: 0 for none, 1 for a share of one */
    int gpu_share;            /* of each; 0 when only 'gpu_memory_bytes' limits the sharing */
    bool gpus_given;          /* gpus or gpu-mem was asked for, so --per-gpu does not apply */
    int64_t gpu_memory_bytes; /* 0 when not given */
    const char *gpu_model;    /* or NULL */
    int cores;                /* 0: its cards' own */
    int64_t timeout_us;       /* 0: none */
    int retries;
    int priority;    /* higher first; at most GF_MAX_PRIORITY either way */
    const char *dir; /* or NULL */
    bool cold;       /* warm=no */
    int stop_signal;
    const char *inputs; /* files, folders and patterns with commas between them, or NULL */
    const char *outputs;
};

#define GF_TASK_DEFAULTS                                                                           \
    ((struct gf_task_options){.gpus = 1, .gpu_share = GF_WHOLE_CARD, .stop_signal = SIGTERM})

/* Hashes of what tells a task from others with its command and directory. 0 where it has none. */
struct gf_task_traits {
    uint32_t resources; /* the options that change what it computes on */
    uint32_t options;   /* the others */
    uint32_t variables; /* the values that its line names and its key leaves out */
};

/* What few tasks have is kept apart, since a list may hold millions. */
struct gf_task_notes {
    const char *name;    /* or NULL */
    const char *tags;    /* as "key=value\n" lines, or NULL */
    int64_t estimate_us; /* 0 when not given */
    struct gf_task_traits traits;
};

/* A barrier is an entry without a command. It needs the success of the previous barrier and of
 * every task since; the tasks up to the next barrier need its success or, for 'any', its end.
 * Another, at the end of its source, stands for all the tasks that a pattern in after= matches. */
struct gf_task {
    const char *command;
    const struct gf_task_options *options;
    const struct gf_task_notes *notes;
    uint64_t key; /* the task's identity, unique in its list */
    uint32_t line;
    uint32_t source : 31;  /* 0 for the task file, N for the Nth addition */
    uint32_t orphaned : 1; /* it waits for a name that no task has any more */
};

/* 'child' waits for 'parent'; both index the list. */
struct gf_edge {
    uint32_t parent;
    uint32_t child;
    bool any;        /* it need only end, not succeed */
    bool is_implied; /* by the files that the two used when they last ran */
};

/* Both arrays only grow. The edges form no cycle. */
struct gf_task_list {
    GF_ARRAY(struct gf_task) tasks;
    GF_ARRAY(struct gf_edge) edges;
};

#endif
