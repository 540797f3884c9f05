/* toposort.h - orders tasks so that each comes after those that it waits for. */
#ifndef GPUFARM_TOPOSORT_H
#define GPUFARM_TOPOSORT_H

#include <stddef.h>
#include <stdint.h>

struct gf_edge;
struct gf_task_list;

/* Sees an edge only after every edge that leads to its parent. */
typedef void gf_edge_visitor(void *context, const struct gf_edge *edge);

/* Fills 'order' with the indices from 'first_task' on, given the edges from 'first_edge' on.
 * Returns how many it could place: tasks in or behind a cycle are left out. 'visit' may be NULL. */
size_t gf_toposort(const struct gf_task_list *list, size_t first_task, size_t first_edge,
                   uint32_t *order, gf_edge_visitor *visit, void *context);

#endif
