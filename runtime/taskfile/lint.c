#include "lint.h"

#include <string.h>

#include "directive.h"
#include "foreign.h"
#include "gpufarm/text.h"
#include "lines.h"
#include "problems.h"

static bool is_operator(const struct gf_token *token, const char *text)
{
    return token->kind == GF_TOKEN_OPERATOR && strcmp(token->text, text) == 0;
}

static struct gf_token *last_token(const struct gf_words *words)
{
    return &words->tokens.items[words->tokens.count - 1];
}

static void drop_last_token(struct gf_line *line, struct gf_words *words)
{
    words->tokens.count--;
    line->length = last_token(words)->end;
}

/* Whether a & at the line's own level, outside any group or loop, leaves something running. */
static bool backgrounds_another(const struct gf_words *words)
{
    bool running = false;
    int depth = 0;

    for (const struct gf_token *token = words->tokens.items; token < last_token(words); token++) {
        if (token->kind == GF_TOKEN_OPERATOR || token->kind == GF_TOKEN_KEYWORD) {
            depth += gf_listed("( { do if", token->text) - gf_listed(") } done fi", token->text);
            running |= !depth && is_operator(token, "&");
        } else if (strcmp(token->text, "wait") == 0) {
            running = false;
        }
    }
    return running;
}

/* Leaves a & that bash would refuse, as in "a && &", for bash to report. */
static void drop_ampersand(struct gf_line *line, struct gf_words *words,
                           struct gf_problems *problems)
{
    const struct gf_token *last = last_token(words);

    if (words->tokens.count < 2 || !is_operator(last, "&") ||
        (last[-1].kind == GF_TOKEN_OPERATOR && !is_operator(last - 1, ")")))
        return;
    if (backgrounds_another(words))
        gf_problem(problems, line->number,
                   "the task would end, and be cleared away, while these commands still run: give "
                   "each a line of its own, or write: %.*s wait",
                   (int)last->end, line->text);
    drop_last_token(line, words);
}

/* What scripts put after a background command would here end the task at once. */
static void refuse_abandoned_work(const struct gf_line *line, const struct gf_words *words,
                                  struct gf_problems *problems)
{
    const struct gf_token *last = last_token(words);

    if (words->tokens.count < 3 || !is_operator(last - 1, "&"))
        return;
    if (last->kind == GF_TOKEN_KEYWORD && strcmp(last->text, "done") == 0)
        gf_problem(problems, line->number,
                   "the task would end, and be cleared away, while the loop's commands still run: "
                   "give each a line of its own, or write: %.*s; wait",
                   (int)line->length, line->text);
    else if (last->kind == GF_TOKEN_ASSIGNMENT && strstr(last->text, "$!"))
        gf_problem(problems, line->number,
                   "gpufarm runs each line in the background and waits for it; write: %.*s",
                   (int)last[-2].end, line->text);
}

/* Signs that a line is a fragment, or was copied from a web page. */
static bool refuse_stray_text(const struct gf_line *line, const struct gf_words *words,
                              struct gf_problems *problems)
{
    const struct gf_token *first = words->tokens.items, *last = last_token(words);
    const char *text = line->text;
    size_t number = line->number;

    if (text[last->start] == '\\' && last->end == last->start + 2 && strchr(" \t", *last->text))
        gf_problem(problems, number,
                   "blanks follow the backslash: remove them to continue the line, or write ' ' "
                   "for an argument that is a blank");
    else if (text[0] == '-')
        gf_problem(problems, number,
                   "the line starts with an option: end the line above with \\, and leave no "
                   "comment or empty line between them");
    else if (text[0] == '$' && first->end == 1 && first < last)
        gf_problem(problems, number, "the line starts with a prompt; write: %s",
                   text + first[1].start);
    else if (!first->quoted &&
             (strstr(first->text, "\xc2\xa0") || strstr(first->text, "\xe2\x80\x8b")))
        gf_problem(problems, number,
                   "'%.100s' holds a no-break or zero-width space, which bash takes for a letter: "
                   "type it again",
                   first->text);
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

    bool alone = command.end + (strcmp(command.then, ";") == 0) > last_token(words);

    if (!alone || gf_next_word(&command, command.program))
        gf_problem(problems, line->number,
                   "a task cannot wait for other lines' processes: put wait alone on its line to "
                   "wait for all earlier tasks, or use after= to wait for some");
    return true;
}

static bool refuse_in_commands(const struct gf_line *line, const struct gf_words *words,
                               struct gf_problems *problems)
{
    bool placed = gf_refuse_placement(line, words, problems);

    return gf_refuse_foreign_variables(line, words, problems) || placed;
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

static void lint_inner_scripts(const struct gf_line *line, const struct gf_words *words,
                               struct gf_problems *problems)
{
    struct gf_words inner_words = {0};

    for (struct gf_command command = {0}; gf_next_command(words, &command);) {
        const struct gf_token *script = inner_script(command);

        if (!script)
            continue;

        struct gf_line inner = {script->text, strlen(script->text), line->number};

        gf_words_split(&inner_words, inner.text, inner.length);
        refuse_in_commands(&inner, &inner_words, problems);
    }
    gf_words_free(&inner_words);
}

enum gf_verdict gf_lint(struct gf_line *line, struct gf_words *words, struct gf_problems *problems)
{
    const struct gf_token *last = last_token(words);

    if (gf_refuse_foreign_line(line, problems))
        return GF_LINE_NOT_BASH;
    line->length = last->end;
    if (last->kind == GF_TOKEN_COMMENT) {
        if (gf_resembles_directive(last->text))
            gf_problem(problems, line->number,
                       "a directive needs a line of its own, above its command: %s", last->text);
        drop_last_token(line, words);
    }
    drop_ampersand(line, words, problems);
    if (is_wait(line, words, problems))
        return GF_LINE_WAITS;
    if (refuse_stray_text(line, words, problems))
        return GF_LINE_NOT_BASH;
    refuse_abandoned_work(line, words, problems);
    if (!refuse_in_commands(line, words, problems) && !gf_refuse_set_up(line, words, problems) &&
        strstr(line->text, "sh -"))
        lint_inner_scripts(line, words, problems);
    return GF_LINE_RUNS;
}
