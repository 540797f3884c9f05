/* Reads a line as bash would, and gives up on anything whose meaning is not certain. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/env.h"
#include "gpufarm/base/text.h"
#include "gpufarm/worker/direct.h"

/* Each costs a search of the environment or an open file. */
#define MAX_ASSIGNMENTS 256
#define MAX_REDIRECTIONS 16
#define MAX_VARIABLES 256

static const char needs_shell[] = "its line needs a shell";

static const char builtins[] =
    ". : [ alias bg bind break builtin caller cd command compgen complete compopt continue declare "
    "dirs disown echo enable eval exec exit export false fc fg getopts hash help history jobs kill "
    "let local logout mapfile popd printf pushd pwd read readarray readonly return set shift shopt "
    "source suspend test times trap true type typeset ulimit umask unalias unset wait";

/* Bash acts on these, or gives them values of its own. */
static const char shell_variables[] =
    "BASH BASHOPTS BASHPID BASH_ALIASES BASH_ARGC BASH_ARGV BASH_ARGV0 BASH_CMDS BASH_COMMAND "
    "BASH_COMPAT BASH_EXECUTION_STRING BASH_LINENO BASH_SOURCE BASH_SUBSHELL BASH_VERSINFO "
    "BASH_VERSION BASH_XTRACEFD COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS EXECIGNORE "
    "FUNCNAME GROUPS HISTCMD IFS LINENO OPTERR OPTIND PIPESTATUS POSIXLY_CORRECT POSIX_PEDANTIC "
    "PPID PS4 RANDOM SECONDS SHELLOPTS SRANDOM";

/* These may be inherited, but a line that sets or reads one is left to bash. */
static const char managed_variables[] = "_ BASH_ENV EUID OLDPWD PATH PS1 PS2 PWD SHLVL UID";

static const char *name_of(struct gf_line *line, const char *text)
{
    return gf_arena_copy(&line->texts, text, gf_name_length(text));
}

static bool is_special(const char *name)
{
    return gf_listed(shell_variables, name) || gf_listed(managed_variables, name);
}

static const char **find_entry(const struct gf_line *line, const char *name)
{
    size_t length = strlen(name);

    for (size_t i = 0; i < line->envp.count; i++) {
        const char *entry = line->envp.items[i];

        if (entry[0] == name[0] && strncmp(entry, name, length) == 0 && entry[length] == '=')
            return &line->envp.items[i];
    }
    return NULL;
}

/* Accepts only a value that neither splitting nor globbing could change. */
static bool add_value(struct gf_line *line, const char *name, const struct gf_env *env)
{
    const char *value = gf_env_get(env, name);
    const char **entry = find_entry(line, name);

    if (!value || !*value || strpbrk(value, " \t\n*?[(\\") || is_special(name))
        return false;
    gf_buffer_add_text(&line->scratch, value);

    /* Whether a word sees the line's own assignment depends on its place. */
    return entry && strcmp(*entry + strlen(name) + 1, value) == 0;
}

/* Knows $NAME, ${NAME}, double quotes and a leading ~/. Returns NULL for anything else. */
static const char *expand(struct gf_line *line, const char *command, const struct gf_token *token,
                          const struct gf_env *env)
{
    const char *at = command + token->start, *end = command + token->end;

    if (token->literal)
        return token->text;
    if (token->kind == GF_TOKEN_REDIRECTION) {
        at += strspn(at, "0123456789") + strlen(token->op);
        at += strspn(at, " \t");
    }
    gf_buffer_clear(&line->scratch);
    if (gf_starts_with(at, "~/") && add_value(line, "HOME", env))
        at++;
    while (at < end) {
        if (*at == '$') {
            bool braced = at[1] == '{';
            const char *name = name_of(line, at + 1 + braced);

            at += 1 + braced + strlen(name);
            if (!*name || (braced && *at++ != '}') || !add_value(line, name, env))
                return NULL;
        } else if (strchr("'\\`*?[{~", *at)) {
            return NULL;
        } else if (*at++ != '"') {
            gf_buffer_add_char(&line->scratch, at[-1]);
        }
    }
    return gf_arena_copy(&line->texts, line->scratch.data, line->scratch.length);
}

static bool assign(struct gf_line *line, const char *assignment)
{
    const char *name = name_of(line, assignment);
    const char **entry = find_entry(line, name);

    if (entry)
        *entry = assignment;
    else
        GF_PUSH(line->envp, assignment);
    return assignment[strlen(name)] == '=' && !is_special(name);
}

static bool redirect(struct gf_line *line, const struct gf_token *token, const char *target)
{
    const char *op = token->op + (token->op[0] == '&');
    struct gf_redirection redirection = {.fd = token->fd >= 0 ? token->fd : *op == '>'};

    if (strcmp(op, ">&") == 0 && token->literal && !token->quoted && gf_listed("1 2", target)) {
        redirection.source = *target - '0';
    } else if (gf_listed("< > >| >>", op)) {
        int writing = O_WRONLY | O_CREAT | (op[1] == '>' ? O_APPEND : O_TRUNC);

        redirection.path = target;
        redirection.flags = *op == '<' ? O_RDONLY : writing;
    } else {
        return false;
    }
    GF_PUSH(line->redirections, redirection);
    if (token->op[0] == '&')
        GF_PUSH(line->redirections, (struct gf_redirection){.fd = 2, .source = 1});

    /* /dev/stdout, /dev/tcp and the like mean something else to another process. */
    bool relative_to_opener =
        gf_starts_with(target, "/proc/") ||
        (gf_starts_with(target, "/dev/") && !gf_starts_with(target, "/dev/shm/") &&
         strcmp(target, "/dev/null") != 0);

    return redirection.fd < GF_STREAMS && !relative_to_opener &&
           line->redirections.count <= MAX_REDIRECTIONS;
}

/* Returns false when a variable would change what bash does. */
static bool inherit(struct gf_line *line, const struct gf_env *env)
{
    for (size_t i = 0; i < env->entries.count; i++) {
        const char *entry = env->entries.items[i];

        /* A job has hundreds of variables, and nearly all are cleared by their first letters. */
        char initials[] = {entry[0], entry[0] ? entry[1] : '\0', '\0'};

        if (*initials &&
            strstr("_= BA CO DI EP EX FU GR HI IF LI OP PI PO PP PS PW RA SE SH SR", initials)) {
            const char *name = name_of(line, entry);

            if (gf_listed(shell_variables, name))
                return false;
            if (gf_listed("_ PS1 PS2 PWD", name) && entry[strlen(name)] == '=')
                continue;
        }
        GF_PUSH(line->envp, entry);
    }
    return true;
}

/* Vendors have exported functions as BASH_FUNC_name%% and as BASH_FUNC_name(). */
static bool is_function(const struct gf_line *line, const char *name)
{
    static const char prefix[] = "BASH_FUNC_";

    for (size_t i = 0; i < line->envp.count; i++) {
        const char *entry = line->envp.items[i];

        if (*entry == *prefix && gf_starts_with(entry, prefix) &&
            gf_starts_with(entry + strlen(prefix), name) &&
            strchr("%(", entry[strlen(prefix) + strlen(name)]))
            return true;
    }
    return false;
}

static bool read_tokens(struct gf_line *line, const char *command, const struct gf_env *env)
{
    for (size_t i = 0; i < line->words.tokens.count; i++) {
        const struct gf_token *token = &line->words.tokens.items[i];

        if (token->kind == GF_TOKEN_COMMENT)
            continue;

        const char *text = expand(line, command, token, env);

        if (!text || token->kind == GF_TOKEN_OPERATOR)
            return false;
        if (token->kind == GF_TOKEN_WORD)
            GF_PUSH(line->argv, text);
        else if (token->kind == GF_TOKEN_REDIRECTION ? !redirect(line, token, text)
                                                     : i >= MAX_ASSIGNMENTS || !assign(line, text))
            return false;
    }
    return line->argv.count > 0;
}

const char *gf_line_read(struct gf_line *line, const char *command, const struct gf_env *env)
{
    line->argv.count = line->envp.count = line->redirections.count = 0;
    gf_arena_reset(&line->texts);
    gf_words_split(&line->words, command, strlen(command));
    if (!line->words.plain || line->words.variables.count > MAX_VARIABLES)
        return needs_shell;
    if (!inherit(line, env))
        return "the environment sets one of bash's own variables, such as SHELLOPTS";
    if (!read_tokens(line, command, env))
        return needs_shell;

    const char *program = line->argv.items[0];

    if (!*program || *program == '%' || gf_listed(builtins, program) || is_function(line, program))
        return needs_shell;
    GF_PUSH(line->argv, NULL);
    GF_PUSH(line->envp, NULL);
    line->argv.count--;
    line->envp.count--;
    return NULL;
}

void gf_line_free(struct gf_line *line)
{
    free(line->argv.items);
    free(line->envp.items);
    free(line->redirections.items);
    gf_words_free(&line->words);
    gf_arena_free(&line->texts);
    gf_buffer_free(&line->scratch);
}
