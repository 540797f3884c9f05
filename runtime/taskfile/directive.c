/* Directives are not shell: only blanks and quotes are special, so tag.shape=(3,4) needs none. */
#include "directive.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "gpufarm/base/text.h"
#include "lines.h"
#include "problems.h"

#define NAME "GPUFARM"
#define MARK "#" NAME
#define BLANKS " \t"

struct cursor {
    const char *at;
    char *out;
    char open_quote;
    bool saw_variable; /* a $ that a shell would have expanded */
};

static const char *const verbs[] = {"defaults", "task", "barrier"};

/* After a backslash in double quotes. */
static char read_escape(struct cursor *cursor)
{
    static const char written[] = "\\\"$nrt", meant[] = "\\\"$\n\r\t";
    const char *at = cursor->at;
    const char *known = *at ? strchr(written, *at) : NULL;

    if (known) {
        cursor->at++;
        return meant[known - written];
    }
    if (at[0] == 'x' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]) &&
        strncmp(at, "x00", 3) != 0) {
        cursor->at += 3;
        return (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
    }
    return '\\';
}

/* NULL at the end of the line or at a comment. */
static char *read_word(struct cursor *cursor)
{
    char *word = cursor->out;

    cursor->at += strspn(cursor->at, BLANKS);
    cursor->saw_variable = false;
    if (!*cursor->at || *cursor->at == '#')
        return NULL;
    while (*cursor->at && (cursor->open_quote || !isblank((unsigned char)*cursor->at))) {
        char byte = *cursor->at++, quote = cursor->open_quote;

        cursor->saw_variable |= byte == '$' && quote != '\'';
        if (quote ? byte == quote : byte == '"' || byte == '\'')
            cursor->open_quote = quote ? '\0' : byte;
        else if (byte == '\\' && quote == '"')
            *cursor->out++ = read_escape(cursor);
        else if (byte == '\\' && !quote && *cursor->at)
            *cursor->out++ = *cursor->at++;
        else
            *cursor->out++ = byte;
    }
    *cursor->out++ = '\0';
    return word;
}

static void read_settings(struct cursor *cursor, uint32_t line, struct gf_settings *settings,
                          struct gf_problems *problems)
{
    for (char *word; (word = read_word(cursor));) {
        char *equals = strchr(word, '=');

        if (cursor->open_quote) {
            gf_problem(problems, line, "a %c is never closed", cursor->open_quote);
        } else if (strcmp(word, "\\") == 0) {
            gf_problem(problems, line, "a directive cannot be continued: repeat " MARK " instead");
        } else if (!equals || equals == word) {
            gf_problem(problems, line,
                       "'%.200s' is not NAME=VALUE; a value with blanks in it needs quotes", word);
            return;
        } else if (cursor->saw_variable && gf_starts_with(word, "dir=")) {
            gf_problem(problems, line,
                       "directives expand no variables: start the command with cd \"%.200s\" &&",
                       equals + 1);
        } else {
            *equals = '\0';
            GF_PUSH(settings->list, (struct gf_setting){word, equals + 1, line});
        }
    }
}

static enum gf_directive read_barrier(struct cursor *cursor, uint32_t line,
                                      struct gf_problems *problems)
{
    const char *word = read_word(cursor);

    if (!word)
        return GF_DIRECTIVE_BARRIER;
    if (strcmp(word, "any") != 0 || read_word(cursor))
        gf_problem(problems, line,
                   "a barrier takes no options: write '" MARK " barrier' or '" MARK
                   " barrier any'");
    return GF_DIRECTIVE_BARRIER_ANY;
}

/* What follows "gpufarm" in a comment that starts with it, however it is spelt; or NULL. */
static const char *after_mark(const char *comment)
{
    const char *name = comment + 1 + strspn(comment + 1, BLANKS);
    size_t length = strlen(NAME);

    if (strncasecmp(name, NAME, length) != 0 || !strchr(BLANKS ":", name[length]))
        return NULL;
    return name + length + strspn(name + length, BLANKS ":");
}

/* "# gpufarm task file for the sweep" is prose; "# gpufarm task gpus=2" is not. */
bool gf_resembles_directive(const char *comment)
{
    const char *verb = after_mark(comment);

    if (!verb || gf_starts_with(comment, MARK))
        return verb != NULL;

    size_t length = strcspn(verb, BLANKS);
    const char *rest = verb + length + strspn(verb + length, BLANKS);

    if (strncasecmp(verb, "barrier", strlen("barrier")) == 0)
        return !*rest || gf_starts_with(rest, "any");
    return (strncasecmp(verb, "task", length) == 0 || strncasecmp(verb, "defaults", length) == 0) &&
           rest[strcspn(rest, BLANKS "=")] == '=';
}

static void unknown_verb(const char *verb, const struct gf_line *line, struct gf_problems *problems)
{
    const char *meant = gf_likely_meant(verb, verbs, GF_COUNT(verbs));

    if (meant)
        gf_problem(problems, line->number, "unknown directive '%s'; did you mean %s?", verb, meant);
    else if (strchr(verb, '='))
        gf_problem(problems, line->number,
                   "options follow 'task', for the next command, or 'defaults', for all later "
                   "ones; write: " MARK " task %s",
                   after_mark(line->text));
    else
        gf_problem(problems, line->number,
                   "unknown directive '%.200s'; there are defaults, task and barrier", verb);
}

enum gf_directive gf_directive_read(const struct gf_line *line, struct gf_settings *settings,
                                    struct gf_problems *problems)
{
    if (!gf_starts_with(line->text, MARK) || !strchr(BLANKS, line->text[strlen(MARK)])) {
        if (gf_resembles_directive(line->text))
            gf_problem(problems, line->number,
                       "this directive would be skipped as a comment; start it with ## to switch "
                       "it off, or write: " MARK " %s",
                       after_mark(line->text));
        return GF_DIRECTIVE_NONE;
    }

    struct cursor cursor = {.at = line->text + strlen(MARK),
                            .out = gf_arena_alloc(&settings->texts, line->length)};
    const char *verb = read_word(&cursor);
    bool for_task = gf_same_text(verb, "task");

    if (for_task || gf_same_text(verb, "defaults")) {
        read_settings(&cursor, line->number, settings, problems);
        return for_task ? GF_DIRECTIVE_TASK : GF_DIRECTIVE_DEFAULTS;
    }
    if (gf_same_text(verb, "barrier"))
        return read_barrier(&cursor, line->number, problems);
    unknown_verb(verb ? verb : "", line, problems);
    return GF_DIRECTIVE_NONE;
}
