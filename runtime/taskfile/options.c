/* The options that make up a gf_task_options. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/set.h"
#include "gpufarm/base/units.h"
#include "gpufarm/tasks/taskfile.h"
#include "gpufarm/tasks/words.h"
#include "problems.h"

/* A decimal or a fraction such as 1/3; negative for anything else. */
static double read_amount(const char *text)
{
    char *end;
    double amount = strtod(text, &end);

    if (end == text || text[strspn(text, "0123456789./")])
        return -1;
    if (*end == '/') {
        double divisor = strtod(end + 1, &end);

        amount = divisor > 0 ? amount / divisor : -1;
    }
    return *end ? -1 : amount;
}

static int set_gpus(struct gf_task_options *options, const char *value, struct gf_error *err)
{
    double amount = read_amount(value);
    bool whole = amount >= 0 && amount <= GF_SET_SIZE && amount == (int)amount;

    if (!whole && !(amount >= 0.001 && amount < 1))
        return gf_fail(err,
                       "'%s' is neither a number of cards up to %d nor a share of one card, such "
                       "as 0.25 or 1/3",
                       value, GF_SET_SIZE);
    options->gpus = whole ? (int)amount : 1;
    /* The nudge keeps a decimal that binary cannot hold, such as 0.29, from rounding down. */
    options->gpu_share = whole ? GF_WHOLE_CARD : (int)(amount * GF_WHOLE_CARD + 1e-6);
    options->gpus_given = true;
    return 0;
}

/* On its own, gpu-mem shares a card as far as its memory goes. */
static int set_gpu_memory(struct gf_task_options *options, const char *value, struct gf_error *err)
{
    int64_t bytes = 0;

    if (*value && gf_parse_size(value, &bytes, err) < 0)
        return -1;
    options->gpu_memory_bytes = bytes;
    if (!options->gpus_given || !options->gpu_share) {
        options->gpus_given = bytes > 0;
        options->gpu_share = bytes > 0 ? 0 : GF_WHOLE_CARD;
    }
    return 0;
}

static int set_warm(struct gf_task_options *options, const char *value, struct gf_error *err)
{
    if (!gf_listed("yes no", value))
        return gf_fail(err, "'%s' is neither yes nor no", value);
    options->cold = strcmp(value, "no") == 0;
    return 0;
}

/* Only those that a program can catch, and that end one which does not. */
static int set_signal(struct gf_task_options *options, const char *value, struct gf_error *err)
{
    static const struct {
        const char *name;
        int number;
    } signals[] = {{"TERM", SIGTERM}, {"INT", SIGINT},   {"HUP", SIGHUP},   {"QUIT", SIGQUIT},
                   {"USR1", SIGUSR1}, {"USR2", SIGUSR2}, {"ALRM", SIGALRM}, {"XCPU", SIGXCPU}};
    const char *name = strncasecmp(value, "SIG", 3) == 0 ? value + 3 : value;

    for (size_t i = 0; i < GF_COUNT(signals); i++) {
        if (strcasecmp(name, signals[i].name) == 0) {
            options->stop_signal = signals[i].number;
            return 0;
        }
    }
    if (strchr(value, '@'))
        return gf_fail(
            err, "'%s' gives a time: name only the signal, and set the time with --grace", value);
    return gf_fail(err, "'%s' is not one of TERM, INT, HUP, QUIT, USR1, USR2, ALRM and XCPU",
                   value);
}

static int unknown_option(const char *name, struct gf_error *err)
{
    static const char *const names[] = {
        "name",  "gpus",      "gpu-mem",  "gpu-model", "cores", "timeout", "retries",
        "after", "after-any", "priority", "estimate",  "dir",   "warm",    "signal",
    };
    static const char *const synonyms[][2] = {
        {"cpu cpus cpus-per-task cores-per-task threads", "cores"},
        {"gres gpus-per-task", "gpus"},
        {"time walltime time-limit", "timeout"},
        {"retry", "retries"},
        {"afterok needs depends dependency", "after"},
        {"cwd chdir workdir directory", "dir"},
        {"gpu-memory vram", "gpu-mem"},
        {"sig stop-signal kill-signal", "signal"},
        {"tag tags", "tag.KEY"},
    };
    const char *meant = gf_likely_meant(name, names, GF_COUNT(names));

    for (size_t i = 0; i < GF_COUNT(synonyms); i++) {
        if (gf_listed(synonyms[i][0], name))
            meant = synonyms[i][1];
    }
    if (meant)
        return gf_fail(err, "unknown option; did you mean %s?", meant);
    return gf_fail(err, "unknown option; there are name, gpus, gpu-mem, gpu-model, cores, timeout, "
                        "retries, after, after-any, priority, estimate, dir, warm, signal and "
                        "tag.KEY");
}

int gf_task_option_set(struct gf_task_options *options, const char *name, const char *value,
                       struct gf_error *err)
{
    if (strcmp(name, "gpus") == 0)
        return set_gpus(options, value, err);
    if (strcmp(name, "gpu-mem") == 0)
        return set_gpu_memory(options, value, err);
    if (strcmp(name, "timeout") == 0)
        return gf_parse_duration(value, &options->timeout_us, err);
    if (strcmp(name, "retries") == 0)
        return gf_parse_int(value, 0, GF_MAX_RETRIES, &options->retries, err);
    if (strcmp(name, "priority") == 0)
        return gf_parse_int(value, -GF_MAX_PRIORITY, GF_MAX_PRIORITY, &options->priority, err);
    if (strcmp(name, "warm") == 0)
        return set_warm(options, value, err);
    if (strcmp(name, "signal") == 0)
        return set_signal(options, value, err);
    if (strcmp(name, "cores") == 0) {
        if (*value)
            return gf_parse_int(value, 1, GF_SET_SIZE, &options->cores, err);
        options->cores = 0;
    } else if (strcmp(name, "gpu-model") == 0) {
        options->gpu_model = *value ? value : NULL;
    } else if (strcmp(name, "dir") == 0) {
        options->dir = *value ? value : NULL;
    } else {
        return unknown_option(name, err);
    }
    return 0;
}
