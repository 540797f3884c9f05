#include "lint.h"

#include <string.h>

#include "advice.h"
#include "directive.h"
#include "gpufarm/base/text.h"
#include "lines.h"
#include "problems.h"
#include "rewrite.h"

static void drop_last_token(struct gf_line *line, struct gf_words *words)
{
    words->tokens.count--;
    line->length = gf_last_token(words)->end;
}

/* Leaves a & that bash would refuse, as in "a && &", for bash to report. */
static bool drop_ampersand(struct gf_line *line, struct gf_words *words)
{
    const struct gf_token *last = gf_last_token(words);

    if (words->tokens.count < 2 || !gf_is_grammar(last, "&") ||
        (last[-1].kind == GF_TOKEN_OPERATOR && !gf_is_grammar(last - 1, ")")))
        return false;
    drop_last_token(line, words);
    return true;
}

static void drop_comment(struct gf_line *line, struct gf_words *words, struct gf_problems *problems)
{
    const struct gf_token *last = gf_last_token(words);

    line->length = last->end;
    if (last->kind != GF_TOKEN_COMMENT)
        return;
    if (gf_resembles_directive(last->text))
        gf_problem(problems, line->number,
                   "a directive needs a line of its own, above its command: %s", last->text);
    drop_last_token(line, words);
}

/* Returns whether the line is a piece of a longer command. */
static bool refuse_fragment(const struct gf_line *line, const struct gf_words *words,
                            struct gf_problems *problems)
{
    const struct gf_token *last = gf_last_token(words);

    if (line->text[last->start] == '\\' && last->end == last->start + 2 &&
        strchr(" \t", *last->text))
        gf_problem(problems, line->number,
                   "blanks follow the backslash: remove them to continue the line, or write ' ' "
                   "for an argument that is a blank");
    else if (line->text[0] == '-')
        gf_problem(problems, line->number,
                   "the line starts with an option: end the line above with \\, and leave no "
                   "comment or empty line between them");
    else
        return false;
    return true;
}

static bool is_wait(const struct gf_line *line, const struct gf_words *words,
                    struct gf_problems *problems)
{
    struct gf_command command = {0};

    if (strcmp(words->tokens.items->text, "wait") != 0 || !gf_next_command(words, &command))
        return false;

    bool alone = command.end + (strcmp(command.then, ";") == 0) > gf_last_token(words);

    if (!alone || gf_next_word(&command, command.program))
        gf_problem(problems, line->number,
                   "a task cannot wait for other lines' processes: put wait alone on its line to "
                   "wait for all earlier tasks, or use after= to wait for some");
    return true;
}

static bool correct_prompt(struct gf_rewrite *rewrite, struct gf_advice *advice)
{
    const struct gf_token *first = rewrite->words->tokens.items;

    if (rewrite->words->tokens.count < 2 || rewrite->text[0] != '$' || first->end != 1)
        return false;
    gf_advice_blame(advice, "the line starts with a prompt");
    gf_rewrite_cut(rewrite, first, first + 1);
    return gf_rewrite_commit(rewrite);
}

/* The SCRIPT of bash -c SCRIPT, or NULL. */
static const struct gf_token *inner_script(struct gf_command command)
{
    while (gf_unwrap(&command))
        ;
    if (!gf_listed("bash sh dash zsh", gf_program_name(&command)))
        return NULL;

    const struct gf_token *script = gf_skip_options(&command, command.program, "-o -O");

    return script && script[-1].text[0] == '-' && strchr(script[-1].text, 'c') ? script : NULL;
}

/* Works on the script as it stands between its quotes, so that it can go back between them. */
static void correct_script(struct gf_rewrite *outer, const struct gf_token *script,
                           struct gf_advice *advice)
{
    char quote = outer->text[script->start];
    size_t start = script->start + 1, end = script->end - 1;

    if (!strchr("'\"", quote) || end < start || outer->text[end] != quote)
        return;

    GF_AUTO_FREE char *text = gf_format("%.*s", (int)(end - start), outer->text + start);
    GF_AUTO_WORDS(words);
    GF_AUTO_REWRITE struct gf_rewrite inner = {
        .text = text, .length = end - start, .words = &words};

    gf_words_split(&words, inner.text, inner.length);
    gf_correct_placement(&inner, advice);
    gf_correct_variables(&inner, quote == '"', advice);
    if (inner.text != text) {
        gf_rewrite_replace(outer, start, end, inner.text);
        gf_advise_inner_background(&inner, advice);
    }
}

static void correct_inner_scripts(struct gf_rewrite *rewrite, struct gf_advice *advice)
{
    if (!strstr(rewrite->text, "sh -"))
        return;
    for (struct gf_command command = {0}; gf_next_command(rewrite->words, &command);) {
        const struct gf_token *script = inner_script(command);

        if (script)
            correct_script(rewrite, script, advice);
    }
    gf_rewrite_commit(rewrite);
}

/* Reports all that is wrong with the line as one problem. Returns whether it is bash as written. */
static bool advise(struct gf_advice *advice, const struct gf_words *words, bool ampersand,
                   struct gf_choices *defaults, struct gf_problems *problems)
{
    struct gf_rewrite rewrite = {
        .text = advice->line->text, .length = advice->line->length, .words = words};
    bool pasted = gf_correct_characters(&rewrite, advice);

    pasted |= correct_prompt(&rewrite, advice);
    gf_correct_placement(&rewrite, advice);
    gf_correct_variables(&rewrite, false, advice);
    correct_inner_scripts(&rewrite, advice);
    if (advice->kind && advice->foreign_variables)
        gf_correct_devices(&rewrite);
    if (rewrite.length && !advice->remedy.length)
        gf_advise_set_up(&rewrite, defaults, advice);
    if (rewrite.length && !advice->remedy.length)
        gf_advise_background(&rewrite, ampersand, advice);
    if (advice->kind) {
        gf_advice_report(advice, &rewrite, problems);
        gf_advice_free(advice);
        gf_rewrite_free(&rewrite);
    }
    return !pasted;
}

enum gf_verdict gf_lint(struct gf_line *line, struct gf_words *words, struct gf_choices *defaults,
                        struct gf_problems *problems)
{
    if (gf_refuse_foreign_line(line, problems))
        return GF_LINE_NOT_BASH;
    drop_comment(line, words, problems);

    bool ampersand = drop_ampersand(line, words);

    if (is_wait(line, words, problems))
        return GF_LINE_WAITS;
    if (refuse_fragment(line, words, problems) ||
        !advise(&(struct gf_advice){.line = line}, words, ampersand, defaults, problems))
        return GF_LINE_NOT_BASH;
    return ampersand ? GF_LINE_RUNS_IN_BACKGROUND : GF_LINE_RUNS;
}

void gf_lint_joined(struct gf_line *whole, uint32_t last_line, struct gf_problems *problems)
{
    struct gf_advice advice = {.line = whole, .last_line = last_line};
    GF_AUTO_WORDS(words);

    gf_words_split(&words, whole->text, whole->length);
    gf_problems_withdraw(problems, whole->number, last_line);
    gf_advice_blame(&advice, "not a whole command: each line is a task of its own");
    advise(&advice, &words, drop_ampersand(whole, &words), NULL, problems);
}

bool gf_lint_comment(const struct gf_line *line, struct gf_problems *problems)
{
    struct gf_advice advice = {.line = line};
    struct gf_rewrite rewrite = {.text = line->text, .length = line->length};

    if (!gf_correct_characters(&rewrite, &advice))
        return false;

    bool directive = strcasestr(line->text, "gpufarm") && gf_resembles_directive(rewrite.text);

    if (directive)
        gf_advice_report(&advice, &rewrite, problems);
    gf_advice_free(&advice);
    gf_rewrite_free(&rewrite);
    return directive;
}
