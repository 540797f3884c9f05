/* The table of task options, and how each is read. A setter's object is a gf_choices. */
#include "gpufarm/tasks/options.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "choices.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/set.h"
#include "gpufarm/base/units.h"
#include "gpufarm/tasks/words.h"

#define MAX_TAGS 500
#define MAX_TAGS_KIB 64

int gf_option_set(const struct gf_option *option, void *object, const char *value,
                  struct gf_error *err)
{
    return option->set(
        &(struct gf_input){option, value, object, (char *)object + option->offset, err});
}

int gf_set_int(const struct gf_input *in)
{
    assert(in->option->size == sizeof(int));
    return gf_parse_int(in->value, (int)in->option->least, (int)in->option->most, in->member,
                        in->err);
}

int gf_set_duration(const struct gf_input *in)
{
    int64_t *time_us = in->member;

    if (gf_parse_duration(in->value, time_us, in->err) < 0)
        return -1;
    if (*time_us < in->option->least)
        return gf_fail(in->err, "'%s' is less than %s", in->value,
                       gf_show_duration(in->option->least).text);
    return 0;
}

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

static int set_gpus(const struct gf_input *in)
{
    struct gf_task_options *options = &((struct gf_choices *)in->object)->options;
    double amount = read_amount(in->value);
    bool whole = amount >= 0 && amount <= GF_SET_SIZE && amount == (int)amount;

    if (!whole && !(amount >= 0.001 && amount < 1))
        return gf_fail(in->err,
                       "'%s' is neither a number of cards up to %d nor a share of one card, such "
                       "as 0.25 or 1/3",
                       in->value, GF_SET_SIZE);
    options->gpus = whole ? (int)amount : 1;
    /* The nudge keeps a decimal that binary cannot hold, such as 0.29, from rounding down. */
    options->gpu_share = whole ? GF_WHOLE_CARD : (int)(amount * GF_WHOLE_CARD + 1e-6);
    options->gpus_given = true;
    return 0;
}

/* On its own, gpu-mem shares a card as far as its memory goes. */
static int set_gpu_memory(const struct gf_input *in)
{
    struct gf_task_options *options = &((struct gf_choices *)in->object)->options;
    int64_t bytes = 0;

    if (*in->value && gf_parse_size(in->value, &bytes, in->err) < 0)
        return -1;
    options->gpu_memory_bytes = bytes;
    if (!options->gpus_given || !options->gpu_share) {
        options->gpus_given = bytes > 0;
        options->gpu_share = bytes > 0 ? 0 : GF_WHOLE_CARD;
    }
    return 0;
}

static int set_warm(const struct gf_input *in)
{
    if (!gf_listed("yes no", in->value))
        return gf_fail(in->err, "'%s' is neither yes nor no", in->value);
    *(bool *)in->member = strcmp(in->value, "no") == 0;
    return 0;
}

/* Only those that a program can catch, and that end one which does not. */
static int set_signal(const struct gf_input *in)
{
    static const struct {
        const char *name;
        int number;
    } signals[] = {{"TERM", SIGTERM}, {"INT", SIGINT},   {"HUP", SIGHUP},   {"QUIT", SIGQUIT},
                   {"USR1", SIGUSR1}, {"USR2", SIGUSR2}, {"ALRM", SIGALRM}, {"XCPU", SIGXCPU}};
    const char *name = strncasecmp(in->value, "SIG", 3) == 0 ? in->value + 3 : in->value;

    for (size_t i = 0; i < GF_COUNT(signals); i++) {
        if (strcasecmp(name, signals[i].name) == 0) {
            *(int *)in->member = signals[i].number;
            return 0;
        }
    }
    if (strchr(in->value, '@'))
        return gf_fail(in->err,
                       "'%s' gives a time: name only the signal, and set the time with --grace",
                       in->value);
    return gf_fail(in->err, "'%s' is not one of TERM, INT, HUP, QUIT, USR1, USR2, ALRM and XCPU",
                   in->value);
}

static int set_text(const struct gf_input *in)
{
    struct gf_strings *texts = ((struct gf_choices *)in->object)->texts;

    *(const char **)in->member = texts ? gf_strings_keep(texts, in->value) : in->value;
    return 0;
}

static int set_path(const struct gf_input *in)
{
    const char *home = getenv("HOME");
    bool in_home = home && in->value[0] == '~' && strchr("/", in->value[1]);

    if (strlen(in->value) >= PATH_MAX)
        return gf_fail(in->err, "a path cannot have %d bytes or more", PATH_MAX);

    GF_AUTO_FREE char *path = gf_format("%s%s", in_home ? home : "", in->value + in_home);

    return set_text(&(struct gf_input){.value = path, .object = in->object, .member = in->member});
}

static int set_name(const struct gf_input *in)
{
    struct gf_choices *choices = in->object;

    if (choices->name)
        return gf_fail(in->err, "the next command already has a name, from line %u",
                       choices->name->line);
    choices->name = choices->setting;
    return 0;
}

/* An empty value takes back the earlier waits of its kind. */
static int set_waits(const struct gf_input *in)
{
    struct gf_choices *choices = in->object;
    uint64_t *hash = in->member;
    struct gf_wait wait = {.line = choices->setting->line, .any = hash == &choices->after_any};
    GF_AUTO_FREE char *names = gf_strdup(in->value);
    char *rest = names;
    size_t kept = 0;

    *hash = *in->value ? gf_hash_text(in->value, *hash) : 0;
    for (size_t i = 0; !*in->value && i < choices->waits.count; i++)
        if (choices->waits.items[i].any != wait.any)
            choices->waits.items[kept++] = choices->waits.items[i];
    if (!*in->value)
        choices->waits.count = kept;
    for (const char *name; (name = strsep(&rest, ", "));) {
        if (*name) {
            wait.name = gf_graph_number(choices->graph, name);
            GF_PUSH(choices->waits, wait);
        }
    }
    return 0;
}

/* Returns 0 if the key was there, otherwise how many tags are. */
static size_t remove_tag(struct gf_buffer *tags, const char *key)
{
    size_t length = strlen(key), count = 0;

    for (size_t at = 0, size; at < tags->length; at += size, count++) {
        char *tag = tags->data + at;

        size = strcspn(tag, "\n") + 1;
        if (strncmp(tag, key, length) == 0 && tag[length] == '=') {
            tags->length -= size;
            memmove(tag, tag + size, tags->length - at + 1);
            return 0;
        }
    }
    return count;
}

static int set_tag(const struct gf_input *in)
{
    struct gf_choices *choices = in->object;
    struct gf_buffer *tags = &choices->tags;
    const char *key = strchr(choices->setting->name, '.') + 1, *value = in->value;

    if (!*key || strchr(key, '\n'))
        return gf_fail(in->err, "a tag needs a key on one line, as in tag.seed=1");
    if (remove_tag(tags, key) >= MAX_TAGS ||
        tags->length + strlen(key) + strlen(value) > (size_t)MAX_TAGS_KIB << 10)
        return gf_fail(in->err, "a task cannot have over %d tags, or %d KiB of them", MAX_TAGS,
                       MAX_TAGS_KIB);
    gf_buffer_add_text(tags, key);
    gf_buffer_add_char(tags, '=');
    for (size_t length; value[length = strcspn(value, "\n")]; value += length + 1) {
        gf_buffer_add(tags, value, length);
        gf_buffer_add_text(tags, "\\n"); /* a newline ends a tag */
    }
    gf_buffer_add_text(tags, value);
    gf_buffer_add_char(tags, '\n');
    return 0;
}

#define IN(member) GF_MEMBER(struct gf_choices, member)

// clang-format off
const struct gf_task_option gf_task_options_table[] = {
    {.option = {"name", "NAME", "for after=, reports and gpufarm-ctl", .set = set_name}},
    {.option = {"gpus", "N", "cards: 0, a share of one, or a count (1)", set_gpus,
                offsetof(struct gf_choices, options.gpus), .size = 2 * sizeof(int) /* and share */},
     GF_OPTION_RESOURCE, "gres", "gpus-per-task"},
    {.option = {"gpu-mem", "SIZE", "reserve this much of a card's memory", set_gpu_memory,
                IN(options.gpu_memory_bytes)},
     GF_OPTION_RESOURCE | GF_OPTION_OF_CARD, "gpu-memory vram"},
    {.option = {"gpu-model", "TEXT", "only cards with this in their name", set_text,
                IN(options.gpu_model)},
     GF_OPTION_RESOURCE | GF_OPTION_OF_CARD | GF_OPTION_TEXT | GF_OPTION_CLEARS},
    {.option = {"cores", "N", "cores for each task (its GPUs' own)", gf_set_int, IN(options.cores),
                1, GF_SET_SIZE},
     GF_OPTION_RESOURCE | GF_OPTION_CLEARS, "cpu cpus cpus-per-task threads", "cores-per-task"},
    {.option = {"timeout", "T", "end a task after this long, such as 90s or 1h30m", gf_set_duration,
                IN(options.timeout_us)},
     0, "time walltime time-limit", "timeout"},
    {.option = {"retries", "N", "run a failed task up to N more times (0)", gf_set_int,
                IN(options.retries), 0, GF_MAX_RETRIES},
     0, "retry", "retries"},
    {.option = {"after", "NAMES", "wait for these tasks to succeed; train* is a pattern", set_waits, IN(after)},
     0, "afterok needs depends dependency"},
    {.option = {"after-any", "NAMES", "wait for these tasks to end", set_waits, IN(after_any)}},
    {.option = {"priority", "N", "higher goes first (0)", gf_set_int, IN(options.priority),
                -GF_MAX_PRIORITY, GF_MAX_PRIORITY}},
    {.option = {"estimate", "T", "how long it should take", gf_set_duration, IN(estimate_us)}},
    {.option = {"dir", "PATH", "where the task starts", set_path, IN(options.dir)},
     GF_OPTION_TEXT | GF_OPTION_CLEARS, "cwd chdir workdir directory"},
    {.option = {"inputs", "A,B", "files, folders or patterns that it reads unseen", set_text,
                IN(options.inputs)},
     GF_OPTION_TEXT | GF_OPTION_CLEARS, "input reads"},
    {.option = {"outputs", "A,B", "files, folders or patterns that it must leave", set_text,
                IN(options.outputs)},
     GF_OPTION_TEXT | GF_OPTION_CLEARS, "output writes creates produces"},
    {.option = {"warm", "yes|no", "whether --preload applies (yes)", set_warm, IN(options.cold)},
     GF_OPTION_RESOURCE},
    {.option = {"signal", "NAME", "asks the task to stop (TERM)", set_signal,
                IN(options.stop_signal)},
     0, "sig stop-signal kill-signal"},
    {.option = {"tag.KEY", "VALUE", "a label, and a column in reports", .set = set_tag},
     0, "tag tags"},
    {.option.name = NULL},
};
// clang-format on

_Static_assert(offsetof(struct gf_task_options, gpu_share) == sizeof(int), "it follows gpus");
_Static_assert(GF_COUNT(gf_task_options_table) <= GF_MOST_TASK_OPTIONS, "each needs a bit");

int gf_task_option_set(const struct gf_task_option *row, struct gf_task_options *options,
                       const char *value, struct gf_error *err)
{
    struct gf_choices choices = {.options = *options};
    int result = gf_choose(&choices, row, value, err);

    *options = choices.options;
    return result;
}
