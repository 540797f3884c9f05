/* graph.h - the list of tasks under construction: names, barriers and who waits for whom. */
#ifndef GPUFARM_TASKFILE_GRAPH_H
#define GPUFARM_TASKFILE_GRAPH_H

#include "gpufarm/base/map.h"
#include "gpufarm/tasks/task.h"

struct gf_problems;

/* A wait for a name, which may be given later in the file, or for a pattern. */
struct gf_wait {
    uint32_t name; /* from gf_graph_number */
    uint32_t line;
    uint32_t child;
    bool any;
};

/* Zero is empty. */
struct gf_graph {
    struct gf_task_list list;
    struct gf_strings names;
    GF_ARRAY(int64_t) owners; /* for each name's number, its task's index or -1 */

    /* The source being read. */
    size_t first_task;
    size_t first_edge;
    GF_ARRAY(struct gf_wait) waits;
    size_t stage; /* the index of its latest barrier, or 'first_task' */
    bool stage_any;
};

void gf_graph_begin(struct gf_graph *graph);

uint32_t gf_graph_number(struct gf_graph *graph, const char *name);
int64_t gf_graph_find(struct gf_graph *graph, const char *name);

void gf_graph_add_task(struct gf_graph *graph, const struct gf_task *task);
void gf_graph_add_barrier(struct gf_graph *graph, const struct gf_task *barrier, bool any);

/* Both concern the task added last. */
void gf_graph_name(struct gf_graph *graph, uint32_t line, struct gf_problems *problems);
void gf_graph_wait(struct gf_graph *graph, struct gf_wait wait);

/* Turns the source's waits into edges, and reports unknown names and cycles. */
void gf_graph_link(struct gf_graph *graph, bool orphans_allowed, struct gf_problems *problems);

/* Frees the name of the task at this index, if it has one, for a later task. */
void gf_graph_forget_name(struct gf_graph *graph, size_t task);

/* Takes back everything since gf_graph_begin. */
void gf_graph_undo(struct gf_graph *graph);

void gf_graph_free(struct gf_graph *graph);

#endif
