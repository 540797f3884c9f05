#include "gpufarm/tasks/toposort.h"

#include "gpufarm/tasks/task.h"

size_t gf_toposort(const struct gf_task_list *list, size_t first_task, size_t first_edge,
                   uint32_t *order, gf_edge_visitor *visit, void *context)
{
    size_t count = list->tasks.count - first_task, sorted = 0;
    const struct gf_edge *edges = list->edges.items;
    GF_AUTO_FREE uint32_t *parents = gf_alloc(count, sizeof *parents);
    GF_AUTO_FREE uint32_t *first_out =
        gf_alloc(count, sizeof *first_out); /* edges count from 1 here */
    GF_AUTO_FREE uint32_t *next_out = gf_alloc(list->edges.count - first_edge, sizeof *next_out);

    for (size_t i = first_edge; i < list->edges.count; i++) {
        if (edges[i].parent >= first_task) {
            parents[edges[i].child - first_task]++;
            next_out[i - first_edge] = first_out[edges[i].parent - first_task];
            first_out[edges[i].parent - first_task] = i + 1;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (!parents[i])
            order[sorted++] = first_task + i;
    for (size_t i = 0; i < sorted; i++) {
        for (uint32_t at = first_out[order[i] - first_task]; at;
             at = next_out[at - 1 - first_edge]) {
            if (visit)
                visit(context, &edges[at - 1]);
            if (--parents[edges[at - 1].child - first_task] == 0)
                order[sorted++] = edges[at - 1].child;
        }
    }
    return sorted;
}
