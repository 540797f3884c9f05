/* Reads one word: its quotes, escapes and substitutions. */
#include <string.h>

#include "lexer.h"

enum byte_class { ORDINARY, ENDS_WORD, SPECIAL };

static const unsigned char classes[256] = {
    [0] = ENDS_WORD,   [' '] = ENDS_WORD, ['\t'] = ENDS_WORD, ['\n'] = ENDS_WORD, [';'] = ENDS_WORD,
    ['&'] = ENDS_WORD, ['|'] = ENDS_WORD, [')'] = ENDS_WORD,  ['('] = SPECIAL,    ['<'] = SPECIAL,
    ['>'] = SPECIAL,   ['\''] = SPECIAL,  ['"'] = SPECIAL,    ['\\'] = SPECIAL,   ['$'] = SPECIAL,
    ['`'] = SPECIAL,   ['*'] = SPECIAL,   ['?'] = SPECIAL,    ['['] = SPECIAL,    ['{'] = SPECIAL,
    ['~'] = SPECIAL,
};

/* Stands on the stack of closers for the quote that ends $'...', where backslashes escape. */
#define ANSI_QUOTE 'a'

size_t gf_name_length(const char *text)
{
    size_t length = 0;

    for (;; length++) {
        char byte = text[length];
        bool letter = ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') || byte == '_';

        if (!letter && !(length && byte >= '0' && byte <= '9'))
            return length;
    }
}

static void note_variable(struct gf_lexer *lexer, const char *dollar, bool deferred)
{
    const char *name = dollar + 1;

    if (*name == '{')
        name += name[1] == '#' || name[1] == '!' ? 2 : 1;

    size_t length = gf_name_length(name);

    if (length)
        GF_PUSH(lexer->words->variables, (struct gf_mention){name, length, deferred});
}

static void copy(struct gf_lexer *lexer, size_t size)
{
    while (size--)
        *lexer->out++ = *lexer->at++;
}

static void leave_open(struct gf_lexer *lexer, char closer)
{
    if (!lexer->words->open)
        lexer->words->open = closer == ANSI_QUOTE ? '\'' : closer;
}

/* The closer of whatever 'at' opens inside a construct that 'inside' closes, or 0. */
static char opened_by(const char *at, char inside)
{
    if (inside == '\'' || inside == ANSI_QUOTE || inside == '`')
        return 0;
    if (at[0] == '$' && (at[1] == '(' || at[1] == '{'))
        return at[1] == '(' ? ')' : '}';
    if (at[0] == '`')
        return '`';
    if (inside == '"')
        return 0;
    if (at[0] == '$' && at[1] == '\'')
        return ANSI_QUOTE;
    if (at[0] == '(' && inside == ')')
        return ')';
    return at[0] == '\'' || at[0] == '"' ? at[0] : 0;
}

/* The stack is explicit, so that no depth of nesting can overflow the real one. */
void gf_read_nested(struct gf_lexer *lexer, size_t opener_length, char closer)
{
    struct gf_words *words = lexer->words;

    words->plain &= closer == '}' || closer == ANSI_QUOTE;
    words->closers.count = 0;
    GF_PUSH(words->closers, closer);
    copy(lexer, opener_length);
    while (words->closers.count && *lexer->at) {
        const char *at = lexer->at;
        char inside = words->closers.items[words->closers.count - 1];
        char opened = opened_by(at, inside);
        bool escaped = at[0] == '\\' && at[1] && inside != '\'';

        if (at[escaped] == '$')
            note_variable(lexer, at + escaped, escaped || inside == '\'' || inside == ANSI_QUOTE);
        if (*at == (inside == ANSI_QUOTE ? '\'' : inside)) {
            words->closers.count--;
            copy(lexer, 1);
        } else if (opened) {
            words->plain = false;
            GF_PUSH(words->closers, opened);
            copy(lexer, *at == '$' ? 2 : 1);
        } else {
            words->plain &= !strchr("\\([\n", *at) || inside == ANSI_QUOTE;
            copy(lexer, escaped ? 2 : 1);
        }
    }
    if (words->closers.count)
        leave_open(lexer, words->closers.items[words->closers.count - 1]);
}

/* At a $ or a backquote. 'inside' is '"' or 0. */
static void read_expansion(struct gf_lexer *lexer, struct gf_token *token, char inside)
{
    const char *at = lexer->at;
    char closer = opened_by(at, inside);

    token->literal = false;
    if (*at == '$')
        note_variable(lexer, at, false);
    if (closer) {
        gf_read_nested(lexer, *at == '$' ? 2 : 1, closer);
    } else {
        bool pid = at[1] == '$';

        lexer->words->plain &= at[1] != '[' && !(pid && opened_by(at + 1, inside));
        copy(lexer, pid ? 2 : 1);
    }
}

static void read_escape(struct gf_lexer *lexer, struct gf_token *token)
{
    char escaped = *++lexer->at;

    if (escaped == '\n') {
        /* Bash joins the lines first, which can form operators and expansions unseen here. */
        lexer->words->plain = false;
        lexer->at++;
    } else if (escaped) {
        if (escaped == '$')
            note_variable(lexer, lexer->at, true);
        token->quoted = true;
        copy(lexer, 1);
    } else {
        leave_open(lexer, '\\');
    }
}

static void read_quoted(struct gf_lexer *lexer, struct gf_token *token)
{
    char quote = *lexer->at++;

    token->quoted = true;
    for (char byte; (byte = *lexer->at) && byte != quote;) {
        if (quote == '"' && (byte == '$' || byte == '`')) {
            read_expansion(lexer, token, quote);
        } else if (quote == '"' && byte == '\\' && lexer->at[1] &&
                   strchr("$`\"\\\n", lexer->at[1])) {
            read_escape(lexer, token);
        } else {
            if (byte == '$')
                note_variable(lexer, lexer->at, true);
            copy(lexer, 1);
        }
    }
    if (*lexer->at)
        lexer->at++;
    else
        leave_open(lexer, quote);
}

/* Returns false when the byte turns out to end the word. */
static bool read_special(struct gf_lexer *lexer, struct gf_token *token)
{
    const char *at = lexer->at;
    char before = lexer->out > token->text ? lexer->out[-1] : '\0';

    switch (*at) {
    case '\'':
    case '"':
        read_quoted(lexer, token);
        return true;
    case '\\':
        read_escape(lexer, token);
        return true;
    case '$':
    case '`':
        read_expansion(lexer, token, 0);
        return true;
    case '<':
    case '>':
    case '(':
        /* Only a process substitution or an array's value goes on. */
        if (*at == '(' ? before != '=' : at[1] != '(')
            return false;
        token->literal = false;
        gf_read_nested(lexer, *at == '(' ? 1 : 2, ')');
        return true;
    default:
        token->literal &= *at == '~' && before && before != '=' && before != ':';
        copy(lexer, 1);
        return true;
    }
}

void gf_read_word(struct gf_lexer *lexer, struct gf_token *token)
{
    do {
        const char *at = lexer->at;
        char *out = lexer->out;

        while (classes[(unsigned char)*at] == ORDINARY)
            *out++ = *at++;
        lexer->at = at;
        lexer->out = out;
    } while (classes[(unsigned char)*lexer->at] == SPECIAL && read_special(lexer, token));
}
