/* origin.h - whether earlier sessions had this project, wherever it then was, or this job. */
#ifndef GPUFARM_RESUME_ORIGIN_H
#define GPUFARM_RESUME_ORIGIN_H

#include <stdbool.h>

struct gf_run;

/* What stands for 'directory' in the keys of this run's tasks, so that they stay the same in a
 * project that has been moved, run directory and all. The caller frees it. */
char *gf_find_origin(const struct gf_run *run, const char *run_dir, const char *directory);

bool gf_was_requeued(const struct gf_run *run);

#endif
