#include "gpufarm/batch/syntax.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"

#define MAX_GPUS (1 << 15)
#define MAX_TIME_LENGTH 16 /* the pattern is slow to refuse a long text */

/* As among getopt's letters, one colon stands for a value and two for an optional one. */
static const char *const spellings[GF_SRUN_OPTIONS] = {
    [GF_SRUN_REFUSED] = "-d: --dependency: -r: --relative:",
    [GF_SRUN_IGNORED] =
        "-A: -B: -C: -E -I:: -J: -K:: -O -Q -W: -X -k:: -l -m: -p: -q: -s -u -v -x: --accel-bind: "
        "--account: --acctg-freq: --comment: --constraint: --cores-per-socket: --cpu-freq: "
        "--cpus-per-gpu: --disable-status --distribution: --exact --exclude: --exclusive:: "
        "--external-launcher --extra-node-info: --gpu-freq: --gres-flags: --hint: --immediate:: "
        "--job-name: --kill-on-bad-exit:: --label --mem: --mem-bind: --mem-per-cpu: --mem-per-gpu: "
        "--network: --no-kill:: --ntasks-per-core: --ntasks-per-socket: --overcommit "
        "--oversubscribe --partition: --preserve-env --profile: --propagate:: --qos: --quiet "
        "--quit-on-interrupt --reservation: --resv-ports:: --signal: --sockets-per-node: "
        "--threads-per-core: --time-min: --tmp: --unbuffered --verbose --wait: --whole",
    [GF_SRUN_HELP] = "-h --help --usage -V --version",
    [GF_SRUN_NODES] = "-N: --nodes:",
    [GF_SRUN_NODE_LIST] = "-w: --nodelist:",
    [GF_SRUN_RANKS] = "-n: --ntasks:",
    [GF_SRUN_RANKS_PER_NODE] = "--ntasks-per-node: --tasks-per-node:",
    [GF_SRUN_RANKS_PER_GPU] = "--ntasks-per-gpu:",
    [GF_SRUN_CPUS_PER_RANK] = "-c: --cpus-per-task:",
    [GF_SRUN_GPUS] = "-G: --gpus: --gpus-per-node:",
    [GF_SRUN_GPUS_PER_RANK] = "--gpus-per-task:",
    [GF_SRUN_GRES] = "--gres:",
    [GF_SRUN_GPU_BIND] = "--gpu-bind:",
    [GF_SRUN_CPU_BIND] = "--cpu-bind: --cpu_bind:",
    [GF_SRUN_OVERLAP] = "--overlap",
    [GF_SRUN_TIME] = "-t: --time:",
    [GF_SRUN_MPI] = "--mpi:",
    [GF_SRUN_JOB] = "--jobid:",
    [GF_SRUN_DIRECTORY] = "-D: --chdir:",
    [GF_SRUN_EXPORT] = "--export:",
    [GF_SRUN_OPEN_MODE] = "--open-mode:",
    [GF_SRUN_INPUT] = "-i: --input:",
    [GF_SRUN_OUTPUT] = "-o: --output:",
    [GF_SRUN_ERRORS] = "-e: --error:",
};

struct match {
    enum gf_srun_option option;
    enum { NO_VALUE, NEEDS_VALUE, MAY_HAVE_VALUE } takes; /* the number of colons */
};

/* As with getopt_long, the start of a name will do if it can mean only one thing. */
static struct match look_up(const char *name, size_t length)
{
    struct match found = {0};
    int meanings = 0;

    for (int option = 0; option < GF_SRUN_OPTIONS; option++) {
        for (const char *at = spellings[option]; *at; at += strspn(at, ": ")) {
            size_t whole = strcspn(at, ": ");
            struct match match = {option, strspn(at + whole, ":")};
            bool starts = length <= whole && memcmp(at, name, length) == 0;

            if (starts && length == whole)
                return match;
            if (starts &&
                (!meanings || match.option != found.option || match.takes != found.takes)) {
                found = match;
                meanings++;
            }
            at += whole;
        }
    }
    return meanings == 1 ? found : (struct match){0};
}

struct gf_srun_word gf_srun_read_option(const char *word)
{
    bool is_long = gf_starts_with(word, "--");
    const char *rest = is_long ? strchrnul(word, '=') : word + 1;
    struct match match =
        is_long ? look_up(word, rest - word) : (struct match){GF_SRUN_IGNORED, NO_VALUE};

    /* Letters that take no value may be followed by others. */
    while (!is_long && *rest && match.option == GF_SRUN_IGNORED && match.takes == NO_VALUE)
        match = look_up((char[]){'-', *rest++}, 2);
    if (is_long && *rest && match.takes == NO_VALUE)
        match.option = GF_SRUN_REFUSED;
    if (!*rest && match.takes == NEEDS_VALUE)
        return (struct gf_srun_word){match.option, NULL};
    return (struct gf_srun_word){match.option, rest + (is_long && *rest)};
}

/* M, M:S or H:M:S; or D-H, D-H:M or D-H:M:S. */
char *gf_srun_rewrite_time(const char *text)
{
    int colons = (strchr(text, ':') != NULL) + (strchr(text, ':') != strrchr(text, ':'));

    if (strlen(text) > MAX_TIME_LENGTH ||
        fnmatch("?(+([0-9])-)+([0-9])?(:+([0-9]))?(:+([0-9]))", text, FNM_EXTMATCH) != 0)
        return NULL;
    if (strchr(text, '-') || colons == 2)
        return gf_format("%s%.*s", text, 3 * (2 - colons), ":00:00");
    return gf_format(colons ? "0:%s" : "%sm", text);
}

int64_t gf_srun_time_us(const char *text)
{
    GF_AUTO_FREE char *duration = gf_srun_rewrite_time(text);
    struct gf_error ignored;
    int64_t time_us = -1;

    if (duration)
        gf_parse_duration(duration, &time_us, &ignored);
    return time_us;
}

int gf_srun_count_gpus(const char *list)
{
    GF_AUTO_FREE char *copy = gf_format("%.*s", (int)strcspn(list, " \n"), list);
    unsigned long count = 0;

    for (char *rest = copy, *entry; count < MAX_GPUS && (entry = strsep(&rest, ",("));) {
        const char *last = strrchr(entry, strchr(entry, '=') ? '=' : ':');

        if (fnmatch("?(gres[:/])gpu?(:*)[:=]+([0-9])", entry, FNM_EXTMATCH) == 0)
            count += GF_MIN(strtoul(last + 1, NULL, 10), MAX_GPUS);
        else
            count += fnmatch("?(gres[:/])gpu?(:*)", entry, FNM_EXTMATCH) == 0;
    }
    return (int)count;
}
