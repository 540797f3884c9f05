/* choices.h - what the directives so far ask for: the defaults, or one task's own options. */
#ifndef GPUFARM_TASKFILE_CHOICES_H
#define GPUFARM_TASKFILE_CHOICES_H

#include "directive.h"
#include "gpufarm/base/buffer.h"
#include "graph.h"

struct gf_choices {
    struct gf_graph *graph;   /* numbers the names */
    struct gf_strings *texts; /* keeps the options' strings, one copy of each */

    struct gf_task_options options;
    int64_t estimate_us;
    struct gf_buffer tags;
    GF_ARRAY(struct gf_wait) waits;
    const struct gf_setting *name; /* borrowed from the settings applied, or NULL */
};

void gf_choices_apply(struct gf_choices *choices, const struct gf_setting *settings, size_t count,
                      struct gf_problems *problems);

/* Reuses the storage of 'copy'. */
void gf_choices_copy(struct gf_choices *copy, const struct gf_choices *choices);
void gf_choices_free(struct gf_choices *choices);

#endif
