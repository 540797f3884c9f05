/* Finds lines that choose their own card or start a job step, and rewrites them without. */
#include <stdlib.h>
#include <string.h>

#include "advice.h"
#include "gpufarm/base/text.h"
#include "rewrite.h"
#include "step.h"

struct search {
    struct gf_rewrite *rewrite;
    struct gf_advice *advice;
    bool knows_its_cards;
};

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
static bool pins(const struct search *search, const struct gf_token *token)
{
    size_t length = gf_name_length(token->text);

    if (token->kind == GF_TOKEN_REDIRECTION || token->text[length] != '=' ||
        !is_visibility_variable(token->text, length))
        return false;

    const char *value = token->text + length + 1;

    return *value && *value != '-' && (token->literal || !search->knows_its_cards);
}

static long count_items(const char *list)
{
    long count = 1;

    for (; (list = strchr(list, ',')); list++)
        count++;
    return count;
}

static void note_cards(struct search *search, long count)
{
    search->advice->gpus = GF_MAX(search->advice->gpus, count);
}

static void cut_pin(struct search *search, const struct gf_command *command,
                    const struct gf_token *pin)
{
    bool exported = pin - 1 == command->first && gf_listed("export env", pin[-1].text);
    bool whole = pin - exported == command->first && pin + 1 == command->end;
    bool carried = pin > command->first && gf_listed("-x --env", pin[-1].text);

    note_cards(search, pin->literal ? count_items(pin->text) : 1);
    gf_advice_blame(search->advice, "%.100s would override the card that the task is given",
                    pin->text);
    if (whole)
        gf_rewrite_cut_command(search->rewrite, command);
    else
        gf_rewrite_cut(search->rewrite, pin - carried, pin + 1);
}

/* Given either option, DeepSpeed's launcher discards CUDA_VISIBLE_DEVICES and counts from the
 * node's first card. */
static void cut_deepspeed_cards(struct search *search, const struct gf_command *command)
{
    for (const struct gf_token *option = command->program + 1;
         option < command->end && !strstr(option->text, ".py"); option++) {
        size_t length = strcspn(option->text, "=");
        const struct gf_token *last = option + !option->text[length];
        bool counts = gf_starts_with(option->text, "--num_gpus");

        if (last == command->end || !(counts || gf_starts_with(option->text, "--include")))
            continue;

        const char *value = last == option ? option->text + length + 1 : last->text;

        note_cards(search, counts ? strtol(value, NULL, 10) : count_items(value));
        gf_advice_blame(search->advice,
                        "deepspeed %.*s would override the cards that the task is given",
                        (int)length, option->text);
        gf_rewrite_cut(search->rewrite, option, last + 1);
        if (!strstr(search->rewrite->text, "--master_port"))
            gf_buffer_add_text(&search->rewrite->draft, "--master_port $MASTER_PORT ");
        option = last;
    }
}

static bool only_asks(const struct gf_command *command)
{
    const struct gf_token *option = gf_next_word(command, command->program);

    return option && gf_listed("command type srun", gf_program_name(command)) &&
           (gf_listed("-V --version -h --help --usage", option->text) ||
            (strcmp(option->text, "-v") == 0 && strcmp(gf_program_name(command), "srun") != 0));
}

static void examine(struct search *search, struct gf_command command)
{
    const struct gf_token *token = command.first;
    GF_AUTO_BUFFER(redirections);

    for (bool wraps = true; wraps && !only_asks(&command);) {
        const struct gf_token *program = command.program;
        const char *name = gf_program_name(&command);
        bool exports = !program || gf_listed("export declare typeset", name);

        for (; token < (exports ? command.end : program); token++) {
            if (pins(search, token))
                cut_pin(search, &command, token);
        }
        wraps = gf_unwrap(&command);
        if (program && strcmp(name, "srun") == 0)
            gf_correct_step(search->rewrite, program, wraps ? command.program : command.end,
                            &redirections, search->advice);
        else if (strcmp(name, "deepspeed") == 0)
            cut_deepspeed_cards(search, &command);
    }
    if (redirections.length)
        gf_rewrite_replace(search->rewrite, command.end[-1].end, command.end[-1].end,
                           redirections.data);
}

/* Returns whether it changed the line. */
static bool correct_once(struct search *search)
{
    const struct gf_words *words = search->rewrite->words;

    for (size_t i = 0; i < words->variables.count; i++)
        search->knows_its_cards |= is_visibility_variable(words->variables.items[i].name,
                                                          words->variables.items[i].length);
    for (struct gf_command command = {0}; gf_next_command(words, &command);)
        examine(search, command);
    return gf_rewrite_commit(search->rewrite);
}

void gf_correct_placement(struct gf_rewrite *rewrite, struct gf_advice *advice)
{
    struct search search = {.rewrite = rewrite, .advice = advice};
    const char *text = rewrite->text;
    bool suspect = strstr(text, "srun") || strstr(text, "_DEVICE") || strstr(text, "deepspeed");

    if (suspect && correct_once(&search))
        correct_once(&search); /* for a card that was fixed in srun's --export */
}
