#include "options.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/tasks/taskfile.h"
#include "gpufarm/worker/warm.h"

/* Each worker takes one of the 1,024 descriptors that a process usually has. */
#define MAX_CPU_SLOTS 900
#define MAX_PER_GPU 64

/* Its tasks ignore TERM, in order to be killed. */
#define SELF_TEST_GRACE_US (200 * GF_MILLISECOND)

enum key {
    OPERAND = 1, /* as getopt returns it */
    RUN_DIR = 256,
    CPU_SLOTS,
    DRY_RUN,
    SHOW_SLOTS,
    SELF_TEST,
    JSON,
    TOPOLOGY,
    FRESH,
    STALE,
    TIMEOUT,
    RETRIES,
    CORES_PER_TASK,
    GPUS_PER_TASK,
    GRACE,
    TIME_LIMIT,
    REQUEUE,
    FAIL_FAST,
    HEARTBEAT_TIMEOUT,
    PER_GPU,
    PRELOAD,
    ORDER,
    REPEAT,
    STAGGER,
    LOGS,
    KEEP_ALIVE,
    QUIET,
    SHOW_HELP,
    SHOW_VERSION
};

static const struct {
    enum key key;
    const char *name;
    const char *argument;
    const char *help;
    const char *heading;
} table[] = {
    {RUN_DIR, "run-dir", "DIR", "where timings and logs go (TASKFILE.run)", "Running"},
    {CPU_SLOTS, "cpu-slots", "N", "use N slots per node and no GPU", NULL},
    {DRY_RUN, "dry-run", NULL, "check the file and list what would run", NULL},
    {SHOW_SLOTS, "show-slots", NULL, "print each GPU's cores and exit", NULL},
    {JSON, "json", NULL, "with --show-slots: print JSON", NULL},
    {TOPOLOGY, "topology", "FILE.xml", "with --show-slots: for the host in this hwloc export",
     NULL},
    {SELF_TEST, "self-test", NULL, "try this job's GPUs, binding and readings with real work",
     NULL},
    {FRESH, "fresh", NULL, "run everything again; earlier timings and logs stay", "Resuming"},
    {STALE, "stale", "keep|redo", "what to do with done tasks whose script has changed", NULL},
    {TIMEOUT, "timeout", "T", "end a task after this long, such as 90s or 1h30m",
     "Defaults for tasks"},
    {RETRIES, "retries", "N", "run a failed task up to N more times (0)", NULL},
    {CORES_PER_TASK, "cores-per-task", "N", "cores for each task (its GPUs' own)", NULL},
    {GPUS_PER_TASK, "gpus-per-task", "N", "0, a fraction, or a count (1)", NULL},
    {GRACE, "grace", "T", "time between TERM and KILL (20s)", "Stopping"},
    {TIME_LIMIT, "time-limit", "T", "stop in time to have ended by then (the job's limit)", NULL},
    {REQUEUE, "requeue", "N", "have Slurm run an unfinished job up to N more times", NULL},
    {FAIL_FAST, "fail-fast", NULL, "stop when a task has failed", NULL},
    {HEARTBEAT_TIMEOUT, "heartbeat-timeout", "T", "give a silent rank up after this long (2m)",
     NULL},
    {PER_GPU, "per-gpu", "N|auto", "let tasks share a GPU (1)", "Going faster"},
    {PRELOAD, "preload", "MODULES", "fork Python tasks from an interpreter that has imported these",
     NULL},
    {ORDER, "order", "longest|file", "which task starts first (longest)", NULL},
    {REPEAT, "repeat", "N", "run each task N times, to see its spread", "Other"},
    {STAGGER, "stagger", "T", "leave this long between starts, across the farm", NULL},
    {LOGS, "logs", "files|packed|none", "how tasks' output is kept (files)", NULL},
    {KEEP_ALIVE, "keep-alive", NULL, "wait for 'gpufarm-ctl add' until drained", NULL},
    {QUIET, "quiet", NULL, "print only what went wrong", NULL},
    {SHOW_HELP, "help", NULL, "print this text", NULL},
    {SHOW_VERSION, "version", NULL, "print the version", NULL},
};

void gf_options_print_help(void)
{
    puts("Usage: [srun | mpirun] gpufarm [OPTION]... TASKFILE\n"
         "Runs each line of TASKFILE (- is stdin) on a GPU of its own, with that GPU's cores, and\n"
         "records its timings. The same command continues an unfinished run.");
    for (size_t i = 0; i < GF_COUNT(table); i++) {
        char usage[64];

        if (table[i].heading)
            printf("\n%s:\n", table[i].heading);
        snprintf(usage, sizeof usage, "--%s %s", table[i].name,
                 table[i].argument ? table[i].argument : "");
        printf("  %-25s %s\n", usage, table[i].help);
    }
    puts("\nExit status: 0 every task succeeded; 1 some failed, or are cancelled, blocked or "
         "stale;\n"
         "2 bad usage or input; 3 unfinished; 4 the farm itself failed.\n"
         "See also gpufarm(1), gpufarm-tasks(5), gpufarm-report and gpufarm-ctl.");
}

/* The position of 'value' among 'choices', which are written as "a|b|c"; or -1. */
static int choose(const char *value, const char *choices, struct gf_error *err)
{
    const char *choice = choices;

    for (int position = 0; *choice; position++) {
        size_t length = strcspn(choice, "|");

        if (length == strlen(value) && strncmp(choice, value, length) == 0)
            return position;
        choice += length + (choice[length] == '|');
    }
    return gf_fail(err, "'%s' is not one of %s", value, choices);
}

static int set_choice(struct gf_config *config, enum key key, const char *value,
                      const char *choices, struct gf_error *err)
{
    int choice = choose(value, choices, err);

    if (choice < 0)
        return -1;
    if (key == STALE)
        config->stale = choice ? GF_STALE_REDO : GF_STALE_KEEP;
    else if (key == ORDER)
        config->policy.longest_first = choice == 0;
    else
        config->terms.logs = (enum gf_log_mode)choice;
    return 0;
}

static int set_time(const char *value, int64_t least_us, int64_t *time_us, struct gf_error *err)
{
    if (gf_parse_duration(value, time_us, err) < 0)
        return -1;
    return *time_us < least_us
               ? gf_fail(err, "'%s' is less than %s", value, gf_show_duration(least_us).text)
               : 0;
}

static int set_per_gpu(struct gf_config *config, const char *value, struct gf_error *err)
{
    config->per_gpu = value;
    config->policy.per_gpu = GF_PER_GPU_AUTO;
    if (strcmp(value, "auto") != 0 &&
        gf_parse_int(value, 1, MAX_PER_GPU, &config->policy.per_gpu, err) < 0)
        return gf_fail(err, "%s, or auto", err->text);
    return 0;
}

static int set_value(struct gf_config *config, size_t row, const char *value, struct gf_error *err)
{
    switch (table[row].key) {
    case RUN_DIR:
        config->run_dir = value;
        return *value ? 0 : gf_fail(err, "the name is empty");
    case TOPOLOGY:
        config->topology_file = value;
        return 0;
    case CPU_SLOTS:
        return gf_parse_int(value, 1, MAX_CPU_SLOTS, &config->cpu_slots, err);
    case TIMEOUT:
    case RETRIES:
        return gf_task_option_set(&config->defaults, table[row].name, value, err);
    case CORES_PER_TASK:
        return gf_task_option_set(&config->defaults, "cores", value, err);
    case GPUS_PER_TASK:
        return gf_task_option_set(&config->defaults, "gpus", value, err);
    case GRACE:
        return set_time(value, 0, &config->terms.grace_us, err);
    case STAGGER:
        return set_time(value, 0, &config->policy.stagger_us, err);
    case TIME_LIMIT:
        return set_time(value, GF_MILLISECOND, &config->time_limit_us, err);
    case HEARTBEAT_TIMEOUT:
        return set_time(value, GF_SECOND / 2, &config->terms.silence_us, err);
    case REQUEUE:
        return gf_parse_int(value, 0, INT_MAX, &config->requeues, err);
    case REPEAT:
        return gf_parse_int(value, 1, GF_MAX_REPEATS, &config->policy.repeats, err);
    case PER_GPU:
        return set_per_gpu(config, value, err);
    case PRELOAD:
        config->terms.preload = value;
        return gf_warm_check_modules(value, err);
    default:
        return set_choice(config, table[row].key, value, table[row].argument, err);
    }
}

static void set_flag(struct gf_config *config, int key)
{
    config->dry_run |= key == DRY_RUN;
    config->show_slots |= key == SHOW_SLOTS;
    config->self_test |= key == SELF_TEST;
    config->json |= key == JSON;
    config->fresh |= key == FRESH;
    config->fail_fast |= key == FAIL_FAST;
    config->keep_alive |= key == KEEP_ALIVE;
    config->quiet |= key == QUIET;
}

static int set_task_file(struct gf_config *config, const char *name, struct gf_error *err)
{
    if (config->task_file)
        return gf_fail(err, "one task file at a time, but got '%s' and '%s'", config->task_file,
                       name);
    config->task_file = name;
    return 0;
}

static int check_together(const struct gf_config *config, struct gf_error *err)
{
    if (!config->show_slots && (config->json || config->topology_file))
        return gf_fail(err, "--%s goes with --show-slots", config->json ? "json" : "topology");
    if (!config->show_slots && !config->task_file)
        return gf_fail(err, "no task file was given; try --help");
    if (config->defaults.gpus_given && config->policy.per_gpu != 1)
        return gf_fail(
            err, "--gpus-per-task and --per-gpu both say how much of a card a task gets: give one");
    return 0;
}

static int set_up_self_test(struct gf_config *config, int argc, struct gf_error *err)
{
    if (argc > 2)
        return gf_fail(err, "--self-test takes no task file and no other option");
    config->quiet = true;
    config->terms.grace_us = SELF_TEST_GRACE_US;
    return 0;
}

enum gf_parsed gf_options_parse(int argc, char **argv, struct gf_config *config,
                                struct gf_error *err)
{
    struct option options[GF_COUNT(table) + 1] = {0};
    int row = 0;

    *config = GF_CONFIG_DEFAULTS;
    for (size_t i = 0; i < GF_COUNT(table); i++)
        options[i] =
            (struct option){table[i].name, table[i].argument ? required_argument : no_argument,
                            NULL, (int)table[i].key};
    for (int key; (key = getopt_long(argc, argv, "-:h", options, &row)) != -1;) {
        if (key == SHOW_HELP || key == 'h' || key == SHOW_VERSION)
            return key == SHOW_VERSION ? GF_PARSED_VERSION : GF_PARSED_HELP;
        if (key == ':')
            return gf_fail(err, "%s needs a value", argv[optind - 1]);
        if (key == '?' && optopt && optopt < RUN_DIR)
            return gf_fail(err, "unknown option -%c; try --help", optopt);
        if (key == '?')
            return gf_fail(err, "unknown option %s; try --help", argv[optind - 1]);
        if (key == OPERAND && set_task_file(config, optarg, err) < 0)
            return GF_PARSED_BAD;
        if (key != OPERAND && table[row].argument && set_value(config, row, optarg, err) < 0)
            return gf_fail(err, "--%s: %s", table[row].name, err->text);
        set_flag(config, key);
    }
    for (; optind < argc; optind++)
        if (set_task_file(config, argv[optind], err) < 0)
            return GF_PARSED_BAD;
    return config->self_test ? set_up_self_test(config, argc, err) : check_together(config, err);
}

char *gf_options_quote(const char *program, char **argv, bool continuing)
{
    struct gf_buffer line = {0};

    gf_buffer_add_text(&line, program);
    gf_add_quoted(&line, *argv);
    while (*++argv) {
        if (continuing && strlen(*argv) > strlen("--f") && gf_starts_with("--fresh", *argv))
            continue;
        gf_buffer_add_char(&line, ' ');
        gf_add_quoted(&line, *argv);
    }
    return line.data;
}
