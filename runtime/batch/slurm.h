/* slurm.h - what only Slurm's commands can tell, for the other files of this module. */
#ifndef GPUFARM_SLURM_H
#define GPUFARM_SLURM_H

#include <stdbool.h>

#include "gpufarm/base/clock.h"

/* How long to wait for an answer that there is another way to get, and for one that is needed. */
#define GF_SLURM_BRIEF_US (10 * GF_SECOND)
#define GF_SLURM_PATIENT_US (30 * GF_SECOND)

struct gf_buffer;

/* Runs a command without the user's filters, which could hide the job. Appends a newline and then
 * what it printed, so that each line follows one. Returns whether it succeeded. */
bool gf_slurm_ask(const char *const *argv, int64_t timeout_us, struct gf_buffer *answer);

/* The caller frees what the functions below return. */

/* The first word after 'label' and any blanks or equals sign in a command's output, or "". */
char *gf_slurm_ask_word(const char *const *argv, int64_t timeout_us, const char *label);

/* This job as commands name it, ID or ARRAY_INDEX; and this step, with ".STEP" added. */
char *gf_slurm_job_name(void);
char *gf_slurm_step_name(void);

/* Whether this step lacks some of the job's GPUs, although the user did not ask for
 * that. A step inherits what its job asked for, but not what the job holds by being exclusive. */
bool gf_slurm_has_idle_gpus(void);

/* The option of srun that asks for all of the job's GPUs on this step's hosts, or NULL if a step
 * inherits them all or cannot ask. */
char *gf_slurm_gpu_option(void);

/* How many threads of each core the job's count of CPUs includes: fewer than all after
 * --hint=nomultithread, though the job holds whole cores. INT_MAX stands for all. */
int gf_slurm_threads_per_core(void);

#endif
