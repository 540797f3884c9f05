/* words.h - splits a bash command line into tokens and simple commands. Expands nothing. */
#ifndef GPUFARM_WORDS_H
#define GPUFARM_WORDS_H

#include <stdbool.h>
#include <stddef.h>

#include "gpufarm/base/alloc.h"

enum gf_token_kind {
    GF_TOKEN_WORD,
    GF_TOKEN_ASSIGNMENT,  /* NAME=value before a command's first word */
    GF_TOKEN_REDIRECTION, /* with its target */
    GF_TOKEN_OPERATOR,    /* ; & && || | |& ( ) ;; and newline */
    GF_TOKEN_KEYWORD,     /* a reserved word, or an operand of for, case, [[ ]] or (( )) */
    GF_TOKEN_COMMENT,
};

struct gf_token {
    enum gf_token_kind kind;
    bool literal; /* bash reads exactly 'text': no $, `, ~, braces or pattern */
    bool quoted;  /* some of it was */
    char op[4];   /* of a redirection: ">", ">>", ">&", "&>", "<", "<<"... */
    int fd;       /* the number before 'op', or -1 */
    size_t start; /* its bytes in the line */
    size_t end;
    const char *text; /* quotes removed, expansions as written; of a redirection, the target */
};

/* A $NAME or ${NAME...}, at any depth of substitution. */
struct gf_mention {
    const char *name; /* not terminated */
    size_t length;
    bool deferred; /* in single quotes or escaped, so only an inner shell would expand it */
};

/* Zero is empty. Each split reuses the storage and ends the life of the previous results. */
struct gf_words {
    GF_ARRAY(struct gf_token) tokens;
    GF_ARRAY(struct gf_mention) variables;

    /* What closes the innermost construct that the line left open: one of ' " ` ) }, or a backslash
     * when it ends in one that escapes nothing. 0 when nothing is open. */
    char open;
    bool here_document; /* it has one, so bash would read on */

    /* Simple commands, properly joined by ; & && || |, with no command substitution or here
     * document. Bash is certain to accept such a line. */
    bool plain;

    GF_ARRAY(char) storage;
    GF_ARRAY(char) closers;
};

/* Takes linear time and accepts anything. 'line' may hold newlines and need not be terminated. */
void gf_words_split(struct gf_words *words, const char *line, size_t length);
void gf_words_free(struct gf_words *words);

#define GF_AUTO_WORDS(name) __attribute__((cleanup(gf_words_free))) struct gf_words name = {0}

/* A run of assignments, words and redirections. Those inside a substitution are not visited. */
struct gf_command {
    const struct gf_token *first;
    const struct gf_token *end;     /* one past its last token */
    const struct gf_token *program; /* NULL when it has no word */
    const char *then;               /* the operator that follows it, or "" */
    bool elsewhere;                 /* a wrapper gave it another directory or host */
};

/* Steps to the next command, or to the first when 'command' is zeroed. False past the last. */
bool gf_next_command(const struct gf_words *words, struct gf_command *command);

/* The command's next word after 'token', or NULL. Accepts NULL. */
const struct gf_token *gf_next_word(const struct gf_command *command, const struct gf_token *token);

/* The last part of the program's path; "" when there is no program. */
const char *gf_program_name(const struct gf_command *command);

/* When the program only runs another (env, nohup, timeout, mpirun, srun, apptainer exec...), makes
 * that one the program and returns true. Call it again for nested wrappers. The NAME=value
 * arguments of env stay words, between 'first' and 'program'. */
bool gf_unwrap(struct gf_command *command);

/* The first word after 'token' that is neither an option nor the value of one, or NULL.
 * 'valued' lists the options that take a value, as gf_listed reads it; "--mca --mca" takes two. */
const struct gf_token *gf_skip_options(const struct gf_command *command,
                                       const struct gf_token *token, const char *valued);

/* How many times 'word' occurs in a list of words with single spaces between them. */
int gf_listed(const char *list, const char *word);

/* Whether it is an operator or a keyword, and one of those in 'list' unless that is NULL. */
static inline bool gf_is_grammar(const struct gf_token *token, const char *list)
{
    return (token->kind == GF_TOKEN_KEYWORD || token->kind == GF_TOKEN_OPERATOR) &&
           (!list || gf_listed(list, token->text));
}

/* There must be one. */
static inline const struct gf_token *gf_last_token(const struct gf_words *words)
{
    return &words->tokens.items[words->tokens.count - 1];
}

/* The length of the variable name that starts 'text', or 0. */
size_t gf_name_length(const char *text);

#endif
