#include "gpufarm/farm/report.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/error.h"
#include "views.h"

#define PAGE_START "<!DOCTYPE html>"

static int show(const struct gf_report_request *request, struct gf_snapshot *run,
                const struct gf_snapshot *other, struct gf_output *out, struct gf_error *err)
{
    switch (request->view) {
    case GF_VIEW_SUMMARY:
        gf_view_summary(out, run);
        break;
    case GF_VIEW_TASKS:
        gf_view_tasks(out, run);
        break;
    case GF_VIEW_FAILED:
        gf_view_failed(out, run);
        break;
    case GF_VIEW_JSON:
    case GF_VIEW_JSON_LINES:
        gf_view_json(out, run, request->view == GF_VIEW_JSON_LINES);
        break;
    case GF_VIEW_HTML:
        gf_view_html(out, run);
        break;
    case GF_VIEW_COMPARISON:
    case GF_VIEW_COMPARISON_JSON:
        gf_view_comparison(out, run, other, request->view == GF_VIEW_COMPARISON_JSON);
        break;
    case GF_VIEW_CSV:
        return gf_view_csv(out, run, err);
    case GF_VIEW_LOG:
        return gf_view_log(out, run, request->task, request->attempt, err);
    case GF_VIEW_WATCH:
        return gf_view_watch(out, run, err);
    }
    return 0;
}

static int open_run(struct gf_snapshot *run, const char *name, enum gf_view view,
                    struct gf_error *err)
{
    bool is_lean = view == GF_VIEW_COMPARISON || view == GF_VIEW_COMPARISON_JSON; /* it holds two */

    if (gf_snapshot_open(run, name, is_lean, err) < 0)
        return -1;
    if (view != GF_VIEW_WATCH)
        gf_snapshot_freeze(run);
    if (run->damage && view != GF_VIEW_SUMMARY && view != GF_VIEW_WATCH)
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

    char start[sizeof PAGE_START] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool is_page =
        fd >= 0 && read(fd, start, sizeof start - 1) > 0 && strcmp(start, PAGE_START) == 0;

    if (fd >= 0)
        close(fd);
    return is_page;
}

static int open_page(const char *path, struct gf_error *err)
{
    /* A slip such as "--html tasks.txt tasks.txt" must not cost the task file. */
    if (!is_replaceable(path))
        return gf_fail(err, "%s exists and is not a page; choose another name", path);

    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

    return fd < 0 ? gf_fail_errno(err, "cannot create %s", path) : fd;
}

enum gf_exit gf_report(const struct gf_report_request *request, struct gf_error *err)
{
    struct gf_snapshot run = {0}, other = {0};
    struct gf_output out = {.fd = STDOUT_FILENO};
    enum gf_exit status = GF_EXIT_USAGE;

    if (open_run(&run, request->run, request->view, err) < 0 ||
        (request->other && open_run(&other, request->other, request->view, err) < 0))
        goto cleanup;
    if (request->file)
        out.fd = open_page(request->file, err);
    if (out.fd < 0)
        goto cleanup;
    gf_output_measure(&out);
    if (show(request, &run, &other, &out, err) == 0)
        status = GF_EXIT_DONE;
    /* NFS reports a full disk only on close. */
    if (gf_output_flush(&out) && close(out.fd) < 0)
        out.error = errno;
    if (out.error && out.error != EPIPE) {
        gf_fail(err, "cannot write %s: %s", request->file ? request->file : "the report",
                strerror(out.error));
        status = GF_EXIT_BROKEN;
    }
cleanup:
    gf_buffer_free(&out.text);
    gf_snapshot_close(&run);
    gf_snapshot_close(&other);
    return status;
}
