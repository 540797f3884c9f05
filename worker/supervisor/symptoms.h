/* symptoms.h - what a task's exit status does not tell: whether memory ran out, and whether it
 * could have turned a stop signal into a clean exit. */
#ifndef GPUFARM_SYMPTOMS_H
#define GPUFARM_SYMPTOMS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "gpufarm/base/buffer.h"

struct gf_symptoms {
    bool catches_term;
    bool is_ending;               /* at the latest look */
    struct gf_buffer stderr_path; /* when the task has sent that to a file of its own */
    int64_t oom_kills;            /* on the host, at about the task's start */
    bool counted_oom_kills;
};

void gf_symptoms_init(struct gf_symptoms *symptoms);
void gf_symptoms_reset(struct gf_symptoms *symptoms);

/* Looks at the task's first process, alive or not yet reaped. */
void gf_symptoms_observe(struct gf_symptoms *symptoms, pid_t leader, int64_t age_us);

/* The signal that ended a task, also when only its shell's exit code says so; or 0. */
int gf_fatal_signal(int status);

/* The gf_flag bits for a failure. 'tail' is the end of the task's log, and is added to. */
unsigned gf_symptoms_diagnose(struct gf_symptoms *symptoms, int status, struct gf_buffer *tail);

#endif
