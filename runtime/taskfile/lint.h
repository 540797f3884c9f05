/* lint.h - lines that bash would accept, but that would do the wrong thing in a farm. */
#ifndef GPUFARM_TASKFILE_LINT_H
#define GPUFARM_TASKFILE_LINT_H

#include <stdbool.h>
#include <stdint.h>

struct gf_choices;
struct gf_line;
struct gf_problems;
struct gf_words;

enum gf_verdict {
    GF_LINE_RUNS,
    GF_LINE_RUNS_IN_BACKGROUND, /* it ended in a & */
    GF_LINE_WAITS,              /* a lone wait */
    GF_LINE_NOT_BASH            /* refused, and not worth asking bash about */
};

/* Cuts a trailing comment and a trailing & from both 'line', which is then no longer terminated,
 * and its 'words'. Reports the line's problems. A cd, which is refused, moves 'defaults'. */
enum gf_verdict gf_lint(struct gf_line *line, struct gf_words *words, struct gf_choices *defaults,
                        struct gf_problems *problems);

/* Refuses a command that was spread over several lines, in place of those lines' own problems. */
void gf_lint_joined(struct gf_line *whole, uint32_t last_line, struct gf_problems *problems);

/* Refuses a line or comment that starts in another farm's syntax. Returns whether it did. */
bool gf_refuse_foreign_line(const struct gf_line *line, struct gf_problems *problems);

/* Refuses a directive that holds a no-break space or the like. Returns whether it did. */
bool gf_lint_comment(const struct gf_line *line, struct gf_problems *problems);

#endif
