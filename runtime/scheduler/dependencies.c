#include "dependencies.h"

#include <assert.h>
#include <stdlib.h>

#include "gpufarm/tasks/task.h"

struct node {
    uint32_t first_edge; /* to its dependents; edges count from 1 */
    uint32_t open_parents;
    uint32_t failed_parents : 30; /* of those whose success it needs */
    uint32_t end : 2;             /* enum gf_end, as its dependents know it */
};

struct gf_dependencies {
    const struct gf_task_list *list;
    GF_ARRAY(struct node) nodes;   /* up to the last task that has an edge */
    GF_ARRAY(uint32_t) next_edges; /* for each edge, the next of the same parent */
};

struct gf_dependencies *gf_dependencies_create(const struct gf_task_list *list)
{
    struct gf_dependencies *graph = gf_alloc(1, sizeof *graph);

    graph->list = list;
    return graph;
}

void gf_dependencies_destroy(struct gf_dependencies *graph)
{
    free(graph->nodes.items);
    free(graph->next_edges.items);
    free(graph);
}

static struct node node_of(const struct gf_dependencies *graph, uint32_t task)
{
    return task < graph->nodes.count ? graph->nodes.items[task] : (struct node){0};
}

/* Adds a parent's end to its child's counts, or with a 'sign' of -1 takes it out. */
static void count(struct node *child, const struct gf_edge *edge, enum gf_end end, int sign)
{
    if (end == GF_END_NONE) {
        assert(sign > 0 || child->open_parents > 0);
        child->open_parents += sign;
    } else if (end == GF_END_FAILURE && !edge->any) {
        assert(sign > 0 || child->failed_parents > 0);
        child->failed_parents += sign;
    }
}

void gf_dependencies_extend(struct gf_dependencies *graph)
{
    GF_RESERVE(graph->next_edges, graph->list->edges.count);
    while (graph->next_edges.count < graph->list->edges.count) {
        const struct gf_edge *edge = &graph->list->edges.items[graph->next_edges.count];

        while (graph->nodes.count <= GF_MAX(edge->parent, edge->child))
            GF_PUSH(graph->nodes, (struct node){0});

        struct node *parent = &graph->nodes.items[edge->parent];

        GF_PUSH(graph->next_edges, parent->first_edge);
        parent->first_edge = graph->next_edges.count;
        count(&graph->nodes.items[edge->child], edge, parent->end, 1);
    }
}

void gf_dependencies_set_end(struct gf_dependencies *graph, uint32_t task, enum gf_end end,
                             gf_changes *changes)
{
    struct node parent = node_of(graph, task);

    if (task >= graph->nodes.count || parent.end == end)
        return;
    graph->nodes.items[task].end = end;
    for (uint32_t at = parent.first_edge; at; at = graph->next_edges.items[at - 1]) {
        const struct gf_edge *edge = &graph->list->edges.items[at - 1];
        struct node *child = &graph->nodes.items[edge->child];
        bool was_waiting = child->open_parents > 0;

        count(child, edge, parent.end, -1);
        count(child, edge, end, 1);
        if (!was_waiting || !child->open_parents)
            GF_PUSH(*changes, (struct gf_change){edge->child, child->open_parents > 0});
    }
}

uint32_t gf_dependencies_open(const struct gf_dependencies *graph, uint32_t task)
{
    return node_of(graph, task).open_parents;
}

bool gf_dependencies_failed(const struct gf_dependencies *graph, uint32_t task)
{
    return node_of(graph, task).failed_parents > 0;
}

bool gf_dependencies_next_child(const struct gf_dependencies *graph, uint32_t task,
                                uint32_t *cursor, uint32_t *child)
{
    *cursor = *cursor ? graph->next_edges.items[*cursor - 1] : node_of(graph, task).first_edge;
    if (*cursor)
        *child = graph->list->edges.items[*cursor - 1].child;
    return *cursor;
}
