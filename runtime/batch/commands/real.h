/* real.h - from the commands that a task finds first on its PATH, on to other programs. */
#ifndef GPUFARM_SLURM_REAL_H
#define GPUFARM_SLURM_REAL_H

struct gf_env;

/* Replaces this process with a program from the PATH of 'env', or exits as a shell would. */
_Noreturn void gf_become(const char *program, char *const *argv, const struct gf_env *env);

/* The same with Slurm's own command of this name, for which 'env' is changed. */
_Noreturn void gf_become_slurms(const char *name, char *const *argv, struct gf_env *env);

#endif
