/* lint.h - lines that bash would accept, but that would do the wrong thing in a farm. */
#ifndef GPUFARM_TASKFILE_LINT_H
#define GPUFARM_TASKFILE_LINT_H

#include <stdbool.h>

struct gf_line;
struct gf_problems;
struct gf_words;

enum gf_verdict {
    GF_LINE_RUNS,
    GF_LINE_WAITS,   /* a lone wait */
    GF_LINE_NOT_BASH /* refused, and not worth asking bash about */
};

/* Cuts a trailing comment and a trailing & from both 'line', which is then no longer terminated,
 * and its 'words'. Reports the line's problems. */
enum gf_verdict gf_lint(struct gf_line *line, struct gf_words *words, struct gf_problems *problems);

/* Parts of gf_lint, which return whether they added a problem. */
bool gf_refuse_set_up(const struct gf_line *line, const struct gf_words *words,
                      struct gf_problems *problems);
bool gf_refuse_placement(const struct gf_line *line, const struct gf_words *words,
                         struct gf_problems *problems);

#endif
