/* gpufarm-ctl - sends one request to a running farm. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"
#include "gpufarm/run/control.h"
#include "gpufarm/run/rundir.h"
#include "gpufarm/tasks/taskfile.h"
#include "gpufarm/worker/worker.h"

#define EXIT_UNHEARD 3

static const char usage[] =
    "Usage: gpufarm-ctl RUN add FILE | cancel TASK... | pause | resume | drain\n"
    "Steers a running farm. RUN is its run directory or its task file.\n"
    "\n"
    "  add FILE        add the tasks in FILE; - is stdin\n"
    "  cancel TASK...  cancel tasks, ending those that are running; TASK is an id,\n"
    "                  3-7, a name, train*, tag.KEY=VALUE or failed\n"
    "  pause           start no more tasks; running ones go on\n"
    "  resume          undo pause\n"
    "  drain           let the queue finish, and then end the farm\n"
    "\n"
    "  --help, --version\n"
    "\n"
    "Exit status: 0 done; 2 bad usage or input; 3 no farm took the request;\n"
    "4 the farm failed, and the request may have taken effect.\n";

static int read_addition(const char *file, struct gf_request *request, struct gf_error *err)
{
    bool is_stdin = strcmp(file, "-") == 0;
    int result = is_stdin ? gf_read_all(STDIN_FILENO, GF_MOST_REQUEST_BYTES, &request->body)
                          : gf_read_file(file, GF_MOST_REQUEST_BYTES, &request->body);
    const char *name = is_stdin ? "stdin" : file;

    if (result < 0 && errno == EFBIG)
        return gf_fail(err, "%s holds more than %s: add it in several parts", name,
                       gf_show_size(GF_MOST_REQUEST_BYTES).text);
    if (result < 0)
        return gf_fail_errno(err, "cannot read %s", name);
    gf_buffer_add_text(&request->name, name);
    request->file = file;
    return 0;
}

static int list_tasks(char **tasks, struct gf_request *request, struct gf_error *err)
{
    for (; *tasks; tasks++) {
        if (!**tasks || strchr(*tasks, '\n'))
            return gf_fail(err, "'%s' is not a task's id or name", *tasks);
        gf_buffer_printf(&request->body, "%s\n", *tasks);
    }
    return 0;
}

/* 'words' are the verb and its operands. */
static int parse_request(int count, char **words, struct gf_request *request, struct gf_error *err)
{
    if (count < 1)
        return gf_fail(err, "name a run and what to do; see gpufarm-ctl --help");
    if (!gf_verb_parse(words[0], &request->verb))
        return gf_fail(
            err, "unknown request '%s': write RUN and then add, cancel, pause, resume or drain",
            words[0]);
    switch (request->verb) {
    case GF_VERB_ADD:
        return count == 2 ? read_addition(words[1], request, err)
                          : gf_fail(err, "add takes one file of tasks, or - for stdin");
    case GF_VERB_CANCEL:
        return count > 1 ? list_tasks(words + 1, request, err)
                         : gf_fail(err, "cancel needs the ids or names of tasks");
    default:
        return count == 1 ? 0 : gf_fail(err, "%s takes no argument", words[0]);
    }
}

static void show_answer(int status, const struct gf_buffer *answer)
{
    GF_AUTO_BUFFER(shown);

    gf_add_printable(&shown, answer->data, answer->length);
    for (char *rest = shown.data; rest && *rest;) {
        if (status == GF_EXIT_DONE)
            puts(strsep(&rest, "\n"));
        else
            gf_say("%s", strsep(&rest, "\n"));
    }
}

static int deliver(const char *run, const struct gf_request *request)
{
    GF_AUTO_BUFFER(answer);
    struct gf_error err;

    if (request->verb == GF_VERB_ADD &&
        gf_taskfile_check_syntax(request->name.data, request->body.data, request->body.length,
                                 &answer) < 0) {
        show_answer(GF_EXIT_USAGE, &answer);
        return GF_EXIT_USAGE;
    }

    GF_AUTO_FREE char *run_dir = gf_run_dir_find(run, &err);
    int status = run_dir ? gf_control_send(run_dir, request, &answer, &err)
                         : gf_fail(&err, "no farm is running: %s", err.text);

    if (status < 0)
        gf_say("%s", err.text);
    show_answer(status, &answer);
    return status < 0 ? EXIT_UNHEARD : status;
}

int main(int argc, char **argv)
{
    struct gf_request request = {0};
    struct gf_error err;
    int status = GF_EXIT_USAGE;

    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            return fputs(usage, stdout) < 0;
        if (strcmp(argv[i], "--version") == 0)
            return puts("gpufarm-ctl " PACKAGE_VERSION) < 0;
    }
    if (getenv(GF_SESSION_VARIABLE) && getenv("GPUFARM_TASK_ID"))
        gf_buffer_printf(&request.sender, "%.80s %.10s", getenv(GF_SESSION_VARIABLE),
                         getenv("GPUFARM_TASK_ID"));
    if (parse_request(argc - 2, argv + 2, &request, &err) < 0)
        gf_say("%s", err.text);
    else
        status = deliver(argv[1], &request);
    gf_buffer_free(&request.sender);
    gf_buffer_free(&request.name);
    gf_buffer_free(&request.body);
    return status;
}
