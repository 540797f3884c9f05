#include "gpufarm/tasks/precedence.h"

#include <stdlib.h>

#include "gpufarm/tasks/task.h"
#include "gpufarm/tasks/toposort.h"

#define STEPS_PER_ITEM 16
#define SPARE_STEPS 10000000

struct node {
    uint32_t rank;       /* its place in 'order' */
    uint32_t stage;      /* how many barriers precede it in the list */
    uint32_t first_edge; /* to a parent; edges count from 1 */
    uint32_t seen_in;    /* the latest search that came here */
};

struct gf_precedence {
    const struct gf_task_list *list;
    uint32_t *order;
    struct node *nodes;
    uint32_t *next_edge; /* of the same child */
    uint32_t search;
    int64_t steps_left;
    GF_ARRAY(uint32_t) stack;
};

struct gf_precedence *gf_precedence_create(const struct gf_task_list *list)
{
    struct gf_precedence *precedence = gf_alloc(1, sizeof *precedence);
    size_t count = list->tasks.count;
    struct node *nodes = gf_alloc(count, sizeof *nodes);

    *precedence = (struct gf_precedence){
        .list = list,
        .order = gf_alloc(count, sizeof(uint32_t)),
        .nodes = nodes,
        .next_edge = gf_alloc(list->edges.count, sizeof(uint32_t)),
        .steps_left = SPARE_STEPS + STEPS_PER_ITEM * (int64_t)(count + list->edges.count)};
    gf_toposort(list, 0, 0, precedence->order, NULL, NULL);
    for (uint32_t index = 0, stage = 0; index < count; index++) {
        nodes[precedence->order[index]].rank = index;
        nodes[index].stage = stage;
        stage += !list->tasks.items[index].command;
    }
    for (uint32_t edge = 0; edge < list->edges.count; edge++) {
        struct node *child = &nodes[list->edges.items[edge].child];

        precedence->next_edge[edge] = child->first_edge;
        child->first_edge = edge + 1;
    }
    return precedence;
}

void gf_precedence_destroy(struct gf_precedence *precedence)
{
    if (!precedence)
        return;
    free(precedence->order);
    free(precedence->nodes);
    free(precedence->next_edge);
    free(precedence->stack.items);
    free(precedence);
}

const uint32_t *gf_precedence_order(const struct gf_precedence *precedence)
{
    return precedence->order;
}

/* Climbs from 'later'. No entry that comes before 'earlier' in the order can lead to it. */
static bool waits_for(struct gf_precedence *precedence, uint32_t later, uint32_t earlier)
{
    struct node *nodes = precedence->nodes;

    precedence->search++;
    precedence->stack.count = 0;
    GF_PUSH(precedence->stack, later);
    while (precedence->stack.count) {
        uint32_t child = precedence->stack.items[--precedence->stack.count];

        for (uint32_t at = nodes[child].first_edge; at; at = precedence->next_edge[at - 1]) {
            uint32_t parent = precedence->list->edges.items[at - 1].parent;

            if (parent == earlier || --precedence->steps_left < 0)
                return true;
            if (nodes[parent].rank > nodes[earlier].rank &&
                nodes[parent].seen_in != precedence->search)
                GF_PUSH(precedence->stack, parent);
            nodes[parent].seen_in = precedence->search;
        }
    }
    return false;
}

bool gf_are_ordered(struct gf_precedence *precedence, uint32_t a, uint32_t b)
{
    const struct gf_task *tasks = precedence->list->tasks.items;
    const struct node *nodes = precedence->nodes;

    if (tasks[a].source == tasks[b].source && nodes[a].stage != nodes[b].stage)
        return true;
    return nodes[a].rank < nodes[b].rank ? waits_for(precedence, b, a)
                                         : waits_for(precedence, a, b);
}
