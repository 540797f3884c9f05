/* Finds lines that choose their own card or start a job step, and rewrites them without. */
#include <stdlib.h>
#include <string.h>

#include "gpufarm/buffer.h"
#include "gpufarm/text.h"
#include "lines.h"
#include "lint.h"
#include "problems.h"

struct rewrite {
    const char *line;
    bool knows_its_cards;

    const struct gf_token *pin; /* the first of each */
    const struct gf_token *srun;

    struct gf_buffer fixed;
    size_t copied; /* of 'line' */
    long gpus, cores;
};

/* Leaves out the line's bytes from 'start' to 'end'. */
static void cut(struct rewrite *rewrite, size_t start, size_t end)
{
    if (start > rewrite->copied)
        gf_buffer_add(&rewrite->fixed, rewrite->line + rewrite->copied, start - rewrite->copied);
    rewrite->copied = GF_MAX(rewrite->copied, end);
}

/* Leaves out the tokens from 'first' up to 'end', and the blanks after them. */
static void cut_tokens(struct rewrite *rewrite, const struct gf_token *first,
                       const struct gf_token *end)
{
    cut(rewrite, first->start, end[-1].end + strspn(rewrite->line + end[-1].end, " \t"));
}

static bool is_visibility_variable(const char *name, size_t length)
{
    static const char *const names[] = {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                        "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"};

    for (size_t i = 0; i < GF_COUNT(names); i++) {
        size_t size = strlen(names[i]);

        if (length >= size && memcmp(name + length - size, names[i], size) == 0)
            return length == size || gf_starts_with(name, "APPTAINERENV_") ||
                   gf_starts_with(name, "SINGULARITYENV_");
    }
    return false;
}

/* Hiding every card does no harm, nor does choosing among those that the task was given. */
static bool pins(const struct rewrite *rewrite, const struct gf_token *token)
{
    size_t length = gf_name_length(token->text);

    if (token->kind == GF_TOKEN_REDIRECTION || token->text[length] != '=' ||
        !is_visibility_variable(token->text, length))
        return false;

    const char *value = token->text + length + 1;

    return *value && *value != '-' && (token->literal || !rewrite->knows_its_cards);
}

static void cut_pin(struct rewrite *rewrite, const struct gf_command *command,
                    const struct gf_token *pin)
{
    bool exported = pin - 1 == command->first && gf_listed("export env", pin[-1].text);
    bool whole = pin - exported == command->first && pin + 1 == command->end;
    bool carried = pin > command->first && gf_listed("-x --env", pin[-1].text);
    long cards = 1;

    for (const char *at = pin->text; pin->literal && (at = strchr(at, ',')); at++)
        cards++;
    rewrite->gpus = GF_MAX(rewrite->gpus, cards);
    if (!rewrite->pin)
        rewrite->pin = pin;
    if (whole)
        cut_tokens(rewrite, command->first, command->end + (*command->then != '\0'));
    else
        cut_tokens(rewrite, pin - carried, pin + 1);
}

/* The value of one of srun's options, written as -n4, -n 4, --ntasks=4 or --ntasks 4; or NULL. */
static const char *srun_option(const struct gf_token *srun, const struct gf_token *end,
                               const char *letter, const char *word)
{
    for (const struct gf_token *token = srun + 1; token < end; token++) {
        const char *text = token->text;

        if (gf_starts_with(text, word) && text[strlen(word)] == '=')
            return text + strlen(word) + 1;
        if (strcmp(text, word) == 0 || strcmp(text, letter) == 0)
            return token + 1 < end ? token[1].text : NULL;
        if (gf_starts_with(text, letter))
            return text + strlen(letter);
    }
    return NULL;
}

/* The count that ends a value such as 2, gpu:2 or gpu:a100:2. */
static long count_in(const char *value)
{
    const char *colon = value ? strrchr(value, ':') : NULL;
    long count = value ? strtol(colon ? colon + 1 : value, NULL, 10) : 0;

    return GF_MIN(GF_MAX(count, 0), 1 << 15);
}

/* Keeps what the step asked for: its ranks, cards and cores. */
static void cut_srun(struct rewrite *rewrite, const struct gf_token *srun,
                     const struct gf_token *end)
{
    long ranks = GF_MAX(count_in(srun_option(srun, end, "-n", "--ntasks")), 1);
    long gpus = count_in(srun_option(srun, end, "-G", "--gpus")) +
                count_in(srun_option(srun, end, "--gres", "--gres")) +
                count_in(srun_option(srun, end, "--gpus-per-task", "--gpus-per-task")) * ranks;

    rewrite->gpus = GF_MAX(rewrite->gpus, gpus);
    rewrite->cores = count_in(srun_option(srun, end, "-c", "--cpus-per-task")) * ranks;
    if (!rewrite->srun)
        rewrite->srun = srun;
    cut_tokens(rewrite, srun, end);
    if (ranks > 1)
        gf_buffer_printf(&rewrite->fixed, "mpirun -n %ld ", ranks);
}

static bool only_asks(const struct gf_command *command)
{
    const struct gf_token *option = gf_next_word(command, command->program);

    return option && gf_listed("command type srun", gf_program_name(command)) &&
           (gf_listed("-V --version -h --help --usage", option->text) ||
            (strcmp(option->text, "-v") == 0 && strcmp(gf_program_name(command), "srun") != 0));
}

static void examine(struct rewrite *rewrite, struct gf_command command)
{
    const struct gf_token *token = command.first;

    for (bool wraps = true; wraps && !only_asks(&command);) {
        const struct gf_token *program = command.program;
        const char *name = gf_program_name(&command);
        bool exports = !program || gf_listed("export declare typeset", name);

        for (; token < (exports ? command.end : program); token++) {
            if (pins(rewrite, token))
                cut_pin(rewrite, &command, token);
        }
        wraps = gf_unwrap(&command);
        if (program && strcmp(name, "srun") == 0)
            cut_srun(rewrite, program, wraps ? command.program : command.end);
    }
}

static void add_advice(const struct rewrite *rewrite, struct gf_buffer *out)
{
    bool directive = rewrite->gpus > 1 || rewrite->cores > 1;

    if (!rewrite->fixed.length) {
        gf_buffer_add_text(out, "remove the line");
        return;
    }
    gf_buffer_add_text(out, directive ? "under '#GPUFARM task" : "");
    if (rewrite->gpus > 1)
        gf_buffer_printf(out, " gpus=%ld", rewrite->gpus);
    if (rewrite->cores > 1)
        gf_buffer_printf(out, " cores=%ld", rewrite->cores);
    gf_buffer_printf(out, "%swrite: %s", directive ? "' " : "", rewrite->fixed.data);
}

static void report(const struct rewrite *rewrite, uint32_t number, struct gf_problems *problems)
{
    struct gf_buffer advice = {0};

    add_advice(rewrite, &advice);
    if (rewrite->pin)
        gf_problem(problems, number, "%.100s would override the card that the task is given%s; %s",
                   rewrite->pin->text,
                   rewrite->srun ? ", and srun would block or leave that card" : "", advice.data);
    else
        gf_problem(problems, number,
                   "srun inside a task would block, or leave the task's GPU and cores; %s",
                   advice.data);
    gf_buffer_free(&advice);
}

bool gf_refuse_placement(const struct gf_line *line, const struct gf_words *words,
                         struct gf_problems *problems)
{
    struct rewrite rewrite = {.line = line->text};

    if (!strstr(line->text, "srun") && !strstr(line->text, "_DEVICE"))
        return false;
    for (size_t i = 0; i < words->variables.count; i++)
        rewrite.knows_its_cards |= is_visibility_variable(words->variables.items[i].name,
                                                          words->variables.items[i].length);
    for (struct gf_command command = {0}; gf_next_command(words, &command);)
        examine(&rewrite, command);
    if (!rewrite.pin && !rewrite.srun)
        return false;
    cut(&rewrite, line->length, line->length);
    report(&rewrite, line->number, problems);
    gf_buffer_free(&rewrite.fixed);
    return true;
}
