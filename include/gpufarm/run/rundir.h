/* rundir.h - which run directory a name stands for, and who may use it. The caller frees each path.
 */
#ifndef GPUFARM_RUNDIR_H
#define GPUFARM_RUNDIR_H

struct gf_error;

/* TASKFILE.run, or stdin.run for "-"; in a job array, one for each index. */
char *gf_run_dir_for(const char *task_file);

/* The existing run that RUN, a run directory or its task file, names; or NULL with 'err' filled. */
char *gf_run_dir_find(const char *run, struct gf_error *err);

/* Takes from a locked run directory, with all that gpufarm keeps in it, every permission that
 * 'task_file' does not give. That may be "-". It never adds one. Returns 0, or -1 with 'err'
 * filled. */
int gf_run_dir_restrict(const char *run_dir, const char *task_file, struct gf_error *err);

#endif
