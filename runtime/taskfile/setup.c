/* Finds lines that only prepare a shell, in the belief that later lines share it. */
#include <limits.h>
#include <string.h>

#include "advice.h"
#include "choices.h"
#include "gpufarm/base/text.h"
#include "rewrite.h"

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
        depth += gf_is_grammar(token, "{");
        if (gf_is_grammar(token, "}") && !--depth)
            return token + 1 == end;
    }
    return false;
}

/* What becomes of a preparation that is moved to the job script, from best to worst. */
enum reach {
    INHERITED,
    IF_EXPORTED,
    LOST, /* it stays in that script's shell; or, as a cd, hides the task file from gpufarm */
};

static enum reach reach_of(const struct gf_command *command)
{
    const char *name = gf_program_name(command);
    const struct gf_token *operand = gf_next_word(command, command->program);

    for (const struct gf_token *token = command->first; token < command->end; token++) {
        /* No array can be exported, and a task's own variables are not set yet. */
        if (!token->literal && (strstr(token->text, "=(") || strstr(token->text, "GPUFARM_")))
            return LOST;
    }
    if (gf_listed("cd pushd popd set shopt trap alias exec", name))
        return LOST;
    if (gf_listed("source .", name))
        return operand && strstr(operand->text, "activate") ? INHERITED : IF_EXPORTED;
    return !*name || gf_listed("declare typeset readonly", name) ? IF_EXPORTED : INHERITED;
}

/* 'length' leaves out a final semicolon. */
static void add_job_script_form(const struct gf_rewrite *line, int length, struct gf_buffer *out)
{
    const struct gf_words *words = line->words;
    const struct gf_token *first = words->tokens.items;
    enum reach reach = INHERITED;

    if (only_defines_function(words)) {
        gf_buffer_printf(out, "%.*s; export -f %s", length, line->text,
                         first[strcmp(first->text, "function") == 0].text);
        return;
    }
    for (struct gf_command command = {0}; gf_next_command(words, &command);)
        reach = GF_MAX(reach, reach_of(&command));
    if (reach == INHERITED)
        gf_buffer_printf(out, "%.*s", length, line->text);
    else if (reach == IF_EXPORTED && first->end == (size_t)length)
        gf_buffer_printf(out, "export %.*s", length, line->text);
    else if (reach == IF_EXPORTED)
        gf_buffer_printf(out, "set -a; %.*s; set +a", length, line->text);
}

/* A command must not start after a cd or a module that failed, but must after a test that did. */
static const char *joint_before_command(const struct gf_words *words)
{
    const char *joint = ";";

    for (struct gf_command command = {0}; gf_next_command(words, &command);) {
        const char *name = gf_program_name(&command);

        if (gf_listed("test [", name) || strcmp(words->tokens.items->text, "[[") == 0)
            return ";";
        if (gf_listed("cd pushd module ml conda mamba micromamba spack workon", name))
            joint = " &&";
    }
    return joint;
}

static void advise_moving(const struct gf_rewrite *line, struct gf_buffer *remedy)
{
    const struct gf_token *last = gf_last_token(line->words);
    int length = (int)last[-gf_is_grammar(last, ";")].end;
    GF_AUTO_BUFFER(moved);

    if (gf_listed("source .", line->words->tokens.items->text))
        gf_buffer_add_text(remedy, "if the script is itself the work, run it with bash; ");
    add_job_script_form(line, length, &moved);
    if (moved.length)
        gf_buffer_printf(remedy,
                         "if it is meant for every task, put '%s' in the job script, before "
                         "gpufarm; otherwise, ",
                         moved.data);
    gf_buffer_printf(remedy, "for each command that needs it, write: %.*s%s COMMAND", length,
                     line->text, joint_before_command(line->words));
}

/* Follows a cd as bash does, in which .. takes back the last step. */
static void change_directory(struct gf_choices *defaults, const char *path)
{
    GF_AUTO_BUFFER(dir);

    gf_buffer_add_text(&dir, *path == '/' ? "/" : "");
    if (!strchr("/~", *path) && defaults->options.dir && strcmp(defaults->options.dir, ".") != 0)
        gf_buffer_add_text(&dir, defaults->options.dir);
    for (size_t length; *path; path += length + (path[length] == '/')) {
        const char *last = basename(dir.data);

        length = strcspn(path, "/");
        if (length == 2 && gf_starts_with(path, "..") && *last && !gf_listed(".. ~", last))
            dir.data[dir.length = last - dir.data - (last > dir.data + 1)] = '\0';
        else if (length > (*path == '.'))
            gf_buffer_printf(&dir, "%s%.*s", *last ? "/" : "", (int)length, path);
    }
    if (dir.length < PATH_MAX)
        defaults->options.dir = gf_strings_keep(defaults->texts, dir.length ? dir.data : ".");
}

static void advise_directory(const struct gf_words *words, struct gf_choices *defaults,
                             struct gf_buffer *remedy)
{
    bool only_moves = true, makes = false;

    for (struct gf_command command = {0}; gf_next_command(words, &command);) {
        const char *name = gf_program_name(&command);
        const struct gf_token *path = gf_next_word(&command, command.program);

        if (strcmp(name, "popd") == 0 || (strcmp(name, "cd") == 0 && path && *path->text == '-')) {
            gf_buffer_add_text(remedy, "name the folder in which later tasks start, with "
                                       "#GPUFARM defaults dir=DIR");
            return;
        }
        if (gf_listed("cd pushd", name))
            change_directory(defaults, path ? path->text : "~");
        else
            only_moves &= gf_listed("exit return mkdir", name);
        makes |= strcmp(name, "mkdir") == 0;
    }
    if (only_moves && defaults->options.dir && !strpbrk(defaults->options.dir, "$`*?")) {
        gf_buffer_printf(remedy, "%swrite: #GPUFARM defaults dir=",
                         makes ? "make the folder in the job script, and " : "");
        gf_add_quoted(remedy, defaults->options.dir);
    }
}

void gf_advise_set_up(const struct gf_rewrite *rewrite, struct gf_choices *defaults,
                      struct gf_advice *advice)
{
    const struct gf_words *words = rewrite->words;
    const struct gf_token *first = words->tokens.items;
    struct gf_buffer *remedy = &advice->remedy;

    if (!only_defines_function(words) && (words->open || !only_prepares(words)))
        return;
    gf_advice_blame(advice, "'%.*s' cannot affect later lines, since each has a shell of its own",
                    (int)GF_MIN(rewrite->length, 200), rewrite->text);
    if (strcmp(first->text, "alias") == 0)
        gf_buffer_add_text(remedy, "tasks have no aliases, so write the command out");
    else if (strcmp(first->text, "exec") == 0)
        gf_buffer_add_text(remedy, "gpufarm keeps each task's output, so remove the line");
    else if (first->kind == GF_TOKEN_ASSIGNMENT && strstr(first->text, "$!"))
        gf_buffer_add_text(remedy, "gpufarm waits for each task, so remove the line");
    else if (words->tokens.count == 3 && gf_starts_with(rewrite->text, "set -o pipefail"))
        gf_buffer_add_text(remedy, "a task fails with any stage of its pipe, so remove the line");
    else if (defaults)
        advise_directory(words, defaults, remedy);
    if (!remedy->length)
        advise_moving(rewrite, remedy);
}
