/* gpufarm-report - shows what a run did and how long it took. */
#include <getopt.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/units.h"
#include "gpufarm/farm/report.h"

static const char help[] =
    "Usage: gpufarm-report [VIEW] RUN\n"
    "Show the outcome and timings of a finished, live or killed run of gpufarm.\n"
    "RUN is a run directory or its task file. Without a VIEW, print a summary.\n"
    "\n"
    "  --tasks          list every task\n"
    "  --failed         show each failed task's cause and last lines of output\n"
    "  --log TASK       print the output of a task, given by id or name\n"
    "    --attempt N    ... of that attempt instead of the latest\n"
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

/* The other options are numbered as their views. */
enum { OPTION_ATTEMPT = 256, OPTION_HELP, OPTION_VERSION };

static const struct option options[] = {
    {"tasks", no_argument, NULL, GF_VIEW_TASKS},
    {"failed", no_argument, NULL, GF_VIEW_FAILED},
    {"log", required_argument, NULL, GF_VIEW_LOG},
    {"watch", no_argument, NULL, GF_VIEW_WATCH},
    {"compare", required_argument, NULL, GF_VIEW_COMPARISON},
    {"json", no_argument, NULL, GF_VIEW_JSON},
    {"json-lines", no_argument, NULL, GF_VIEW_JSON_LINES},
    {"csv", no_argument, NULL, GF_VIEW_CSV},
    {"html", required_argument, NULL, GF_VIEW_HTML},
    {"attempt", required_argument, NULL, OPTION_ATTEMPT},
    {"help", no_argument, NULL, OPTION_HELP},
    {"version", no_argument, NULL, OPTION_VERSION},
    {0},
};

static int choose_view(struct gf_report_request *request, enum gf_view view, struct gf_error *err)
{
    if ((view == GF_VIEW_JSON && request->view == GF_VIEW_COMPARISON) ||
        (view == GF_VIEW_COMPARISON && request->view == GF_VIEW_JSON))
        request->view = GF_VIEW_COMPARISON_JSON;
    else if (request->view == GF_VIEW_SUMMARY)
        request->view = view;
    else
        return gf_fail(err, "choose one view; only --compare and --json go together");

    if (view == GF_VIEW_LOG)
        request->task = optarg;
    else if (view == GF_VIEW_COMPARISON)
        request->other = optarg;
    else if (view == GF_VIEW_HTML && strcmp(optarg, "-") != 0)
        request->file = optarg;
    return 0;
}

static int take_option(struct gf_report_request *request, int option, const char *word,
                       struct gf_error *err)
{
    switch (option) {
    case 'h':
    case OPTION_HELP:
        exit(fputs(help, stdout) < 0 || fflush(stdout) != 0 ? GF_EXIT_BROKEN : GF_EXIT_DONE);
    case OPTION_VERSION:
        puts("gpufarm-report " PACKAGE_VERSION);
        exit(GF_EXIT_DONE);
    case OPTION_ATTEMPT:
        if (gf_parse_int(optarg, 1, INT_MAX, &request->attempt, err) < 0)
            return gf_fail(err, "--attempt: %s", err->text);
        return 0;
    case ':':
        return gf_fail(err, "%s needs a value", word);
    case '?':
        if (optopt > ' ' && optopt < OPTION_ATTEMPT)
            return gf_fail(err, "unknown option '-%c'", optopt);
        return gf_fail(err, "unknown option '%s'", word);
    default:
        return choose_view(request, option, err);
    }
}

static int read_arguments(int argc, char **argv, struct gf_report_request *request,
                          struct gf_error *err)
{
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;)
        if (take_option(request, option, argv[optind - 1], err) < 0)
            return -1;
    if (request->attempt && !request->task)
        return gf_fail(err, "--attempt goes with --log");
    if (optind == argc)
        return gf_fail(err, "name a run directory or its task file");
    if (optind + 1 < argc)
        return gf_fail(err, "one run at a time: '%s' is extra", argv[optind + 1]);
    request->run = argv[optind];
    return 0;
}

int main(int argc, char **argv)
{
    struct gf_report_request request = {0};
    struct gf_error err;

    setlocale(LC_CTYPE, ""); /* only to learn the character set; numbers keep their point */
    if (read_arguments(argc, argv, &request, &err) < 0) {
        gf_say("%s (see --help)", err.text);
        return GF_EXIT_USAGE;
    }

    enum gf_exit status = gf_report(&request, &err);

    if (status != GF_EXIT_DONE)
        gf_say("%s", err.text);
    return status;
}
