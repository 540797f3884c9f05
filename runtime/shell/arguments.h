/* arguments.h - finds the files among one command's words and redirections, for named.c. */
#ifndef GPUFARM_SHELL_ARGUMENTS_H
#define GPUFARM_SHELL_ARGUMENTS_H

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/tasks/words.h"

/* What lasts from one command of a line to the next. */
struct gf_arguments {
    const struct gf_env *env;
    struct gf_buffer *paths;
    struct gf_env assigned; /* by the line itself */
    bool has_worked;        /* an earlier command could have written any file */
    int depth;              /* of inner shells */
};

/* 'dir' is empty or ends in a slash, and is NULL when it is not known. */
void gf_arguments_read(struct gf_arguments *arguments, const struct gf_command *command,
                       const char *dir);

/* Appends a word with its variables expanded. False if only the shell can tell. */
bool gf_arguments_expand(const struct gf_arguments *arguments, const struct gf_token *word,
                         struct gf_buffer *out);

/* In named.c. */
void gf_arguments_read_line(struct gf_arguments *arguments, const char *line, const char *dir);

#endif
