/* newcomers.h - the items that a task's inputs= has gained since it ran.
 * Nobody knows what they were like then, so they are watched from now on. */
#ifndef GPUFARM_RESUME_NEWCOMERS_H
#define GPUFARM_RESUME_NEWCOMERS_H

#include "gpufarm/run/run.h"

struct gf_newcomers;

/* Borrows 'run'. */
struct gf_newcomers *gf_newcomers_create(struct gf_run *run);
void gf_newcomers_destroy(struct gf_newcomers *newcomers);

/* Whether there are any for a task that has these options and was made from 'sources'. */
bool gf_has_newcomers(struct gf_newcomers *newcomers, const struct gf_task_options *options,
                      uint32_t sources);

/* Adds them to a list as they are today, and records the sets that it then names. */
void gf_newcomers_add(struct gf_newcomers *newcomers, const struct gf_task_options *options,
                      uint32_t sources, struct gf_buffer *list);

#endif
