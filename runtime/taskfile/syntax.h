/* syntax.h - asks bash, which runs nothing meanwhile, about lines that are not plainly valid. */
#ifndef GPUFARM_TASKFILE_SYNTAX_H
#define GPUFARM_TASKFILE_SYNTAX_H

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "gpufarm/tasks/task.h"

struct gf_problems;
struct gf_words;

/* Zero is empty. Lines that differ only in names and numbers have one shape, and one answer. */
struct gf_syntax {
    GF_ARRAY(struct gf_suspect) suspects; /* the tasks to check */
    GF_ARRAY(struct gf_shape) shapes;
    struct gf_map places;      /* from a shape's hash to its place in 'shapes' plus one */
    GF_ARRAY(bool) ampersands; /* for each task, whether its line ended in one */
    struct gf_buffer scratch;
};

/* Notes the task at this index, whose 'line' was split into 'words', for checking. */
void gf_syntax_note(struct gf_syntax *syntax, uint32_t task, const struct gf_words *words,
                    const char *line);

/* Notes that a & was dropped from this task's line. It matters if the line is part of a loop. */
void gf_syntax_note_ampersand(struct gf_syntax *syntax, uint32_t task);

void gf_syntax_check(struct gf_syntax *syntax, const struct gf_task_list *list,
                     struct gf_problems *problems);

void gf_syntax_free(struct gf_syntax *syntax);

#endif
