/* Reads a line's tokens, and follows just enough of bash's grammar to tell their kinds apart. */
#include "gpufarm/tasks/words.h"

#include <stdlib.h>
#include <string.h>

#include "lexer.h"

#define MAX_FD_DIGITS 4

enum place {
    LIST_START,    /* a command may come */
    AFTER_JOINT,   /* a command must come: after && || | */
    PREFIX,        /* after assignments or redirections */
    ARGUMENTS,     /* after a command's first word */
    LOOP_HEADER,   /* from for or select to the next operator */
    CASE_PATTERN,  /* from case or ;; to ) */
    FUNCTION_NAME, /* after function */
    CONDITION,     /* from [[ to ]] */
};

int gf_listed(const char *list, const char *word)
{
    size_t length = strlen(word);
    int count = 0;

    if (!length || strchr(word, ' '))
        return 0;
    for (const char *at = list; (at = strstr(at, word)); at += length)
        count += (at == list || at[-1] == ' ') && (at[length] == ' ' || !at[length]);
    return count;
}

static void skip_blanks(struct gf_lexer *lexer)
{
    for (const char *start = lexer->at;; lexer->at++) {
        if (lexer->at[0] == '\\' && lexer->at[1] == '\n') {
            lexer->words->plain &= lexer->at > start;
            lexer->at++;
        } else if (*lexer->at != ' ' && *lexer->at != '\t') {
            return;
        }
    }
}

/* The length of the first of 'choices' that starts 'at', or 0. */
static size_t match(const char *at, const char (*choices)[4])
{
    for (; **choices; choices++) {
        if (**choices == *at && strncmp(at, *choices, strlen(*choices)) == 0)
            return strlen(*choices);
    }
    return 0;
}

static bool read_redirection(struct gf_lexer *lexer, struct gf_token *token)
{
    static const char ops[][4] = {">>", ">&", ">|", ">",   "<<<", "<<-", "<<",
                                  "<&", "<>", "<",  "&>>", "&>",  ""};
    const char *op = lexer->at;

    while (*op >= '0' && *op <= '9')
        op++;

    size_t digits = op - lexer->at;
    size_t length = *op == '<' || *op == '>' || (*op == '&' && !digits) ? match(op, ops) : 0;

    if (!length || (length == 1 && op[1] == '('))
        return false;
    token->kind = GF_TOKEN_REDIRECTION;
    if (digits && digits <= MAX_FD_DIGITS)
        token->fd = (int)strtol(lexer->at, NULL, 10);
    memcpy(token->op, op, length);
    lexer->at = op + length;
    skip_blanks(lexer);

    const char *target = lexer->at;

    if (*target != '#')
        gf_read_word(lexer, token);

    /* In "> 2>file" the would-be target belongs to the next redirection. */
    bool complete = lexer->at > target && *lexer->at != '<' && *lexer->at != '>';

    lexer->words->here_document |= op[0] == '<' && op[1] == '<' && op[2] != '<';
    lexer->words->plain &= complete && digits <= MAX_FD_DIGITS && *target != '-';
    return true;
}

static void read_token(struct gf_lexer *lexer, struct gf_token *token, enum place place)
{
    static const char operators[][4] = {"&&", "&", "||", "|&", "|",  ";;&", ";;",
                                        ";&", ";", "(",  ")",  "\n", ""};
    const char *at = lexer->at;
    size_t length = 0;

    if (read_redirection(lexer, token))
        return;
    if (*at == '#') {
        token->kind = GF_TOKEN_COMMENT;
        length = strcspn(at, "\n");
    } else if (at[0] == '(' && at[1] == '(' && place != ARGUMENTS) {
        token->kind = GF_TOKEN_KEYWORD;
        gf_read_nested(lexer, 1, ')');
    } else if (*at == '&' || *at == '|' || *at == ';' || *at == '(' || *at == ')' || *at == '\n') {
        token->kind = GF_TOKEN_OPERATOR;
        length = match(at, operators);
    } else {
        gf_read_word(lexer, token);
    }
    if (length) {
        lexer->out = mempcpy(lexer->out, at, length);
        lexer->at += length;
    }
}

static bool spells(const struct gf_token *token, const char *text)
{
    return !token->quoted && strcmp(token->text, text) == 0;
}

static enum place after_operator(struct gf_words *words, const char *op, enum place place)
{
    bool ends_case = op[0] == ';' && op[1];
    bool joins = op[0] == '|' || (op[0] == '&' && op[1]);

    words->plain &= (place == PREFIX || place == ARGUMENTS) && !ends_case && !strchr("()\n", *op);
    if (ends_case)
        return CASE_PATTERN;
    return joins ? AFTER_JOINT : LIST_START;
}

static enum place after_keyword(const struct gf_token *token)
{
    if (spells(token, "for") || spells(token, "select"))
        return LOOP_HEADER;
    if (spells(token, "case"))
        return CASE_PATTERN;
    if (spells(token, "function"))
        return FUNCTION_NAME;
    return spells(token, "[[") ? CONDITION : LIST_START;
}

/* A word where a command could begin. */
static enum place classify_first(struct gf_lexer *lexer, struct gf_token *token, enum place place)
{
    static const char keywords[] = "if then else elif fi for select while until do done case in "
                                   "esac function coproc time { } ! [[ ]]";
    const char *source = lexer->line + token->start;
    const char *rest = source + gf_name_length(source);
    bool timed = token > lexer->words->tokens.items && token[-1].kind == GF_TOKEN_KEYWORD &&
                 spells(token - 1, "time");

    if (rest > source && (rest[0] == '=' || (rest[0] == '+' && rest[1] == '='))) {
        token->kind = GF_TOKEN_ASSIGNMENT;
        return PREFIX;
    }

    bool reserved = !token->quoted && gf_listed(keywords, token->text);

    /* To bash, NAME[ opens a subscript that may hold blanks. */
    lexer->words->plain &= !reserved && !(rest > source && *rest == '[');
    if (place == PREFIX || !(reserved || (timed && spells(token, "-p"))))
        return ARGUMENTS;
    token->kind = GF_TOKEN_KEYWORD;
    return after_keyword(token);
}

/* Settles the token's kind and returns the place that follows it. */
static enum place classify(struct gf_lexer *lexer, struct gf_token *token, enum place place)
{
    if (token->kind == GF_TOKEN_COMMENT || token->kind == GF_TOKEN_KEYWORD)
        return place;
    if (place == CONDITION || place == CASE_PATTERN || place == FUNCTION_NAME) {
        bool last =
            place == CONDITION ? spells(token, "]]") : spells(token, ")") || spells(token, "esac");

        token->kind = GF_TOKEN_KEYWORD;
        return last || place == FUNCTION_NAME ? LIST_START : place;
    }
    if (token->kind == GF_TOKEN_OPERATOR)
        return after_operator(lexer->words, token->text, place);
    if (token->kind == GF_TOKEN_REDIRECTION)
        return place == ARGUMENTS ? ARGUMENTS : PREFIX;
    if (place == LOOP_HEADER)
        token->kind = GF_TOKEN_KEYWORD;
    return place == LOOP_HEADER || place == ARGUMENTS ? place : classify_first(lexer, token, place);
}

void gf_words_split(struct gf_words *words, const char *line, size_t length)
{
    /* The line, then the tokens' texts: at worst a terminator for every byte. */
    char *copy = GF_RESERVE(words->storage, 3 * length + 2);
    struct gf_lexer lexer = {.words = words, .line = copy, .at = copy, .out = copy + length + 1};
    enum place place = LIST_START;

    *(char *)mempcpy(copy, line, length) = '\0';
    words->tokens.count = words->variables.count = 0;
    words->open = 0;
    words->here_document = false;
    words->plain = true;
    for (skip_blanks(&lexer); *lexer.at; skip_blanks(&lexer)) {
        GF_PUSH(words->tokens,
                (struct gf_token){
                    .literal = true, .fd = -1, .start = lexer.at - copy, .text = lexer.out});

        struct gf_token *token = &words->tokens.items[words->tokens.count - 1];

        read_token(&lexer, token, place);
        token->end = lexer.at - copy;
        *lexer.out++ = '\0';
        place = classify(&lexer, token, place);
    }
    words->plain &= !words->open && !words->here_document && place != AFTER_JOINT;
}

void gf_words_free(struct gf_words *words)
{
    free(words->tokens.items);
    free(words->variables.items);
    free(words->storage.items);
    free(words->closers.items);
    *words = (struct gf_words){0};
}
