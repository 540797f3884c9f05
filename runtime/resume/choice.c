#include "gpufarm/farm/choice.h"

#include <stdlib.h>

#include "gpufarm/base/error.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/farm/plan.h"
#include "gpufarm/farm/selector.h"
#include "gpufarm/tasks/toposort.h"

struct entry {
    uint8_t role : 2;
    uint8_t is_redone : 1;
};

struct gf_choice {
    const struct gf_config *config;
    const struct gf_work *work;
    bool requeued;
    bool is_closed;
    struct gf_selector *only, *redo; /* NULL unless given */
    GF_ARRAY(struct entry) entries;  /* none without either */
    size_t applied;
    size_t redone;
};

typedef GF_ARRAY(const struct gf_edge *) edge_list;

bool gf_is_choosing(const struct gf_config *config)
{
    return config->only || config->redo;
}

struct gf_choice *gf_choice_create(const struct gf_config *config, const struct gf_work *work,
                                   bool requeued)
{
    struct gf_choice *choice = gf_alloc(1, sizeof *choice);

    *choice = (struct gf_choice){config, work, requeued,
                                 .only = config->only ? gf_selector_create(config->only) : NULL,
                                 .redo = config->redo ? gf_selector_create(config->redo) : NULL};
    return choice;
}

void gf_choice_destroy(struct gf_choice *choice)
{
    if (!choice)
        return;
    gf_selector_destroy(choice->only);
    gf_selector_destroy(choice->redo);
    free(choice->entries.items);
    free(choice);
}

static enum gf_task_state state_of(const struct gf_choice *choice, uint32_t index)
{
    return gf_run_task(choice->work->run, choice->work->ids.items[index])->state;
}

static void note_edge(void *context, const struct gf_edge *edge)
{
    edge_list *edges = context;

    GF_PUSH(*edges, edge);
}

/* The edges to the entries from 'first' on, each after those that lead to its parent. */
static edge_list sort_edges(const struct gf_task_list *list, size_t first, size_t first_edge)
{
    GF_AUTO_FREE uint32_t *order = gf_alloc(list->tasks.count - first, sizeof *order);
    edge_list edges = {0};

    for (size_t i = first_edge; i < list->edges.count; i++)
        if (list->edges.items[i].parent < first)
            note_edge(&edges, &list->edges.items[i]);
    gf_toposort(list, first, first_edge, order, note_edge, &edges);
    return edges;
}

static void add_ancestors(struct gf_choice *choice, const edge_list *edges)
{
    struct entry *entries = choice->entries.items;

    for (size_t i = edges->count; i-- > 0;) {
        const struct gf_edge *edge = edges->items[i];
        int role = GF_MAX(entries[edge->child].role, edge->any ? GF_ROLE_AWAITED : GF_ROLE_NEEDED);

        entries[edge->parent].role = GF_MIN(entries[edge->parent].role, role);
    }
}

static void choose_only(struct gf_choice *choice)
{
    const struct gf_work *work = choice->work;
    GF_AUTO_FREE edge_list edges = sort_edges(work->list, 0, 0);

    for (uint32_t index = 0; index < work->ids.count; index++)
        if (!work->ids.items[index] || !gf_selector_matches(choice->only, work, index))
            choice->entries.items[index].role = GF_ROLE_ASIDE;
    add_ancestors(choice, &edges);
}

/* With --only, --fresh concerns the chosen tasks alone. */
static void choose_redone(struct gf_choice *choice, uint32_t index)
{
    struct entry *entry = &choice->entries.items[index];
    bool is_named = choice->redo && gf_selector_matches(choice->redo, choice->work, index) &&
                    entry->role != GF_ROLE_ASIDE;
    bool is_fresh = choice->only && choice->config->fresh && entry->role == GF_ROLE_CHOSEN;

    choice->redone += is_named;
    entry->is_redone = (is_named || is_fresh) && !choice->requeued;

    /* A failure is an end, so nothing waits for this one any more. */
    if (entry->role == GF_ROLE_AWAITED && !is_named && state_of(choice, index) == GF_TASK_FAILED)
        entry->role = GF_ROLE_ASIDE;
}

/* What is added to a running farm is left for later if it waits for a task that is. */
static void set_waiters_aside(struct gf_choice *choice, size_t first, size_t first_edge)
{
    GF_AUTO_FREE edge_list edges = sort_edges(choice->work->list, first, first_edge);
    struct entry *entries = choice->entries.items;

    for (size_t i = 0; i < edges.count; i++) {
        uint32_t parent = edges.items[i]->parent;

        if (entries[parent].role == GF_ROLE_ASIDE && state_of(choice, parent) == GF_TASK_PENDING)
            entries[edges.items[i]->child].role = GF_ROLE_ASIDE;
    }
}

void gf_choice_extend(struct gf_choice *choice, size_t first_edge)
{
    const struct gf_work *work = choice->work;
    size_t first = choice->entries.count;

    if (!gf_is_choosing(choice->config))
        return;
    while (choice->entries.count < work->ids.count)
        GF_PUSH(choice->entries, (struct entry){GF_ROLE_CHOSEN});
    if (choice->is_closed) {
        set_waiters_aside(choice, first, first_edge);
        return;
    }
    if (choice->only)
        choose_only(choice);
    for (uint32_t index = first; index < work->ids.count; index++)
        if (work->ids.items[index])
            choose_redone(choice, index);
}

static int check_words(const char *option, const struct gf_selector *selector)
{
    struct gf_error err;

    if (!selector || gf_selector_check(selector, &err) == 0)
        return 0;
    gf_say("%s: %s", option, err.text);
    return -1;
}

int gf_choice_close(struct gf_choice *choice)
{
    choice->is_closed = true;
    if (choice->requeued) /* "failed" may mean nothing by now */
        return 0;
    if (check_words(choice->config->foreground ? "--foreground" : "--only", choice->only) < 0 ||
        check_words("--redo", choice->redo) < 0)
        return -1;
    if (!choice->redo || choice->redone)
        return 0;
    gf_say("--only leaves out every task that --redo names: name them in both");
    return -1;
}

enum gf_role gf_choice_role(const struct gf_choice *choice, uint32_t index)
{
    return choice->entries.count ? choice->entries.items[index].role : GF_ROLE_CHOSEN;
}

bool gf_choice_redoes(const struct gf_choice *choice, uint32_t index)
{
    return choice->entries.count && choice->entries.items[index].is_redone;
}

/* A parent that is done already is left out of the counts. */
void gf_choice_apply(struct gf_choice *choice)
{
    for (; choice->only && choice->applied < choice->entries.count; choice->applied++) {
        uint32_t index = choice->applied, id = choice->work->ids.items[index];
        enum gf_role role = gf_choice_role(choice, index);
        bool is_past = role == GF_ROLE_NEEDED && state_of(choice, index) == GF_TASK_DONE;

        if (id)
            gf_run_set_role(choice->work->run, id, is_past ? GF_ROLE_AWAITED : role);
    }
}
