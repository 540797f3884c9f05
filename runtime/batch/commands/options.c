/* What a task's srun is asked for. Each option is honoured, ignored or refused. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"
#include "step.h"

#define MAX_COUNT 4096

/* Reads on after a mistake, since a later option may hand the whole line to Slurm.
 * Returns the first word that cannot be honoured, or NULL. */
static const char *read_options(char *const *words, struct gf_step *step)
{
    const char *refused = NULL;

    while (*words && **words == '-' && (*words)[1]) {
        const char *word = *words++;

        if (strcmp(word, "--") == 0)
            break;

        struct gf_srun_word read = gf_srun_read_option(word);

        step->values[read.option] = read.value || !*words ? read.value : *words++;
        if (!refused && (read.option == GF_SRUN_REFUSED || !step->values[read.option]))
            refused = word;
    }
    step->command = words;
    return refused;
}

/* COUNT, or for cards also TYPE:COUNT. NULL leaves 'count' alone. */
static int read_count(const char *text, int min, int *count, struct gf_error *err)
{
    const char *colon = text && !min ? strrchr(text, ':') : NULL;

    return text ? gf_parse_int(colon ? colon + 1 : text, min, MAX_COUNT, count, err) : 0;
}

static int read_gpu_bind(const char *text, struct gf_step *step, struct gf_error *err)
{
    text += gf_starts_with(text, "verbose,") ? strlen("verbose,") : 0;
    if (gf_starts_with(text, "per_task:"))
        return read_count(text, 0, &step->cards_per_rank, err);
    step->spreads_cards = strcmp(text, "none") != 0;
    if (fnmatch("@(none|closest|single:*|map_gpu:*)", text, FNM_EXTMATCH) != 0)
        return gf_fail(err,
                       "--gpu-bind=%s names the node's cards, but a gpufarm task has its own; "
                       "use --gpus-per-task",
                       text);
    return 0;
}

static int read_cards(struct gf_step *step, struct gf_error *err)
{
    const char *const *values = step->values;

    if (values[GF_SRUN_GRES])
        step->cards = gf_srun_count_gpus(values[GF_SRUN_GRES]);
    if (read_count(values[GF_SRUN_GPUS], 0, &step->cards, err) < 0 ||
        read_count(values[GF_SRUN_GPUS_PER_RANK], 0, &step->cards_per_rank, err) < 0)
        return -1;
    return values[GF_SRUN_GPU_BIND] ? read_gpu_bind(values[GF_SRUN_GPU_BIND], step, err) : 0;
}

static int read_time(const char *text, int64_t *limit_us, struct gf_error *err)
{
    if (!text || fnmatch("@(UNLIMITED|INFINITE)", text, FNM_EXTMATCH | FNM_CASEFOLD) == 0 ||
        (*limit_us = gf_srun_time_us(text)) >= 0)
        return 0;
    return gf_fail(err, "--time=%s is not a time such as 90 or 1:30:00", text);
}

/* Of a range of nodes such as 1-4, the least number counts. */
static int check_nodes(const char *count, const char *list, struct gf_error *err)
{
    if (count && strtol(count, NULL, 10) != 1)
        return gf_fail(err, "a gpufarm task has one node, but this step asks for --nodes=%s",
                       count);
    if (list && !gf_same_text(list, getenv("SLURM_JOB_NODELIST")) &&
        !gf_same_text(list, getenv("SLURMD_NODENAME")))
        return gf_fail(err, "a gpufarm task stays on its own node, but this step asks for %s",
                       list);
    return 0;
}

/* Needs the step's cards. */
static int read_ranks(struct gf_step *step, struct gf_error *err)
{
    int cards = step->cards ? step->cards : (int)gf_getenv_int("GPUFARM_GPUS", 0), per_node = 0;

    if (read_count(step->values[GF_SRUN_RANKS], 1, &step->ranks, err) < 0 ||
        read_count(step->values[GF_SRUN_RANKS_PER_NODE], 1, &per_node, err) < 0 ||
        read_count(step->values[GF_SRUN_RANKS_PER_GPU], 1, &step->ranks_per_card, err) < 0)
        return -1;
    if (per_node && step->ranks > per_node)
        return gf_fail(err,
                       "a gpufarm task has one node, but this step asks for %d ranks "
                       "at %d to a node",
                       step->ranks, per_node);
    if (!step->ranks)
        step->ranks = per_node               ? per_node
                      : step->ranks_per_card ? step->ranks_per_card * cards
                      : step->cards_per_rank ? step->cards / step->cards_per_rank
                                             : (int)gf_getenv_int("SLURM_NTASKS", 1);
    step->ranks = GF_MIN(GF_MAX(step->ranks, 1), MAX_COUNT);
    return 0;
}

static int check_command(char *const *command, struct gf_error *err)
{
    if (!*command)
        return gf_fail(err, "no command was given");
    for (; *command; command++)
        if (strcmp(*command, ":") == 0)
            return gf_fail(err, "a step in a gpufarm task runs one program, so ':' cannot be "
                                "honoured; use mpirun, which can");
    return 0;
}

int gf_step_parse(char *const *words, struct gf_step *step, struct gf_error *err)
{
    *step = (struct gf_step){0};

    const char *refused = read_options(words, step), *const *values = step->values;

    step->is_for_slurm =
        values[GF_SRUN_HELP] || gf_same_text(values[GF_SRUN_MPI], "list") ||
        (values[GF_SRUN_JOB] && !gf_same_text(values[GF_SRUN_JOB], getenv("SLURM_JOB_ID")));
    if (step->is_for_slurm)
        return 0;
    if (refused)
        return gf_fail(err,
                       "%s cannot be honoured in a gpufarm task, whose steps "
                       "run on its own node, cards and cores",
                       refused);
    if (check_nodes(values[GF_SRUN_NODES], values[GF_SRUN_NODE_LIST], err) < 0 ||
        read_cards(step, err) < 0 || read_ranks(step, err) < 0 ||
        read_count(values[GF_SRUN_CPUS_PER_RANK], 1, &step->cpus_per_rank, err) < 0 ||
        read_time(values[GF_SRUN_TIME], &step->limit_us, err) < 0)
        return -1;
    return check_command(step->command, err);
}
