/* Finds lines that only prepare a shell, in the belief that later lines share it. */
#include <string.h>

#include "gpufarm/buffer.h"
#include "gpufarm/text.h"
#include "lines.h"
#include "lint.h"
#include "problems.h"

enum role {
    WORKS,
    PREPARES,
    ASSISTS, /* often comes before a preparation, as in "mkdir -p out && cd out" */
};

static bool writes_a_file(const struct gf_command *command)
{
    for (const struct gf_token *token = command->first; token < command->end; token++) {
        if (token->kind == GF_TOKEN_REDIRECTION && strchr(token->op, '>') &&
            strcmp(token->op, ">&") != 0 && strcmp(token->text, "/dev/null") != 0)
            return true;
    }
    return false;
}

/* With arguments, a sourced script is taken for work unless its name says otherwise. */
static bool sources_settings(const struct gf_command *command, const struct gf_token *script)
{
    const char *name = basename(script->text);

    return !gf_next_word(command, script) || strstr(name, "activate") || strstr(name, "env") ||
           strstr(name, "setup") || strstr(name, "vars");
}

static bool prepares(const struct gf_command *command, const char *name)
{
    const struct gf_token *first = gf_next_word(command, command->program);
    const struct gf_token *operand = gf_skip_options(command, command->program, "");
    const char *verb = operand ? operand->text : "";

    if (gf_listed("cd pushd popd", name))
        return true;
    if (!first)
        return false; /* most of these then print the present state */
    if (gf_listed("source .", name))
        return sources_settings(command, first);
    if (gf_listed("module ml", name))
        return operand && !gf_listed("list avail av spider show display whatis help", verb);
    if (gf_listed("conda mamba micromamba spack", name))
        return gf_listed("activate deactivate load unload", verb) ||
               (strcmp(verb, "env") == 0 && operand + 1 < command->end &&
                strcmp(operand[1].text, "activate") == 0);
    if (strcmp(name, "eval") == 0)
        return strstr(verb, " hook") || strstr(verb, " init ");
    return strcmp(name, "set") == 0 || operand;
}

static enum role role_of(const struct gf_command *command)
{
    static const char preparers[] =
        "cd pushd popd source . export unset declare typeset readonly alias set shopt trap ulimit "
        "umask eval module ml conda mamba micromamba spack workon";
    const char *name = command->program ? command->program->text : NULL;

    if (!name)
        return command->first->kind == GF_TOKEN_ASSIGNMENT && !writes_a_file(command) ? PREPARES
                                                                                      : WORKS;
    if (strcmp(name, "exec") == 0) /* with no program, it redirects the shell itself */
        return gf_next_word(command, command->program) ? WORKS : PREPARES;
    if (!gf_listed(preparers, name))
        return gf_listed("mkdir test [", name) ? ASSISTS : WORKS;
    if (writes_a_file(command) || gf_listed("| (", command->then))
        return WORKS;
    return prepares(command, name) ? PREPARES : WORKS;
}

static bool only_prepares(const struct gf_words *words)
{
    enum role role = WORKS;
    bool fallback = false;

    for (struct gf_command command = {0}; gf_next_command(words, &command);) {
        if (!(fallback && gf_listed("exit return true :", gf_program_name(&command))))
            role = role_of(&command);
        if (role == WORKS)
            return false;
        fallback = strcmp(command.then, "||") == 0;
    }
    return role == PREPARES;
}

static bool only_defines_function(const struct gf_words *words)
{
    const struct gf_token *tokens = words->tokens.items, *end = tokens + words->tokens.count;
    int depth = 0;

    if (words->plain || words->tokens.count < 4 ||
        (strcmp(tokens[0].text, "function") != 0 &&
         !(tokens[0].kind == GF_TOKEN_WORD && gf_starts_with(tokens[1].text, "(") &&
           tokens[1].kind == GF_TOKEN_OPERATOR)))
        return false;
    for (const struct gf_token *token = tokens; token < end; token++) {
        if (token->kind != GF_TOKEN_KEYWORD)
            continue;
        depth += strcmp(token->text, "{") == 0;
        if (strcmp(token->text, "}") == 0 && !--depth)
            return token + 1 == end;
    }
    return false;
}

bool gf_refuse_set_up(const struct gf_line *line, const struct gf_words *words,
                      struct gf_problems *problems)
{
    const struct gf_token *tokens = words->tokens.items;
    struct gf_buffer advice = {0};

    if (only_defines_function(words))
        gf_buffer_add_text(&advice, ", followed by export -f NAME");
    else if (words->open || !only_prepares(words))
        return false;
    else if (words->tokens.count == 2 && strcmp(tokens->text, "cd") == 0 && tokens[1].literal)
        gf_buffer_printf(&advice, ", or write: #GPUFARM defaults dir=%.*s",
                         (int)(tokens[1].end - tokens[1].start), line->text + tokens[1].start);
    else if (gf_listed("source .", tokens->text))
        gf_buffer_add_text(&advice, "; if the script is itself the work, run it with bash");
    else
        gf_buffer_printf(&advice, ", or before each command: %.*s && COMMAND", (int)line->length,
                         line->text);
    gf_problem(problems, line->number,
               "'%.*s' cannot affect later lines, since each has a shell of its own: put it in the "
               "job script, before gpufarm%s",
               (int)GF_MIN(line->length, 200), line->text, advice.data);
    gf_buffer_free(&advice);
    return true;
}
