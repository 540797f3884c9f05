/* syntax.h - how launchers' command lines are written: srun's options, times and lists of GPUs, and
 * mpirun's options. The task file's advice, the shell's lexer and a task's own srun all read them
 * here. Nothing in it keeps state or looks at the environment. */
#ifndef GPUFARM_BATCH_SYNTAX_H
#define GPUFARM_BATCH_SYNTAX_H

#include <stdbool.h>
#include <stdint.h>

/* Lists of words. An option that takes two values is listed twice. */
#define GF_MPIRUN_NAMES "mpirun mpiexec orterun mpiexec.hydra"
#define GF_MPIRUN_DIRECTORY_OPTIONS "-wd -wdir --wdir"
#define GF_MPIRUN_VALUED_OPTIONS                                                                   \
    "-n -np --np --n -c -N -x -H -host --host -hosts -f -hostfile --hostfile -machinefile "        \
    "--machinefile -rf --rankfile -ppn -npernode --npernode -bind-to --bind-to -map-by --map-by "  \
    "-rank-by --rank-by --prefix --timeout --output-filename -wd -wdir --wdir -mca -mca --mca "    \
    "--mca --gmca --gmca -env -env -genv -genv"

enum gf_srun_option {
    GF_SRUN_REFUSED, /* unknown, or impossible within a task */
    GF_SRUN_IGNORED, /* it chooses among a job's resources, or tunes Slurm itself */
    GF_SRUN_HELP,
    GF_SRUN_NODES,
    GF_SRUN_NODE_LIST,
    GF_SRUN_RANKS,
    GF_SRUN_RANKS_PER_NODE,
    GF_SRUN_RANKS_PER_GPU,
    GF_SRUN_CPUS_PER_RANK,
    GF_SRUN_GPUS,
    GF_SRUN_GPUS_PER_RANK,
    GF_SRUN_GRES,
    GF_SRUN_GPU_BIND,
    GF_SRUN_CPU_BIND,
    GF_SRUN_OVERLAP,
    GF_SRUN_TIME,
    GF_SRUN_MPI,
    GF_SRUN_JOB,
    GF_SRUN_DIRECTORY,
    GF_SRUN_EXPORT,
    GF_SRUN_OPEN_MODE,
    GF_SRUN_INPUT, /* these three are in the order of their descriptors */
    GF_SRUN_OUTPUT,
    GF_SRUN_ERRORS,
    GF_SRUN_OPTIONS
};

struct gf_srun_word {
    enum gf_srun_option option;
    const char *value; /* the end of the word, which may be empty; NULL if the next word is it */
};

/* Reads a word that starts with "-", such as -n, -n4, -ln4, --ntasks=4, or --cpus-per-t for short.
 */
struct gf_srun_word gf_srun_read_option(const char *word);

/* Rewrites a time of Slurm's as gf_parse_duration reads it: 30 as 30m, and 1-12 as 1-12:00:00.
 * NULL for anything else, such as UNLIMITED. The caller frees it. */
char *gf_srun_rewrite_time(const char *text);

/* The same time as a number, or -1. */
int64_t gf_srun_time_us(const char *text);

/* Sums the GPUs in a list such as "gpu:a100:2(IDX:0,2),gpu,nic:1" or "cpu:2,gres/gpu=4", which ends
 * at a blank. */
int gf_srun_count_gpus(const char *list);

#endif
