/* task.h - what each record does to one task. docs/architecture.md has the diagram. */
#ifndef GPUFARM_RUN_TASK_H
#define GPUFARM_RUN_TASK_H

#include "gpufarm/run/run.h"

/* A task is done once it has succeeded 'repeats' times. 'sources' numbers the record's lists. */
void gf_task_apply_attempt(struct gf_run_task *task, const struct gf_attempt *attempt,
                           uint32_t sources, uint32_t repeats);
void gf_task_apply_mark(struct gf_run_task *task, const struct gf_mark_record *mark,
                        uint32_t sources, uint32_t repeats);

/* A session has ended, the number of repeats has changed, or a new pass begins. */
void gf_task_reset(struct gf_run_task *task, bool new_pass, uint32_t repeats);

/* Whether its state ends with the session. */
bool gf_task_is_transient(const struct gf_run_task *task);

#endif
