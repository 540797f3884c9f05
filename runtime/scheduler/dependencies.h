/* dependencies.h - which tasks still wait for others.
 *
 * It knows of each task only what it has been told: whether that has ended, and how. An end can be
 * taken back. A list without edges takes no memory here. */
#ifndef GPUFARM_SCHEDULER_DEPENDENCIES_H
#define GPUFARM_SCHEDULER_DEPENDENCIES_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/alloc.h"

struct gf_dependencies;
struct gf_task_list;

enum gf_end { GF_END_NONE, GF_END_SUCCESS, GF_END_FAILURE };

/* Borrows 'list'. */
struct gf_dependencies *gf_dependencies_create(const struct gf_task_list *list);
void gf_dependencies_destroy(struct gf_dependencies *graph);

/* Takes in the list's new edges. Tell it then how their parents stand. */
void gf_dependencies_extend(struct gf_dependencies *graph);

/* A task whose last open parent has ended, or that has one again. */
struct gf_change {
    uint32_t task : 31;
    uint32_t reopened : 1;
};

typedef GF_ARRAY(struct gf_change) gf_changes;

/* Tells the task's dependents how it stands now, and appends those for which that is a change. */
void gf_dependencies_set_end(struct gf_dependencies *graph, uint32_t task, enum gf_end end,
                             gf_changes *changes);

/* How many of its parents have yet to end, and whether one that it needs has failed. */
uint32_t gf_dependencies_open(const struct gf_dependencies *graph, uint32_t task);
bool gf_dependencies_failed(const struct gf_dependencies *graph, uint32_t task);

/* Visits a task's dependents; '*cursor' starts at 0. */
bool gf_dependencies_next_child(const struct gf_dependencies *graph, uint32_t task,
                                uint32_t *cursor, uint32_t *child);

#define GF_EACH_CHILD(child, graph, task)                                                          \
    for (uint32_t child, child##_cursor = 0;                                                       \
         gf_dependencies_next_child(graph, task, &child##_cursor, &(child));)

#endif
