/* gpufarm-report - shows what a run did and how long it took. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/system.h"
#include "gpufarm/run/logs.h"
#include "views.h"

#define PAGE_START "<!DOCTYPE html>"

static const char help[] =
    "Usage: gpufarm-report [VIEW] RUN\n"
    "Show the outcome and timings of a finished, live or killed run of gpufarm.\n"
    "RUN is a run directory or its task file. Without a VIEW, print a summary.\n"
    "\n"
    "  --tasks          list every task\n"
    "  --failed         show each failed task's cause and last lines of output\n"
    "  --log TASK       print the output of a task, given by id or name\n"
    "    --attempt N    ... of that attempt instead of the latest\n"
    "    --follow       ... as it is written, until the task has ended\n"
    "  --files TASK     list what a task's timings were made from, and what it wrote\n"
    "  --watch          follow a live run\n"
    "  --compare OTHER  give each task's time as a ratio to its time in the run OTHER\n"
    "  --json           print everything as JSON; with --compare, the comparison\n"
    "  --json-lines     the same, with a line for each task and one for its attempts\n"
    "  --csv            print a row for each attempt, with tags as columns\n"
    "  --html FILE      write an interactive page that works offline ('-' is stdout)\n"
    "  --help, --version\n"
    "\n"
    "Exit status: 0 shown, whatever became of the tasks; 2 bad usage or no such run;\n"
    "4 the output could not be written. See gpufarm-report(1).\n";

/* Each view's option is numbered as its row. The comparisons come last. */
enum {
    SUMMARY,
    TASKS,
    FAILED,
    LOG,
    FILES,
    WATCH,
    JSON,
    JSON_LINES,
    CSV,
    HTML,
    COMPARE,
    COMPARE_JSON
};
enum { OPTION_ATTEMPT = 256, OPTION_FOLLOW, OPTION_HELP, OPTION_VERSION };

static const struct {
    gf_view *show;
    bool needs_analysis;
    bool has_argument;
    const char *option;
} views[] = {
    [SUMMARY] = {gf_view_summary, .needs_analysis = true},
    [TASKS] = {gf_view_tasks, .needs_analysis = true, .option = "tasks"},
    [FAILED] = {gf_view_failed, .option = "failed"},
    [LOG] = {gf_view_log, .has_argument = true, .option = "log"},
    [FILES] = {gf_view_files, .has_argument = true, .option = "files"},
    [WATCH] = {gf_view_watch, .option = "watch"},
    [JSON] = {gf_view_json, .needs_analysis = true, .option = "json"},
    [JSON_LINES] = {gf_view_json, .needs_analysis = true, .option = "json-lines"},
    [CSV] = {gf_view_csv, .option = "csv"},
    [HTML] = {gf_view_html, .needs_analysis = true, .has_argument = true, .option = "html"},
    [COMPARE] = {gf_view_comparison, .has_argument = true, .option = "compare"},
    [COMPARE_JSON] = {.show = gf_view_comparison_json},
};

/* Returns the view that is chosen so far, or -1. */
static int take_option(struct gf_report *report, int view, int option, const char *word)
{
    if (option == 'h' || option == OPTION_HELP || option == OPTION_VERSION) {
        const char *text = option == OPTION_VERSION ? "gpufarm-report " PACKAGE_VERSION "\n" : help;

        exit(fputs(text, stdout) < 0 || fflush(stdout) != 0 ? GF_EXIT_BROKEN : GF_EXIT_DONE);
    }
    if (option == ':')
        return gf_fail(report->err, "%s needs a value", word);
    if (option == '?' && optopt > ' ' && optopt < OPTION_ATTEMPT)
        return gf_fail(report->err, "unknown option '-%c'", optopt);
    if (option == '?')
        return gf_fail(report->err, "unknown option '%s'", word);
    if (option == OPTION_ATTEMPT &&
        gf_parse_int(optarg, 1, INT_MAX, &report->attempt, report->err) < 0)
        return gf_fail(report->err, "--attempt: %s", report->err->text);
    report->follows |= option == OPTION_FOLLOW;
    if (option == OPTION_ATTEMPT || option == OPTION_FOLLOW)
        return view;
    if (views[option].has_argument)
        report->argument = optarg;
    if ((option == JSON && view == COMPARE) || (option == COMPARE && view == JSON))
        return COMPARE_JSON;
    return view == SUMMARY
               ? option
               : gf_fail(report->err, "choose one view; only --compare and --json go together");
}

/* Returns the view, or -1. The run's name is then at 'optind'. */
static int read_arguments(int argc, char **argv, struct gf_report *report)
{
    struct option options[GF_COUNT(views) + 4] = {
        {"attempt", required_argument, NULL, OPTION_ATTEMPT},
        {"follow", no_argument, NULL, OPTION_FOLLOW},
        {"help", no_argument, NULL, OPTION_HELP},
        {"version", no_argument, NULL, OPTION_VERSION}};
    int view = SUMMARY;

    for (int row = TASKS; row <= COMPARE; row++)
        options[4 + row - TASKS] =
            (struct option){views[row].option, views[row].has_argument, NULL, row};
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;)
        if ((view = take_option(report, view, option, argv[optind - 1])) < 0)
            return -1;
    if ((report->attempt || report->follows) && view != LOG)
        return gf_fail(report->err, "--%s goes with --log", report->attempt ? "attempt" : "follow");
    if (optind == argc)
        return gf_fail(report->err, "name a run directory or its task file");
    if (optind + 1 < argc)
        return gf_fail(report->err, "one run at a time: '%s' is extra", argv[optind + 1]);
    return view;
}

static int open_run(struct gf_snapshot *run, const char *name, int view, struct gf_error *err)
{
    if (gf_snapshot_open(run, name, view >= COMPARE, err) < 0) /* lean, since it holds two */
        return -1;
    if (view != WATCH && view != LOG)
        gf_snapshot_freeze(run);
    if (run->damage && view != SUMMARY && view != WATCH)
        gf_say("%s", run->damage); /* those two have it among their notes */
    return 0;
}

static bool is_replaceable(const char *path)
{
    const char *suffix = strrchr(path, '.');
    struct stat status;

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || !status.st_size ||
        (suffix && strncasecmp(suffix, ".htm", strlen(".htm")) == 0))
        return true;

    GF_AUTO_BUFFER(start);

    gf_read_file(path, strlen(PAGE_START), &start); /* which stops once it has more */
    return gf_starts_with(gf_buffer_text(&start), PAGE_START);
}

static int open_page(const char *path, struct gf_error *err)
{
    /* A slip such as "--html tasks.txt tasks.txt" must not cost the task file. */
    if (!is_replaceable(path))
        return gf_fail(err, "%s exists and is not a page; choose another name", path);

    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

    return fd < 0 ? gf_fail_errno(err, "cannot create %s", path) : fd;
}

/* Fills the report's error unless it returns GF_EXIT_DONE. */
static enum gf_exit show(struct gf_report *report, int view, const char *name)
{
    const char *file =
        view == HTML && !gf_same_text(report->argument, "-") ? report->argument : NULL;
    struct gf_output *out = report->out;

    if (report->follows)
        gf_await_run(name);
    if (open_run(report->run, name, view, report->err) < 0 ||
        (view >= COMPARE && open_run(report->other, report->argument, view, report->err) < 0) ||
        (file && (out->fd = open_page(file, report->err)) < 0))
        return GF_EXIT_USAGE;
    gf_output_measure(out);
    report->logs = gf_log_reader_create(report->run->dir);
    report->in_lines = view == JSON_LINES;
    if (views[view].needs_analysis)
        gf_analyse(&report->analysis, report->run, &report->timings);
    if (view >= COMPARE)
        gf_compare(&report->comparison, report->run, report->other);

    enum gf_exit status = views[view].show(report) < 0 ? GF_EXIT_USAGE : GF_EXIT_DONE;

    /* NFS reports a full disk only on close. */
    if (gf_output_flush(out) && close(out->fd) < 0)
        out->error = errno;
    if (!out->error || out->error == EPIPE)
        return status;
    gf_fail(report->err, "cannot write %s: %s", file ? file : "the report", strerror(out->error));
    return GF_EXIT_BROKEN;
}

int main(int argc, char **argv)
{
    struct gf_snapshot run = {0}, other = {0};
    struct gf_output out = {.fd = STDOUT_FILENO};
    struct gf_error err;
    struct gf_report report = {.run = &run, .other = &other, .out = &out, .err = &err};

    setlocale(LC_CTYPE, ""); /* only to learn the character set; numbers keep their point */

    int view = read_arguments(argc, argv, &report);
    enum gf_exit status = view < 0 ? GF_EXIT_USAGE : show(&report, view, argv[optind]);

    if (status != GF_EXIT_DONE)
        gf_say("%s%s", err.text, view < 0 ? " (see --help)" : "");
    exit(status); /* rather than return, so that a leak checker sees 'report' still in use */
}
