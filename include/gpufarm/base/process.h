/* process.h - what /proc says about this host's processes. */
#ifndef GPUFARM_PROCESS_H
#define GPUFARM_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "gpufarm/base/alloc.h"

struct gf_buffer;

struct gf_process {
    pid_t pid;
    pid_t parent;
    pid_t group;
    char name[16];
    char state;              /* of its first thread, as ps shows it */
    bool is_ending;          /* it will run none of its own code again */
    int64_t start_ticks;     /* tells it from a later process with its pid */
    uint64_t caught_signals; /* bit N-1 for signal N */
    uint64_t held_signals;   /* blocked or ignored */
    int64_t cpu_us;
    int64_t children_cpu_us; /* of those that it has reaped */
    int64_t rss_bytes;
};

struct gf_processes {
    GF_ARRAY(struct gf_process) all;
};

enum gf_life { GF_LIFE_UNKNOWN, GF_LIFE_ALIVE, GF_LIFE_GONE };

/* False in a container that has kept the /proc of another pid namespace, where the numbers would
 * name the wrong processes. */
bool gf_proc_is_ours(void);

typedef GF_ARRAY(pid_t) gf_pids;

/* Appends the numbers that name the entries of a folder such as /proc/PID/task. Returns false if it
 * cannot be read. */
bool gf_list_pids(const char *folder, gf_pids *pids);

/* Returns false if there is no such process. */
bool gf_process_describe(pid_t pid, struct gf_process *process);

int64_t gf_process_age_us(const struct gf_process *process);

/* Appends /proc/PID/'name' to 'out'. Returns false if that is gone, hidden or empty. */
bool gf_process_read(pid_t pid, const char *name, struct gf_buffer *out);

/* Whether it was started with this "NAME=value" in its environment. */
bool gf_process_has_variable(pid_t pid, const char *entry);

/* Replaces the contents with every process, in order of pid. Finds none unless /proc is ours. */
void gf_processes_read(struct gf_processes *processes);

#endif
