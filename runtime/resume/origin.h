/* origin.h - a project that has been moved, run directory and all, still has the same tasks. */
#ifndef GPUFARM_RESUME_ORIGIN_H
#define GPUFARM_RESUME_ORIGIN_H

struct gf_run;

/* What stands for 'directory' in the keys of this run's tasks. The caller frees it. */
char *gf_find_origin(const struct gf_run *run, const char *run_dir, const char *directory);

#endif
