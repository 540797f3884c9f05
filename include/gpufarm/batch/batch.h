/* batch.h - what the batch system knows about this job, and can do for it. */
#ifndef GPUFARM_BATCH_H
#define GPUFARM_BATCH_H

#include <stdint.h>

struct gf_error;

/* Slurm's or PBS's, or NULL outside a job. */
const char *gf_batch_job_id(void);

/* How often Slurm has requeued this job. */
int gf_batch_restarts(void);

/* Time until the job's limit, or GF_NEVER. May wait a few seconds for Slurm. */
int64_t gf_batch_time_left_us(void);

/* Has Slurm run this job again. On success it may end this process at any moment. */
int gf_batch_requeue(struct gf_error *err);

#endif
