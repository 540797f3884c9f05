#include "step.h"

#include <stdlib.h>
#include <string.h>

#include "advice.h"
#include "gpufarm/base/text.h"
#include "gpufarm/batch/syntax.h"
#include "rewrite.h"

#define MAX_COUNT (1 << 15)

struct value {
    const char *text; /* as it stands in the line, with its quotes */
    int length;       /* 0 for an option that was not given */
    const char *unquoted;
};

static void find_values(const char *line, const struct gf_token *srun, const struct gf_token *end,
                        struct value *values)
{
    for (int option = 0; option < GF_SRUN_OPTIONS; option++)
        values[option] = (struct value){"", 0, ""};
    for (const struct gf_token *token = srun + 1; token < end; token++) {
        if (token->kind != GF_TOKEN_WORD || line[token->start] != '-')
            continue;

        struct gf_srun_word read = gf_srun_read_option(token->text);

        if (!read.value && token + 1 < end)
            read.value = (++token)->text;
        if (!read.value)
            continue;

        size_t start = token->start + (read.value - token->text);

        if (start <= token->end)
            values[read.option] =
                (struct value){line + start, (int)(token->end - start), read.value};
    }
}

static bool holds(struct value value, const char *part)
{
    return memmem(value.text, value.length, part, strlen(part)) != NULL;
}

/* The count that ends a value such as 2 or a100:2; or 0. */
static long count_in(struct value value)
{
    const char *colon = strrchr(value.unquoted, ':');
    long count = strtol(colon ? colon + 1 : value.unquoted, NULL, 10);

    return GF_MIN(GF_MAX(count, 0), MAX_COUNT);
}

static long count_ranks(const struct value *values)
{
    return GF_MAX(
        count_in(values[values[GF_SRUN_RANKS].length ? GF_SRUN_RANKS : GF_SRUN_RANKS_PER_NODE]), 1);
}

static void note_needs(const struct value *values, struct gf_advice *advice)
{
    long ranks = count_ranks(values);
    long gpus =
        GF_MAX(count_in(values[GF_SRUN_GPUS]), gf_srun_count_gpus(values[GF_SRUN_GRES].unquoted));
    char *timeout = gf_srun_rewrite_time(values[GF_SRUN_TIME].unquoted);

    advice->gpus =
        GF_MAX(advice->gpus, GF_MAX(gpus, count_in(values[GF_SRUN_GPUS_PER_RANK]) * ranks));
    advice->cores = GF_MAX(advice->cores, count_in(values[GF_SRUN_CPUS_PER_RANK]) * ranks);
    if (timeout) {
        free(advice->timeout);
        advice->timeout = timeout;
    }
}

/* What mpirun, within one task, cannot do for a step. */
static void note_limits(const struct value *values, const char *line, struct gf_advice *advice)
{
    bool has_ranks = count_ranks(values) > 1 || holds(values[GF_SRUN_RANKS], "$");

    if (advice->remedy.length)
        return;
    if (count_in(values[GF_SRUN_NODES]) > 1 || holds(values[GF_SRUN_NODES], "$"))
        gf_buffer_printf(
            &advice->remedy,
            "a task cannot span %.*s nodes, so move the line to the job script, before "
            "or after gpufarm",
            values[GF_SRUN_NODES].length, values[GF_SRUN_NODES].text);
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
        list = (struct value){.text = list.text + 1, .length = list.length - 2};
    for (const char *at = list.text, *end = at + list.length; at < end;) {
        const char *comma = memchr(at, ',', end - at);
        struct value item = {.text = at, .length = (int)((comma ? comma : end) - at)};
        const char *quote = holds(item, " ") && strchr("'\"", list.text[-1]) ? list.text - 1 : "";

        if (holds(item, "="))
            gf_buffer_printf(out, "%.1s%.*s%.1s ", quote, item.length, item.text, quote);
        at += item.length + 1;
    }
}

static void add_launcher(const struct value *values, struct gf_buffer *out)
{
    if (values[GF_SRUN_DIRECTORY].length || holds(values[GF_SRUN_EXPORT], "="))
        gf_buffer_add_text(out, "env ");
    if (values[GF_SRUN_DIRECTORY].length)
        gf_buffer_printf(out, "-C %.*s ", values[GF_SRUN_DIRECTORY].length,
                         values[GF_SRUN_DIRECTORY].text);
    add_exports(values[GF_SRUN_EXPORT], out);
    if (holds(values[GF_SRUN_RANKS], "$"))
        gf_buffer_printf(out, "mpirun -n %.*s ", values[GF_SRUN_RANKS].length,
                         values[GF_SRUN_RANKS].text);
    else if (count_ranks(values) > 1)
        gf_buffer_printf(out, "mpirun -n %ld ", count_ranks(values));
}

/* srun fills in a pattern such as %j or %4t. The task's id keeps the names apart as well. */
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
    struct value values[GF_SRUN_OPTIONS];

    find_values(rewrite->text, srun, end, values);
    gf_advice_blame(advice, "gpufarm gives a line its cards and cores, not srun");
    note_needs(values, advice);
    note_limits(values, rewrite->text, advice);
    gf_rewrite_cut(rewrite, srun, end);
    add_launcher(values, &rewrite->draft);
    add_redirection("<", values[GF_SRUN_INPUT], redirections);
    add_redirection(">", values[GF_SRUN_OUTPUT], redirections);
    add_redirection("2>", values[GF_SRUN_ERRORS], redirections);
    if (values[GF_SRUN_OUTPUT].length && !values[GF_SRUN_ERRORS].length)
        gf_buffer_add_text(redirections, " 2>&1");
}
