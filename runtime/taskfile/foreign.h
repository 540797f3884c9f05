/* foreign.h - what other task farms put in their files, which would be misread here. */
#ifndef GPUFARM_TASKFILE_FOREIGN_H
#define GPUFARM_TASKFILE_FOREIGN_H

#include <stdbool.h>

struct gf_line;
struct gf_problems;
struct gf_words;

/* Both return whether they added a problem. The first looks at how a line or comment starts. */
bool gf_refuse_foreign_line(const struct gf_line *line, struct gf_problems *problems);
bool gf_refuse_foreign_variables(const struct gf_line *line, const struct gf_words *words,
                                 struct gf_problems *problems);

#endif
