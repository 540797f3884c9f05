/* choices.h - what the directives so far ask for: the defaults, or one task's own options. */
#ifndef GPUFARM_TASKFILE_CHOICES_H
#define GPUFARM_TASKFILE_CHOICES_H

#include "directive.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/tasks/options.h"
#include "graph.h"

struct gf_choices {
    struct gf_graph *graph;           /* numbers the names */
    struct gf_strings *texts;         /* keeps the options' strings, one copy of each */
    const struct gf_setting *setting; /* that is being applied */

    struct gf_task_options options;
    int64_t estimate_us;
    struct gf_buffer tags;
    GF_ARRAY(struct gf_wait) waits;
    uint64_t after, after_any;     /* hashes of the names in 'waits' */
    uint64_t given;                /* a bit for each row of the table that a directive has set */
    const struct gf_setting *name; /* borrowed from the settings applied, or NULL */
};

/* Sets one option. Returns 0, or -1 with 'err' filled. */
int gf_choose(struct gf_choices *choices, const struct gf_task_option *row, const char *value,
              struct gf_error *err);

void gf_choices_apply(struct gf_choices *choices, const struct gf_setting *settings, size_t count,
                      struct gf_problems *problems);

/* For a task's final choices: drops what needs a card if it has none, adds its directives to
 * 'traits', and returns a hash of 'options'. */
uint64_t gf_choices_settle(struct gf_choices *choices, struct gf_task_traits *traits);

/* Reuses the storage of 'copy'. */
void gf_choices_copy(struct gf_choices *copy, const struct gf_choices *choices);
void gf_choices_free(struct gf_choices *choices);

#endif
