/* rewrite.h - a line that is corrected in passes. Each pass sees the result of the one before, so a
 * line with several mistakes gets one suggestion that mends them all. */
#ifndef GPUFARM_TASKFILE_REWRITE_H
#define GPUFARM_TASKFILE_REWRITE_H

#include <stdbool.h>
#include <stddef.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/tasks/words.h"

/* Set the first three, which are borrowed, and leave the rest zero. */
struct gf_rewrite {
    const char *text; /* may go on past 'length' */
    size_t length;
    const struct gf_words *words;

    bool editing;
    size_t copied; /* of 'text' into 'draft' */
    struct gf_buffer draft;
    struct gf_buffer result;
    struct gf_words result_words;
};

/* Replaces the bytes from 'start' to 'end'. A pass makes its edits from left to right. */
void gf_rewrite_replace(struct gf_rewrite *rewrite, size_t start, size_t end, const char *with);

/* Leaves out the tokens from 'first' up to 'end', and the blanks after them. */
void gf_rewrite_cut(struct gf_rewrite *rewrite, const struct gf_token *first,
                    const struct gf_token *end);

/* Leaves out a command and its operator. Where the grammar needs one, 'true' takes its place. */
void gf_rewrite_cut_command(struct gf_rewrite *rewrite, const struct gf_command *command);

/* Ends a pass. If it made edits, 'text' and 'words' now show them, and the result is true. */
bool gf_rewrite_commit(struct gf_rewrite *rewrite);

void gf_rewrite_free(struct gf_rewrite *rewrite);

#define GF_AUTO_REWRITE __attribute__((cleanup(gf_rewrite_free)))

#endif
