#include "step.h"

#include <stdlib.h>
#include <string.h>

#include "advice.h"
#include "gpufarm/base/text.h"
#include "rewrite.h"

#define MAX_COUNT (1 << 15)

/* The options that decide what a step does. The others only say where in the job it runs. */
enum option {
    NODES,
    RANKS,
    RANKS_PER_NODE,
    CORES_PER_RANK,
    GPUS,
    GPUS_PER_NODE,
    GPUS_PER_RANK,
    GRES,
    TIME,
    DIRECTORY,
    EXPORT,
    INPUT,
    OUTPUT,
    ERRORS,
    OPTIONS
};

static const char *const spellings[OPTIONS][2] = {
    [NODES] = {"--nodes", "-N"},
    [RANKS] = {"--ntasks", "-n"},
    [RANKS_PER_NODE] = {"--ntasks-per-node"},
    [CORES_PER_RANK] = {"--cpus-per-task", "-c"},
    [GPUS] = {"--gpus", "-G"},
    [GPUS_PER_NODE] = {"--gpus-per-node"},
    [GPUS_PER_RANK] = {"--gpus-per-task"},
    [GRES] = {"--gres"},
    [TIME] = {"--time", "-t"},
    [DIRECTORY] = {"--chdir", "-D"},
    [EXPORT] = {"--export"},
    [INPUT] = {"--input", "-i"},
    [OUTPUT] = {"--output", "-o"},
    [ERRORS] = {"--error", "-e"},
};

/* As it stands in the line, with its quotes. Empty for an option that was not given. */
struct value {
    const char *text;
    int length;
};

/* An option is written as -n4, -n 4, --ntasks=4 or --ntasks 4. */
static struct value find_value(const char *line, const struct gf_token *srun,
                               const struct gf_token *end, enum option option)
{
    const char *word = spellings[option][0], *letter = spellings[option][1];
    struct value value = {"", 0};

    for (const struct gf_token *token = srun + 1; token < end; token++) {
        const char *source = line + token->start;

        if (token + 1 < end &&
            (gf_same_text(token->text, word) || gf_same_text(token->text, letter)))
            value.text = line + (++token)->start;
        else if (gf_starts_with(source, word) && source[strlen(word)] == '=')
            value.text = source + strlen(word) + 1;
        else if (letter && gf_starts_with(source, letter))
            value.text = source + strlen(letter);
        else
            continue;
        value.length = (int)(line + token->end - value.text);
    }
    return value;
}

static bool holds(struct value value, const char *part)
{
    return memmem(value.text, value.length, part, strlen(part)) != NULL;
}

/* The count that ends a value such as 2, gpu:2 or gpu:a100:2; or 0. */
static long count_in(struct value value)
{
    const char *colon = memrchr(value.text, ':', value.length);
    const char *digits = colon ? colon + 1 : value.text;
    long count = strtol(digits + strspn(digits, "'\""), NULL, 10);

    return value.length ? GF_MIN(GF_MAX(count, 0), MAX_COUNT) : 0;
}

static long count_ranks(const struct value *values)
{
    return GF_MAX(count_in(values[values[RANKS].length ? RANKS : RANKS_PER_NODE]), 1);
}

/* Slurm reads 30 as minutes, 30:00 as minutes and seconds, and 1-12 as days and hours. */
static void set_timeout(struct value time, struct gf_buffer *out)
{
    int colons = 0;

    if (time.length <= 0 || (int)strspn(time.text, "0123456789:-") < time.length)
        return;
    for (int i = 0; i < time.length; i++)
        colons += time.text[i] == ':';
    gf_buffer_clear(out);
    if (holds(time, "-") || colons == 2)
        gf_buffer_printf(out, "%.*s%.*s", time.length, time.text, 3 * (2 - colons), ":00:00");
    else
        gf_buffer_printf(out, colons ? "0:%.*s" : "%.*sm", time.length, time.text);
}

static void note_needs(const struct value *values, struct gf_advice *advice)
{
    long ranks = count_ranks(values);
    long per_node = count_in(values[holds(values[GRES], "gpu") ? GRES : GPUS_PER_NODE]);
    long gpus = count_in(values[GPUS]) ? count_in(values[GPUS])
                                       : GF_MAX(per_node, count_in(values[GPUS_PER_RANK]) * ranks);

    advice->gpus = GF_MAX(advice->gpus, gpus);
    advice->cores = GF_MAX(advice->cores, count_in(values[CORES_PER_RANK]) * ranks);
    set_timeout(values[TIME], &advice->timeout);
}

/* What mpirun, within one task, cannot do for a step. */
static void note_limits(const struct value *values, const char *line, struct gf_advice *advice)
{
    bool has_ranks = count_ranks(values) > 1 || holds(values[RANKS], "$");

    if (advice->remedy.length)
        return;
    if (count_in(values[NODES]) > 1 || holds(values[NODES], "$"))
        gf_buffer_printf(
            &advice->remedy,
            "a task cannot span %.*s nodes, so move the line to the job script, before "
            "or after gpufarm",
            values[NODES].length, values[NODES].text);
    else if (has_ranks && (strstr(line, "SLURM_PROCID") || strstr(line, "SLURM_LOCALID")))
        gf_buffer_add_text(&advice->remedy,
                           "move the line into a script, and run that as the task");
    else if (has_ranks)
        gf_advice_blame(
            advice, "a program that takes its rank from Slurm needs its srun moved into a script");
}

/* The NAME=VALUE items of a list such as ALL,A=1,B. */
static void add_exports(struct value list, struct gf_buffer *out)
{
    if (list.length > 1 && strchr("'\"", *list.text))
        list = (struct value){list.text + 1, list.length - 2};
    for (const char *at = list.text, *end = at + list.length; at < end;) {
        const char *comma = memchr(at, ',', end - at);
        struct value item = {at, (int)((comma ? comma : end) - at)};
        const char *quote = holds(item, " ") && strchr("'\"", list.text[-1]) ? list.text - 1 : "";

        if (holds(item, "="))
            gf_buffer_printf(out, "%.1s%.*s%.1s ", quote, item.length, item.text, quote);
        at += item.length + 1;
    }
}

static void add_launcher(const struct value *values, struct gf_buffer *out)
{
    if (values[DIRECTORY].length || holds(values[EXPORT], "="))
        gf_buffer_add_text(out, "env ");
    if (values[DIRECTORY].length)
        gf_buffer_printf(out, "-C %.*s ", values[DIRECTORY].length, values[DIRECTORY].text);
    add_exports(values[EXPORT], out);
    if (holds(values[RANKS], "$"))
        gf_buffer_printf(out, "mpirun -n %.*s ", values[RANKS].length, values[RANKS].text);
    else if (count_ranks(values) > 1)
        gf_buffer_printf(out, "mpirun -n %ld ", count_ranks(values));
}

/* Slurm fills in a pattern such as %j or %4t. The task's id keeps the names apart as well. */
static void add_redirection(const char *op, struct value file, struct gf_buffer *out)
{
    if (!file.length)
        return;
    gf_buffer_printf(out, " %s ", op);
    for (const char *at = file.text; at < file.text + file.length; at++) {
        if (*at != '%' || at + 1 == file.text + file.length) {
            gf_buffer_add_char(out, *at);
            continue;
        }
        at += 1 + strspn(at + 1, "0123456789");
        gf_buffer_add_text(out, *file.text == '\'' ? "'${GPUFARM_TASK_ID}'" : "${GPUFARM_TASK_ID}");
    }
}

void gf_correct_step(struct gf_rewrite *rewrite, const struct gf_token *srun,
                     const struct gf_token *end, struct gf_buffer *redirections,
                     struct gf_advice *advice)
{
    struct value values[OPTIONS];

    for (int option = 0; option < OPTIONS; option++)
        values[option] = find_value(rewrite->text, srun, end, option);
    gf_advice_blame(advice, "gpufarm gives a line its cards and cores, not srun");
    note_needs(values, advice);
    note_limits(values, rewrite->text, advice);
    gf_rewrite_cut(rewrite, srun, end);
    add_launcher(values, &rewrite->draft);
    add_redirection("<", values[INPUT], redirections);
    add_redirection(">", values[OUTPUT], redirections);
    add_redirection("2>", values[ERRORS], redirections);
    if (values[OUTPUT].length && !values[ERRORS].length)
        gf_buffer_add_text(redirections, " 2>&1");
}
