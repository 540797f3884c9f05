/* config.h - what the user asked of one start of gpufarm. Strings are borrowed. */
#ifndef GPUFARM_CONFIG_H
#define GPUFARM_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/schedule/scheduler.h"
#include "gpufarm/tasks/task.h"
#include "gpufarm/transport/protocol.h"

struct gf_env;

enum gf_stale { GF_STALE_ASK, GF_STALE_KEEP, GF_STALE_REDO };

struct gf_config {
    const char *task_file;
    const char *run_dir;
    const char *topology_file;
    const char *only; /* these three are TASKS, or NULL */
    const char *redo;
    const char *foreground;
    bool show_slots;
    bool self_test;
    bool json;
    bool dry_run;
    bool fresh;
    bool fail_fast;
    bool keep_alive;
    bool quiet;
    enum gf_stale stale;
    int cpu_slots;
    int requeues;
    int64_t time_limit_us; /* 0: none */
    const char *per_gpu;   /* as given, or NULL */
    struct gf_task_options defaults;
    struct gf_policy policy;
    struct gf_terms terms;

    int64_t start_us; /* monotonic */
    const char *command_line;
    const char *resume_command;
    const struct gf_env *environment; /* for ranks on other hosts, or NULL if they have it */
};

#define GF_CONFIG_DEFAULTS                                                                         \
    ((struct gf_config){                                                                           \
        .defaults = GF_TASK_DEFAULTS,                                                              \
        .policy = {.longest_first = true, .per_gpu = 1, .repeats = 1, .deadline_us = GF_NEVER},    \
        .terms = {.grace_us = 20 * GF_SECOND, .silence_us = 120 * GF_SECOND}})

#endif
