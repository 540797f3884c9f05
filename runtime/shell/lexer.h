/* lexer.h - the state shared by the reader of words and the reader of lines. */
#ifndef GPUFARM_SHELL_LEXER_H
#define GPUFARM_SHELL_LEXER_H

#include "gpufarm/tasks/words.h"

struct gf_lexer {
    struct gf_words *words;
    const char *line; /* a terminated copy */
    const char *at;
    char *out; /* where the next byte of a token's text goes */
};

/* Reads up to the next unquoted blank or operator, and leaves the text unterminated. */
void gf_read_word(struct gf_lexer *lexer, struct gf_token *token);

/* Copies a construct as written: 'opener_length' bytes, then everything through 'closer'. */
void gf_read_nested(struct gf_lexer *lexer, size_t opener_length, char closer);

#endif
