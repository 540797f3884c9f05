#include "graph.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/tasks/taskfile.h"
#include "gpufarm/tasks/toposort.h"
#include "patterns.h"
#include "problems.h"

#define MAX_NAME_BYTES 255
#define MAX_NAMES_TO_SUGGEST_FROM 1000
#define CYCLE_STEPS_SHOWN 8

static const struct gf_task_notes no_notes;

void gf_graph_begin(struct gf_graph *graph)
{
    graph->first_task = graph->stage = graph->list.tasks.count;
    graph->first_edge = graph->list.edges.count;
    graph->waits.count = 0;
}

uint32_t gf_graph_number(struct gf_graph *graph, const char *name)
{
    uint32_t number = gf_strings_add(&graph->names, name);

    while (graph->owners.count <= number)
        GF_PUSH(graph->owners, -1);
    return number;
}

int64_t gf_graph_find(struct gf_graph *graph, const char *name)
{
    uint32_t number = gf_graph_number(graph, name);

    return graph->owners.items[number];
}

static void add_edge(struct gf_graph *graph, size_t parent, size_t child, bool any)
{
    GF_PUSH(graph->list.edges, (struct gf_edge){parent, child, .any = any});
}

void gf_graph_add_task(struct gf_graph *graph, const struct gf_task *task)
{
    if (graph->stage > graph->first_task)
        add_edge(graph, graph->stage, graph->list.tasks.count, graph->stage_any);
    GF_PUSH(graph->list.tasks, *task);
}

void gf_graph_add_barrier(struct gf_graph *graph, const struct gf_task *barrier, bool any)
{
    size_t index = graph->list.tasks.count;

    if (index == graph->first_task)
        return;
    for (size_t earlier = graph->stage; earlier < index; earlier++)
        add_edge(graph, earlier, index, false);
    GF_PUSH(graph->list.tasks, *barrier);
    graph->stage = index;
    graph->stage_any = any;
}

/* What keeps a name from working in after= and on command lines, or NULL. */
static const char *flaw_in(const char *name)
{
    const char *digits = name + (*name == '+');

    if (!*name || strlen(name) > MAX_NAME_BYTES)
        return "must have 1 to 255 bytes";
    if (!digits[strspn(digits, "0123456789")])
        return "could be taken for a task's id: put a letter in it";
    if (*name == '-')
        return "could be taken for an option: start it with a letter";
    for (; *name; name++) {
        if ((unsigned char)*name <= ' ' || *name == ',' || *name == 0x7f)
            return "cannot hold commas, blanks or control characters";
    }
    return NULL;
}

void gf_graph_name(struct gf_graph *graph, uint32_t line, struct gf_problems *problems)
{
    const struct gf_task *tasks = graph->list.tasks.items;
    const char *name = tasks[graph->list.tasks.count - 1].notes->name, *flaw = flaw_in(name);
    uint32_t number = gf_graph_number(graph, name);
    int64_t owner = graph->owners.items[number];

    if (flaw)
        gf_problem(problems, line, "the name '%.300s' %s", name, flaw);
    if (owner >= (int64_t)graph->first_task)
        gf_problem(problems, line, "the name '%.300s' is repeated: the task on line %u has it",
                   name, tasks[owner].line);
    else if (owner >= 0)
        gf_problem(problems, line, "the name '%s' is repeated: the run has such a task", name);
    else
        graph->owners.items[number] = (int64_t)graph->list.tasks.count - 1;
}

void gf_graph_wait(struct gf_graph *graph, struct gf_wait wait)
{
    wait.child = graph->list.tasks.count - 1;
    GF_PUSH(graph->waits, wait);
}

static void unknown_name(const struct gf_graph *graph, const struct gf_wait *wait,
                         struct gf_problems *problems)
{
    const char *name = gf_strings_get(&graph->names, wait->name);
    const char *known[MAX_NAMES_TO_SUGGEST_FROM];
    size_t names = graph->owners.count <= GF_COUNT(known) ? graph->owners.count : 0, count = 0;

    for (uint32_t number = 1; number < names; number++)
        if (graph->owners.items[number] >= 0)
            known[count++] = gf_strings_get(&graph->names, number);

    const char *meant = gf_likely_meant(name, known, count);

    if (gf_is_name_pattern(name))
        gf_problem(problems, wait->line, "no other task has a name that matches '%.300s'", name);
    else if (meant)
        gf_problem(problems, wait->line, "unknown name '%s'; did you mean %s?", name, meant);
    else
        gf_problem(problems, wait->line, "unknown name '%.300s': no task has name=%.300s", name,
                   name);
}

/* A task of the source being read, during the search for cycles. Links are indices plus one. */
struct node {
    bool can_start;
    uint32_t stuck_on; /* a parent that can never start */
    uint32_t walk;
};

static void describe(struct gf_buffer *out, const struct gf_task *task)
{
    if (task->notes->name)
        gf_buffer_printf(out, "'%.100s'", task->notes->name);
    else
        gf_buffer_printf(out, "the %s on line %u",
                         task->command              ? "task"
                         : task->notes == &no_notes ? "pattern"
                                                    : "barrier",
                         task->line);
}

static void report_cycle(const struct gf_task *tasks, const struct node *nodes, size_t start,
                         struct gf_problems *problems)
{
    GF_AUTO_BUFFER(path);
    size_t at = start, steps = 0;

    describe(&path, &tasks[start]);
    do {
        at = nodes[at].stuck_on - 1;
        if (++steps <= CYCLE_STEPS_SHOWN) {
            gf_buffer_add_text(&path, steps == 1 ? " waits for " : ", which waits for ");
            describe(&path, &tasks[at]);
        }
    } while (at != start);
    if (steps > CYCLE_STEPS_SHOWN)
        gf_buffer_printf(&path, ", and so on through %zu tasks", steps);
    gf_problem(problems, tasks[start].line, "a cycle: %s", path.data);
}

static void find_cycles(const struct gf_graph *graph, struct gf_problems *problems)
{
    size_t base = graph->first_task, count = graph->list.tasks.count - base;
    size_t edge_count = graph->list.edges.count - graph->first_edge;
    const struct gf_edge *edges = graph->list.edges.items + graph->first_edge;
    GF_AUTO_FREE struct node *nodes = gf_alloc(count, sizeof *nodes);
    GF_AUTO_FREE uint32_t *order = gf_alloc(count, sizeof *order);

    for (size_t i = gf_toposort(&graph->list, base, graph->first_edge, order, NULL, NULL); i-- > 0;)
        nodes[order[i] - base].can_start = true;
    for (size_t i = 0; i < edge_count; i++) {
        if (edges[i].parent >= base && !nodes[edges[i].parent - base].can_start)
            nodes[edges[i].child - base].stuck_on = edges[i].parent - base + 1;
    }

    /* Going up from a stuck task ends in a cycle: a new one if the walk meets itself. */
    for (size_t start = 0; start < count; start++) {
        size_t at = start;

        for (; nodes[at].stuck_on && !nodes[at].walk; at = nodes[at].stuck_on - 1)
            nodes[at].walk = start + 1;
        if (nodes[at].walk == start + 1)
            report_cycle(graph->list.tasks.items + base, nodes, at, problems);
    }
}

/* What a pattern matches. Its waiters wait for one barrier, so that edges are not their product.
 * A waiter that matches is kept out of that. If a second does, the two are a cycle. */
struct group {
    const struct gf_wait *first;
    int64_t barrier; /* or -1 */
    int64_t member;  /* the waiter that matches, or -1 */
};

struct groups {
    struct gf_patterns patterns;
    struct gf_map numbers;      /* from a name's to its pattern's */
    GF_ARRAY(struct group) all; /* by that, less 1 */
};

bool gf_is_name_pattern(const char *word)
{
    return strpbrk(word, "*?[");
}

static struct group *group_of(const struct groups *groups, const struct gf_wait *wait)
{
    uint32_t number = gf_map_get(&groups->numbers, wait->name);

    return number ? &groups->all.items[number - 1] : NULL;
}

static void find_groups(const struct gf_graph *graph, struct groups *groups)
{
    for (size_t i = 0; i < graph->waits.count; i++) {
        const struct gf_wait *wait = &graph->waits.items[i];
        const char *text = gf_strings_get(&graph->names, wait->name);
        const char *own_name = graph->list.tasks.items[wait->child].notes->name;

        if (graph->owners.items[wait->name] >= 0 || !gf_is_name_pattern(text))
            continue;
        if (!group_of(groups, wait)) {
            gf_map_put(&groups->numbers, wait->name, gf_patterns_add(&groups->patterns, text));
            GF_PUSH(groups->all, (struct group){wait, -1, -1});
        }
        if (own_name && fnmatch(text, own_name, 0) == 0)
            group_of(groups, wait)->member = wait->child;
    }
}

static void join_group(struct gf_graph *graph, struct group *group, size_t task)
{
    static const struct gf_task_options no_needs;

    if (group->barrier < 0) {
        const struct gf_task *waiter = &graph->list.tasks.items[group->first->child];
        struct gf_task barrier = {.options = &no_needs,
                                  .notes = &no_notes,
                                  .key =
                                      gf_hash(&group->first->name, sizeof(uint32_t), waiter->key),
                                  .line = group->first->line,
                                  .source = waiter->source};

        group->barrier = (int64_t)graph->list.tasks.count;
        GF_PUSH(graph->list.tasks, barrier);
    }
    add_edge(graph, task, group->barrier, false);
}

static void fill_groups(struct gf_graph *graph, const struct groups *groups)
{
    GF_AUTO_FREE gf_pattern_numbers found = {0};

    for (uint32_t name = 1; groups->all.count && name < graph->owners.count; name++) {
        int64_t task = graph->owners.items[name];

        if (task < 0)
            continue;
        gf_patterns_match(&groups->patterns, gf_strings_get(&graph->names, name), &found);
        for (size_t i = 0; i < found.count; i++)
            if (task != groups->all.items[found.items[i] - 1].member)
                join_group(graph, &groups->all.items[found.items[i] - 1], task);
    }
}

void gf_graph_link(struct gf_graph *graph, bool orphans_allowed, struct gf_problems *problems)
{
    struct gf_map reported = {0}; /* a default repeats its waits for every task */
    struct groups groups = {0};
    bool looks_ahead = false;

    find_groups(graph, &groups);
    fill_groups(graph, &groups);
    for (size_t i = 0; i < graph->waits.count; i++) {
        const struct gf_wait *wait = &graph->waits.items[i];
        const struct group *group = group_of(&groups, wait);
        int64_t parent = group ? group->barrier : graph->owners.items[wait->name];

        if (group && group->member >= 0 && group->member != wait->child) {
            add_edge(graph, group->member, wait->child, wait->any);
        }
        if (parent >= 0) {
            add_edge(graph, parent, wait->child, wait->any);
            looks_ahead |= parent >= wait->child;
        } else if (orphans_allowed) {
            graph->list.tasks.items[wait->child].orphaned = true;
        } else if (gf_map_get(&reported, wait->name) != wait->line) {
            gf_map_put(&reported, wait->name, wait->line);
            unknown_name(graph, wait, problems);
        }
    }
    gf_map_free(&reported);
    gf_patterns_free(&groups.patterns);
    gf_map_free(&groups.numbers);
    free(groups.all.items);
    free(graph->waits.items);
    memset(&graph->waits, 0, sizeof graph->waits);
    if (looks_ahead)
        find_cycles(graph, problems);
}

void gf_graph_forget_name(struct gf_graph *graph, size_t task)
{
    uint32_t number = gf_graph_number(graph, graph->list.tasks.items[task].notes->name);

    if (graph->owners.items[number] == (int64_t)task)
        graph->owners.items[number] = -1;
}

void gf_graph_undo(struct gf_graph *graph)
{
    for (size_t i = graph->first_task; i < graph->list.tasks.count; i++)
        gf_graph_forget_name(graph, i);
    graph->list.tasks.count = graph->first_task;
    graph->list.edges.count = graph->first_edge;
}

void gf_graph_free(struct gf_graph *graph)
{
    free(graph->list.tasks.items);
    free(graph->list.edges.items);
    gf_strings_free(&graph->names);
    free(graph->owners.items);
    free(graph->waits.items);
}
