/* The files of srun's --input, --output and --error. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "step.h"

#define MAX_WIDTH 10

/* The variables that a pattern's letters stand for; the first that is set counts. A task's id takes
 * the place of the step's, which keeps the files of different tasks apart. */
static const char *const letters[][3] = {{"A", "SLURM_ARRAY_JOB_ID", "SLURM_JOB_ID"},
                                         {"a", "SLURM_ARRAY_TASK_ID"},
                                         {"j", "SLURM_JOB_ID"},
                                         {"J", "SLURM_JOB_ID"},
                                         {"s", "GPUFARM_TASK_ID"},
                                         {"N", "SLURM_JOB_NODELIST"},
                                         {"n", "SLURM_NODEID"},
                                         {"u", "USER"},
                                         {"x", "GPUFARM_JOB_NAME"}};

static const char *value_of(char letter)
{
    for (size_t i = 0; i < GF_COUNT(letters); i++)
        for (size_t k = 1; *letters[i][0] == letter && k < 3 && letters[i][k]; k++)
            if (getenv(letters[i][k]))
                return getenv(letters[i][k]);
    return NULL;
}

static void add_field(struct gf_buffer *path, char letter, int width, int rank)
{
    const char *value = value_of(letter);

    if (letter == 't')
        gf_buffer_printf(path, "%0*d", width, rank);
    else if (!value)
        gf_buffer_printf(path, "%s%c", letter == '%' ? "" : "%", letter);
    else if (strchr("AajJsn", letter))
        gf_buffer_printf(path, "%0*lld", width, strtoll(value, NULL, 10));
    else
        gf_buffer_add_text(path, value);
    if (letter == 'J' && value_of('s'))
        gf_buffer_printf(path, ".%s", value_of('s'));
}

/* NULL if the stream stays as it is. A number names the only rank that keeps it. */
static char *path_for(const char *pattern, int rank)
{
    struct gf_buffer path = {0};
    char *rest;

    if (!pattern || !*pattern || strcmp(pattern, "all") == 0 || strcmp(pattern, "-") == 0)
        return NULL;

    long keeper = strtol(pattern, &rest, 10);

    if (!*rest || strcmp(pattern, "none") == 0)
        return !*rest && keeper == rank ? NULL : gf_strdup("/dev/null");
    for (; *pattern; pattern++) {
        size_t digits = *pattern == '%' ? strspn(pattern + 1, "0123456789") : 0;

        if (*pattern == '%' && pattern[digits + 1]) {
            long width = digits ? strtol(pattern + 1, NULL, 10) : 0;

            pattern += digits + 1;
            add_field(&path, *pattern, (int)GF_MIN(width, MAX_WIDTH), rank);
        } else {
            gf_buffer_add_char(&path, *pattern);
        }
    }
    return path.data;
}

/* Opens a rank's file, if it has one, and makes it descriptor 'target' unless that is -1. */
static int open_as(const char *pattern, int rank, int flags, int target, struct gf_error *err)
{
    GF_AUTO_FREE char *path = path_for(pattern, rank);
    GF_AUTO_CLOSE int fd = path ? open(path, flags | O_CLOEXEC, 0666) : -1;

    if (path && (fd < 0 || (target >= 0 && dup2(fd, target) < 0)))
        return gf_fail_errno(err, "cannot open %s", path);
    return 0;
}

int gf_step_clear_files(const struct gf_step *step, int rank, struct gf_error *err)
{
    const char *const *patterns = step->values + GF_SRUN_INPUT,
                      *mode = step->values[GF_SRUN_OPEN_MODE];
    bool appends = mode && (*mode == 'a' || *mode == 'A');

    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO && !appends; fd++)
        if (open_as(patterns[fd], rank, O_WRONLY | O_CREAT | O_TRUNC, -1, err) < 0)
            return -1;
    return 0;
}

int gf_step_redirect(const struct gf_step *step, int rank, struct gf_error *err)
{
    const char *const *patterns = step->values + GF_SRUN_INPUT;

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        bool follows_output = fd == STDERR_FILENO && !patterns[fd];
        int flags = fd == STDIN_FILENO ? O_RDONLY : O_WRONLY | O_CREAT | O_APPEND;

        if (open_as(patterns[follows_output ? STDOUT_FILENO : fd], rank, flags, fd, err) < 0)
            return -1;
    }
    return 0;
}
