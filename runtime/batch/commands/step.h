/* step.h - what a task's srun is asked for, and the parts that grant it. */
#ifndef GPUFARM_BATCH_STEP_H
#define GPUFARM_BATCH_STEP_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/batch/syntax.h"

struct gf_env;
struct gf_error;

/* Texts point into the command line. What was not asked for is 0 or NULL. */
struct gf_step {
    const char *values[GF_SRUN_OPTIONS]; /* the last that each option was given */
    char *const *command;
    bool is_for_slurm; /* a question such as --version, or a step of another job */
    int ranks;         /* at least 1 */
    int cpus_per_rank;
    int cards;
    int cards_per_rank;
    int ranks_per_card;
    bool spreads_cards; /* --gpu-bind: the ranks divide the cards, however many */
    int64_t limit_us;
};

/* options.c: reads srun's arguments. Fails for what cannot be honoured within a task. */
int gf_step_parse(char *const *words, struct gf_step *step, struct gf_error *err);

/* cards.c: narrows 'env' to as many of the task's cards as the step asks for. Waits until no other
 * step of the task holds them, and holds them until this process ends, also after exec. */
int gf_step_take_cards(const struct gf_step *step, struct gf_env *env, struct gf_error *err);

/* Narrows 'env' further, to one rank's part of them. */
void gf_step_bind_cards(const struct gf_step *step, int rank, struct gf_env *env);

/* streams.c: empties a rank's output files, unless the step appends. */
int gf_step_clear_files(const struct gf_step *step, int rank, struct gf_error *err);

/* Makes a rank's files this process's standard streams. */
int gf_step_redirect(const struct gf_step *step, int rank, struct gf_error *err);

/* launcher.c: the mpirun that suits the step's program. The caller frees it. */
char *gf_step_find_launcher(const struct gf_step *step, const struct gf_env *env);

#endif
