/* advice.h - what is wrong with one line, and what to write instead.
 * Whatever is suggested must be accepted, and must do what the line's author meant. */
#ifndef GPUFARM_TASKFILE_ADVICE_H
#define GPUFARM_TASKFILE_ADVICE_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/buffer.h"

struct gf_choices;
struct gf_line;
struct gf_problems;
struct gf_rewrite;

/* Set the first two, and leave the rest zero. */
struct gf_advice {
    const struct gf_line *line;
    uint32_t last_line; /* of several that were joined into 'line'; otherwise 0 */

    const char *kind; /* the first cause's format; NULL while the line is sound */
    struct gf_buffer causes;
    struct gf_buffer remedy; /* when it is not simply to write the corrected line */
    unsigned foreign_variables;

    /* What the corrected line needs above it. */
    long gpus, cores;
    char *timeout; /* or NULL */
};

/* Adds a cause, unless the advice has it already. */
void gf_advice_blame(struct gf_advice *advice, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Appends the options that the corrected line needs, each after a blank. */
void gf_advice_add_options(const struct gf_advice *advice, struct gf_buffer *out);

/* Makes a problem of advice that has a cause. */
void gf_advice_report(struct gf_advice *advice, const struct gf_rewrite *corrected,
                      struct gf_problems *problems);
void gf_advice_free(struct gf_advice *advice);

/* The passes, in their order. Each corrects the line, or sets the remedy. */

/* Characters that look like others, or like nothing. Returns whether there were any. */
bool gf_correct_characters(struct gf_rewrite *rewrite, struct gf_advice *advice);

/* Fixed cards and job steps. */
void gf_correct_placement(struct gf_rewrite *rewrite, struct gf_advice *advice);

/* Other farms' variables. With 'escaped', a \$NAME counts too: the text is in double quotes. */
void gf_correct_variables(struct gf_rewrite *rewrite, bool escaped, struct gf_advice *advice);

/* Where such a variable chose a card, as in cuda:$PARALLEL_JOBSLOT, the task's own is 0. */
void gf_correct_devices(struct gf_rewrite *rewrite);

/* A line that only prepares its shell. A cd moves 'defaults', if given, so that the advice for the
 * next one starts from the right folder. */
void gf_advise_set_up(const struct gf_rewrite *rewrite, struct gf_choices *defaults,
                      struct gf_advice *advice);

/* Commands in the background that were meant as tasks. 'ampersand' says that one ended the line. */
void gf_advise_background(struct gf_rewrite *rewrite, bool ampersand, struct gf_advice *advice);

/* Sets the remedy to a command that prints a task for each of them. Returns false instead if the
 * line does other work too, which printing its tasks must not start. */
bool gf_advise_generator(const struct gf_rewrite *line, struct gf_advice *advice);

/* The same as gf_advise_background, for the corrected script of a bash -c. */
void gf_advise_inner_background(const struct gf_rewrite *script, struct gf_advice *advice);

#endif
