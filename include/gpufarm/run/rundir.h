/* rundir.h - which run directory a name stands for. The caller frees each path. */
#ifndef GPUFARM_RUNDIR_H
#define GPUFARM_RUNDIR_H

struct gf_error;

/* TASKFILE.run, or stdin.run for "-"; in a job array, one for each index. */
char *gf_run_dir_for(const char *task_file);

/* The existing run that RUN, a run directory or its task file, names; or NULL with 'err' filled. */
char *gf_run_dir_find(const char *run, struct gf_error *err);

#endif
