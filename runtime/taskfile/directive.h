/* directive.h - the syntax of #GPUFARM lines. */
#ifndef GPUFARM_TASKFILE_DIRECTIVE_H
#define GPUFARM_TASKFILE_DIRECTIVE_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/alloc.h"

struct gf_line;
struct gf_problems;

enum gf_directive {
    GF_DIRECTIVE_NONE, /* a comment, or a mistake that has been reported */
    GF_DIRECTIVE_DEFAULTS,
    GF_DIRECTIVE_TASK,
    GF_DIRECTIVE_BARRIER_ANY,
    GF_DIRECTIVE_BARRIER,
};

struct gf_setting {
    const char *name;
    const char *value; /* without its quoting */
    uint32_t line;
};

/* Zero is empty. */
struct gf_settings {
    GF_ARRAY(struct gf_setting) list;
    struct gf_arena texts;
};

/* Reads a line that starts with #, and appends its NAME=VALUE words to 'settings'. */
enum gf_directive gf_directive_read(const struct gf_line *line, struct gf_settings *settings,
                                    struct gf_problems *problems);

/* Whether a comment is, or was surely meant as, a directive. */
bool gf_resembles_directive(const char *comment);

#endif
