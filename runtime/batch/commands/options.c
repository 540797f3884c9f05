/* srun's command line. An option is honoured, has no meaning within a task, or is refused. */
#include <fnmatch.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"
#include "step.h"

#define MAX_COUNT 4096

enum {
    IGNORED = UCHAR_MAX + 1,
    RANKS_PER_NODE,
    GRES,
    CARDS_PER_RANK,
    RANKS_PER_CARD,
    GPU_BIND,
    CPU_BIND,
    OVERLAP,
    MPI,
    EXPORT,
    OPEN_MODE,
    JOB
};

static const struct option honoured[] = {
    {"ntasks", required_argument, NULL, 'n'},
    {"ntasks-per-node", required_argument, NULL, RANKS_PER_NODE},
    {"tasks-per-node", required_argument, NULL, RANKS_PER_NODE},
    {"nodes", required_argument, NULL, 'N'},
    {"nodelist", required_argument, NULL, 'w'},
    {"cpus-per-task", required_argument, NULL, 'c'},
    {"gpus", required_argument, NULL, 'G'},
    {"gpus-per-node", required_argument, NULL, 'G'},
    {"gres", required_argument, NULL, GRES},
    {"gpus-per-task", required_argument, NULL, CARDS_PER_RANK},
    {"ntasks-per-gpu", required_argument, NULL, RANKS_PER_CARD},
    {"gpu-bind", required_argument, NULL, GPU_BIND},
    {"cpu-bind", required_argument, NULL, CPU_BIND},
    {"cpu_bind", required_argument, NULL, CPU_BIND},
    {"overlap", no_argument, NULL, OVERLAP},
    {"time", required_argument, NULL, 't'},
    {"mpi", required_argument, NULL, MPI},
    {"chdir", required_argument, NULL, 'D'},
    {"export", required_argument, NULL, EXPORT},
    {"input", required_argument, NULL, 'i'},
    {"output", required_argument, NULL, 'o'},
    {"error", required_argument, NULL, 'e'},
    {"open-mode", required_argument, NULL, OPEN_MODE},
    {"jobid", required_argument, NULL, JOB},
    {"help", no_argument, NULL, 'h'},
    {"usage", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
};

/* These choose among a job's resources, or tune Slurm itself. The task has what it has. As among
 * getopt's letters, one colon stands for a value and two for an optional one. */
static const char ignored[] =
    "accel-bind: account: acctg-freq: comment: constraint: cores-per-socket: cpu-freq: "
    "cpus-per-gpu: disable-status distribution: exact exclude: exclusive:: external-launcher "
    "extra-node-info: gpu-freq: gres-flags: hint: immediate:: job-name: kill-on-bad-exit:: label "
    "mem: mem-bind: mem-per-cpu: mem-per-gpu: network: no-kill:: ntasks-per-core: "
    "ntasks-per-socket: overcommit oversubscribe partition: preserve-env profile: propagate:: "
    "qos: quiet quit-on-interrupt reservation: resv-ports:: signal: sockets-per-node: "
    "threads-per-core: time-min: tmp: unbuffered verbose wait: whole";

#define HONOURED_LETTERS "n:N:w:c:G:t:D:i:o:e:hV"
#define IGNORED_LETTERS "A:B:C:EI::J:K::OQW:Xk::lm:p:q:suvx:"

struct parser {
    struct gf_step *step;
    struct gf_error *err;
    int ranks_per_node;
};

static int read_count(const char *text, int min, int *count, struct gf_error *err)
{
    return gf_parse_int(text, min, MAX_COUNT, count, err);
}

/* [TYPE:]COUNT */
static int read_cards(const char *text, int *count, struct gf_error *err)
{
    return read_count(strchr(text, ':') ? strrchr(text, ':') + 1 : text, 0, count, err);
}

/* A list in which gpu[:TYPE][:COUNT] may be one entry. */
static int read_gres(const char *text, int *count, struct gf_error *err)
{
    char *list = gf_strdup(text), *rest = list;
    int result = 0;

    for (const char *entry; !result && (entry = strsep(&rest, ","));) {
        if (fnmatch("gpu?(:*):+([0-9])", entry, FNM_EXTMATCH) == 0)
            result = read_cards(entry, count, err);
        else if (fnmatch("gpu?(:*)", entry, FNM_EXTMATCH) == 0)
            *count = 1;
    }
    free(list);
    return result;
}

static int read_gpu_bind(const char *text, struct gf_step *step, struct gf_error *err)
{
    text += gf_starts_with(text, "verbose,") ? strlen("verbose,") : 0;
    if (gf_starts_with(text, "per_task:"))
        return read_cards(text, &step->cards_per_rank, err);
    step->spreads_cards = strcmp(text, "none") != 0;
    if (fnmatch("@(none|closest|single:*|map_gpu:*)", text, FNM_EXTMATCH) != 0)
        return gf_fail(err,
                       "--gpu-bind=%s names the node's cards, but a gpufarm task has its own; "
                       "use --gpus-per-task",
                       text);
    return 0;
}

/* M, M:S or H:M:S; or D-H, D-H:M or D-H:M:S. */
static int read_time(const char *text, int64_t *limit_s, struct gf_error *err)
{
    bool has_days = strchr(text, '-');
    int64_t unit_s = has_days || strchr(text, ':') != strrchr(text, ':') ? 3600 : 60;
    char *rest = (char *)text;

    *limit_s = 0;
    if (fnmatch("@(UNLIMITED|INFINITE)", text, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
        return 0;
    if (strlen(text) > 12 ||
        fnmatch("?(+([0-9])-)+([0-9])?(:+([0-9]))?(:+([0-9]))", text, FNM_EXTMATCH) != 0)
        return gf_fail(err, "--time=%s is not a time such as 90 or 1:30:00", text);
    if (has_days)
        *limit_s = strtoll(rest, &rest, 10) * 24 * 3600;
    for (; *rest; unit_s /= 60)
        *limit_s += strtoll(rest + (rest != text), &rest, 10) * unit_s;
    return 0;
}

/* The least number counts, as in 1-4. */
static int check_nodes(const char *text, struct gf_error *err)
{
    if (strtol(text, NULL, 10) == 1)
        return 0;
    return gf_fail(err, "a gpufarm task has one node, but this step asks for --nodes=%s", text);
}

static int check_node_list(const char *text, struct gf_error *err)
{
    if (gf_same_text(text, getenv("SLURM_JOB_NODELIST")) ||
        gf_same_text(text, getenv("SLURMD_NODENAME")))
        return 0;
    return gf_fail(err, "a gpufarm task stays on its own node, but this step asks for %s", text);
}

static int read_resources(struct parser *parser, int option, const char *value)
{
    struct gf_step *step = parser->step;

    switch (option) {
    case 'n':
        return read_count(value, 1, &step->ranks, parser->err);
    case RANKS_PER_NODE:
        return read_count(value, 1, &parser->ranks_per_node, parser->err);
    case 'N':
        return check_nodes(value, parser->err);
    case 'w':
        return check_node_list(value, parser->err);
    case 'c':
        return read_count(value, 1, &step->cpus_per_rank, parser->err);
    case 'G':
        return read_cards(value, &step->cards, parser->err);
    case GRES:
        return read_gres(value, &step->cards, parser->err);
    case CARDS_PER_RANK:
        return read_cards(value, &step->cards_per_rank, parser->err);
    case RANKS_PER_CARD:
        return read_count(value, 1, &step->ranks_per_card, parser->err);
    case GPU_BIND:
        return read_gpu_bind(value, step, parser->err);
    case 't':
        return read_time(value, &step->limit_s, parser->err);
    default:
        return 0;
    }
}

static void read_setting(struct gf_step *step, int option, const char *value)
{
    static const char stream_letters[] = "ioe";

    if (option == 'i' || option == 'o' || option == 'e')
        step->streams[strchr(stream_letters, option) - stream_letters] = value;
    else if (option == 'D')
        step->directory = value;
    else if (option == EXPORT)
        step->exports = value;
    else if (option == MPI)
        step->mpi = value;
    else if (option == OPEN_MODE)
        step->appends = *value == 'a' || *value == 'A';
    else if (option == CPU_BIND)
        step->shares_cores = fnmatch("?(*,)no?(ne)?(,*)", value, FNM_EXTMATCH) == 0;
    else if (option == OVERLAP)
        step->overlaps = true;
    step->is_for_slurm |= option == 'h' || option == 'V' || gf_same_text(step->mpi, "list") ||
                          (option == JOB && !gf_same_text(value, getenv("SLURM_JOB_ID")));
}

/* Cuts up 'names', a copy of 'ignored', and points into it. The caller frees the result. */
static struct option *list_options(char *names)
{
    GF_ARRAY(struct option) all = {0};

    for (size_t i = 0; i < GF_COUNT(honoured); i++)
        GF_PUSH(all, honoured[i]);
    for (char *name; (name = strsep(&names, " "));) {
        char *colons = strchrnul(name, ':');

        GF_PUSH(all, (struct option){name, (int)strlen(colons), NULL, IGNORED});
        *colons = '\0';
    }
    GF_PUSH(all, (struct option){0});
    return all.items;
}

/* Reads on after a mistake, since a later option may hand the whole line to Slurm. */
static int read_options(int argc, char **argv, struct parser *parser)
{
    char *names = gf_strdup(ignored);
    struct option *all = list_options(names);
    int result = 0;

    opterr = 0;
    for (int option, at = optind;
         (option = getopt_long(argc, argv, "+" HONOURED_LETTERS IGNORED_LETTERS, all, NULL)) != -1;
         at = optind) {
        read_setting(parser->step, option, optarg);
        if (!result && option == '?')
            result = gf_fail(parser->err,
                             "%s cannot be honoured in a gpufarm task, whose steps "
                             "run on its own node, cards and cores",
                             argv[at]);
        if (!result)
            result = read_resources(parser, option, optarg);
    }
    free(all);
    free(names);
    return result;
}

static int count_ranks(const struct parser *parser)
{
    struct gf_step *step = parser->step;
    int cards = step->cards ? step->cards : (int)gf_getenv_int("GPUFARM_GPUS", 0);

    if (parser->ranks_per_node && step->ranks > parser->ranks_per_node)
        return gf_fail(parser->err,
                       "a gpufarm task has one node, but this step asks for %d ranks "
                       "at %d to a node",
                       step->ranks, parser->ranks_per_node);
    if (!step->ranks)
        step->ranks = parser->ranks_per_node ? parser->ranks_per_node
                      : step->ranks_per_card ? step->ranks_per_card * cards
                      : step->cards_per_rank ? step->cards / step->cards_per_rank
                                             : (int)gf_getenv_int("SLURM_NTASKS", 1);
    step->ranks = GF_MIN(GF_MAX(step->ranks, 1), MAX_COUNT);
    return 0;
}

int gf_step_parse(int argc, char **argv, struct gf_step *step, struct gf_error *err)
{
    struct parser parser = {.step = step, .err = err};

    *step = (struct gf_step){0};

    int result = read_options(argc, argv, &parser);

    step->command = argv + optind;
    if (step->is_for_slurm || result < 0)
        return step->is_for_slurm ? 0 : -1;
    if (!*step->command)
        return gf_fail(err, "no command was given");
    for (char *const *word = step->command; *word; word++)
        if (strcmp(*word, ":") == 0)
            return gf_fail(err, "a step in a gpufarm task runs one program, so ':' cannot be "
                                "honoured; use mpirun, which can");
    return count_ranks(&parser);
}
