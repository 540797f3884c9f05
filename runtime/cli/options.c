#include "options.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/tasks/options.h"
#include "gpufarm/worker/warm.h"

/* Each worker takes one of the 1,024 descriptors that a process usually has. */
#define MAX_CPU_SLOTS 900
#define MAX_PER_GPU 64

/* Its tasks ignore TERM, in order to be killed. */
#define SELF_TEST_GRACE_US (200 * GF_MILLISECOND)

/* What getopt returns for an operand, and for the first row of each table. */
enum { OPERAND = 1, FIRST_OWN = 256, FIRST_FOR_TASKS = 512 };

static int set_flag(const struct gf_input *in)
{
    *(bool *)in->member = true;
    return 0;
}

static int set_path(const struct gf_input *in)
{
    *(const char **)in->member = in->value;
    return *in->value ? 0 : gf_fail(in->err, "the name is empty");
}

static int set_tasks(const struct gf_input *in)
{
    if (*(const char **)in->member)
        return gf_fail(in->err, "give it once, with commas between the tasks");
    *(const char **)in->member = in->value;
    return 0;
}

/* The argument lists the choices, as "a|b|c". They stand for the values from 'least' on. */
static int set_choice(const struct gf_input *in)
{
    int number = (int)in->option->least;

    for (const char *choice = in->option->argument; *choice; number++) {
        size_t length = strcspn(choice, "|");

        if (length == strlen(in->value) && strncmp(choice, in->value, length) == 0) {
            *(int *)in->member = number;
            return 0;
        }
        choice += length + (choice[length] == '|');
    }
    return gf_fail(in->err, "'%s' is not one of %s", in->value, in->option->argument);
}

static int set_order(const struct gf_input *in)
{
    int choice = 0;
    int result = set_choice(&(struct gf_input){in->option, in->value, NULL, &choice, in->err});

    ((struct gf_config *)in->object)->policy.longest_first = choice == 0;
    return result;
}

static int set_per_gpu(const struct gf_input *in)
{
    struct gf_config *config = in->object;

    config->per_gpu = in->value;
    config->policy.per_gpu = GF_PER_GPU_AUTO;
    if (strcmp(in->value, "auto") != 0 && gf_set_int(in) < 0)
        return gf_fail(in->err, "%s, or auto", in->err->text);
    return 0;
}

static int set_preload(const struct gf_input *in)
{
    *(const char **)in->member = in->value;
    return gf_warm_check_modules(in->value, in->err);
}

#define IN(member) GF_MEMBER(struct gf_config, member)

/* A row without a name is a heading. The options of tasks add theirs from their own table. */
static const struct gf_option table[] = {
    {.help = "Running"},
    {"run-dir", "DIR", "where timings and logs go (TASKFILE.run)", set_path, IN(run_dir)},
    {"cpu-slots", "N", "use N slots per node and no GPU", gf_set_int, IN(cpu_slots), 1,
     MAX_CPU_SLOTS},
    {"dry-run", NULL, "check the file, and list what would run and why", set_flag, IN(dry_run)},
    {"show-slots", NULL, "print each GPU's cores and exit", set_flag, IN(show_slots)},
    {"json", NULL, "with --show-slots: print JSON", set_flag, IN(json)},
    {"topology", "FILE.xml", "with --show-slots: for the host in this hwloc export", set_path,
     IN(topology_file)},
    {"self-test", NULL, "try this job's GPUs, binding and readings with real work", set_flag,
     IN(self_test)},
    {.help = "Resuming"},
    {"fresh", NULL, "run everything again; earlier timings and logs stay", set_flag, IN(fresh)},
    {"stale", "keep|redo", "what to do with done tasks whose script has changed", set_choice,
     IN(stale), GF_STALE_KEEP},
    {.help = "Choosing (TASKS: ids, 3-7, names, train*, tag.KEY=VALUE or failed, with commas)"},
    {"only", "TASKS", "run just these, and what they still wait for", set_tasks, IN(only)},
    {"redo", "TASKS", "run these again, and their dependents", set_tasks, IN(redo)},
    {"foreground", "TASK", "run one task on this terminal, and record nothing", set_tasks,
     IN(foreground)},
    {.help = "Stopping"},
    {"grace", "T", "time between TERM and KILL (20s)", gf_set_duration, IN(terms.grace_us)},
    {"time-limit", "T", "stop in time to have ended by then (the job's limit)", gf_set_duration,
     IN(time_limit_us), GF_MILLISECOND},
    {"requeue", "N", "have Slurm run an unfinished job up to N more times", gf_set_int,
     IN(requeues), 0, INT_MAX},
    {"fail-fast", NULL, "stop when a task has failed", set_flag, IN(fail_fast)},
    {"heartbeat-timeout", "T", "give a silent rank up after this long (2m)", gf_set_duration,
     IN(terms.silence_us), GF_SECOND / 2},
    {.help = "Going faster"},
    {"per-gpu", "N|auto", "let tasks share a GPU (1)", set_per_gpu, IN(policy.per_gpu), 1,
     MAX_PER_GPU},
    {"preload", "MODULES", "fork Python tasks from an interpreter that has imported these",
     set_preload, IN(terms.preload)},
    {"order", "longest|file", "which task starts first (longest)", .set = set_order},
    {.help = "Other"},
    {"repeat", "N", "run each task N times, to see its spread", gf_set_int, IN(policy.repeats), 1,
     GF_MAX_REPEATS},
    {"stagger", "T", "leave this long between starts, across the farm", gf_set_duration,
     IN(policy.stagger_us)},
    {"logs", "files|packed|none", "how tasks' output is kept (files)", set_choice, IN(terms.logs)},
    {"keep-alive", NULL, "wait for 'gpufarm-ctl add' until drained", set_flag, IN(keep_alive)},
    {"quiet", NULL, "print only what went wrong", set_flag, IN(quiet)},
    {"help", .help = "print this text"},
    {"version", .help = "print the version"},
};

static void print_option(const char *prefix, const char *name, char joint,
                         const struct gf_option *option)
{
    char usage[64];

    snprintf(usage, sizeof usage, "%s%s%c%s", prefix, name, joint,
             option->argument ? option->argument : "");
    printf("  %-25s %s\n", usage, option->help);
}

void gf_options_print_help(void)
{
    puts("Usage: [srun | mpirun] gpufarm [OPTION]... TASKFILE\n"
         "Runs each line of TASKFILE (- is stdin) on a GPU of its own, with that GPU's cores, and\n"
         "records its timings. The same command continues an unfinished run.");
    for (const struct gf_option *option = table; option < table + GF_COUNT(table); option++) {
        if (option->name)
            print_option("--", option->name, ' ', option);
        else
            printf("\n%s:\n", option->help);
    }
    puts("\nDefaults for tasks:");
    GF_EACH_TASK_OPTION (row)
        if (row->flag)
            print_option("--", row->flag, ' ', &row->option);
    puts("\nIn TASKFILE, after '#GPUFARM task' or '#GPUFARM defaults':");
    GF_EACH_TASK_OPTION (row)
        print_option("", row->option.name, '=', &row->option);
    puts("\nExit status: 0 every task succeeded; 1 some failed, or are cancelled, blocked or "
         "stale;\n"
         "2 bad usage or input; 3 unfinished; 4 the farm itself failed.\n"
         "See also gpufarm(1), gpufarm-tasks(5), gpufarm-report and gpufarm-ctl.");
}

static void list_for_getopt(struct option *options)
{
    for (int i = 0; i < (int)GF_COUNT(table); i++)
        if (table[i].name)
            *options++ =
                (struct option){table[i].name, table[i].argument != NULL, NULL, FIRST_OWN + i};
    GF_EACH_TASK_OPTION (row)
        if (row->flag)
            *options++ = (struct option){row->flag, required_argument, NULL,
                                         FIRST_FOR_TASKS + (int)(row - gf_task_options_table)};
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
    if (config->foreground &&
        (config->only || config->redo || config->dry_run || config->show_slots))
        return gf_fail(err,
                       "--foreground goes with none of --only, --redo, --dry-run and --show-slots");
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
    struct option options[GF_COUNT(table) + GF_MOST_TASK_OPTIONS] = {0};
    int index = 0;

    *config = GF_CONFIG_DEFAULTS;
    list_for_getopt(options);
    for (int key; (key = getopt_long(argc, argv, "-:h", options, &index)) != -1;) {
        const struct gf_option *own =
            key >= FIRST_OWN && key < FIRST_FOR_TASKS ? &table[key - FIRST_OWN] : NULL;

        if (key == 'h' || (own && !own->set))
            return own && strcmp(own->name, "version") == 0 ? GF_PARSED_VERSION : GF_PARSED_HELP;
        if (key == ':')
            return gf_fail(err, "%s needs a value", argv[optind - 1]);
        if (key == '?' && optopt && optopt < FIRST_OWN)
            return gf_fail(err, "unknown option -%c; try --help", optopt);
        if (key == '?')
            return gf_fail(err, "unknown option %s; try --help", argv[optind - 1]);
        if (key == OPERAND && set_task_file(config, optarg, err) < 0)
            return GF_PARSED_BAD;
        if ((own && gf_option_set(own, config, optarg, err) < 0) ||
            (key >= FIRST_FOR_TASKS &&
             gf_task_option_set(&gf_task_options_table[key - FIRST_FOR_TASKS], &config->defaults,
                                optarg, err) < 0))
            return gf_fail(err, "--%s: %s", options[index].name, err->text);
    }
    for (; optind < argc; optind++)
        if (set_task_file(config, argv[optind], err) < 0)
            return GF_PARSED_BAD;
    return config->self_test ? set_up_self_test(config, argc, err) : check_together(config, err);
}

/* getopt takes any start of a name that no other has. */
static bool is_option(const char *word, const char *option, size_t shortest)
{
    size_t length = strcspn(word, "=");

    return length >= shortest && strncmp(word, option, length) == 0;
}

char *gf_options_quote(const char *program, char **argv, bool continuing)
{
    struct gf_buffer line = {0};

    gf_buffer_add_text(&line, program);
    gf_add_quoted(&line, *argv);
    while (*++argv) {
        if (continuing && is_option(*argv, "--fresh", strlen("--fr")))
            continue;
        if (continuing && is_option(*argv, "--redo", strlen("--red"))) {
            argv += argv[1] && !strchr(*argv, '=');
            continue;
        }
        gf_buffer_add_char(&line, ' ');
        gf_add_quoted(&line, *argv);
    }
    return line.data;
}
