#include "dispatch.h"

/* The first few classes that cannot fit have resources held for them. */
#define MAX_HOLDS 8
#define MAX_HANDOVERS 8
#define HANDOVER_US (20 * GF_MILLISECOND)

/* How long a retry waits for another card while the one that it failed on has nothing to do. */
#define AVOID_US (2 * GF_SECOND)

struct handover {
    int64_t until_us;
    struct gf_part part;
};

struct gf_dispatcher {
    const struct gf_workload *work;
    struct gf_queue *queue;
    struct gf_forecast *forecast;
    struct handover handovers[MAX_HANDOVERS]; /* by parent; two that collide lose only time */
    struct gf_hold holds[MAX_HANDOVERS + MAX_HOLDS]; /* of the current choice */
};

struct gf_dispatcher *gf_dispatcher_create(const struct gf_workload *work, struct gf_queue *queue,
                                           struct gf_forecast *forecast)
{
    struct gf_dispatcher *dispatcher = gf_alloc(1, sizeof *dispatcher);

    *dispatcher = (struct gf_dispatcher){.work = work, .queue = queue, .forecast = forecast};
    return dispatcher;
}

static bool place_head(const struct gf_dispatcher *dispatcher, const struct gf_head *head,
                       const struct gf_limits *limits, struct gf_start *start)
{
    const struct gf_workload *work = dispatcher->work;
    struct gf_need need = head->need;

    if (need.automatic) {
        struct gf_profile past = gf_run_profile(work->run, work->ids->items[head->task]);

        need.usage = gf_sharing_expected_usage(
            gf_forecast_sharing(dispatcher->forecast, spec_of(work, head->task)->command), &past);
    }
    start->task = head->task;
    start->kind = head->kind;
    return gf_search_find(head->search, &need, limits, &start->part);
}

/* Lends held resources to a task of this class that will be gone before they are needed. */
static bool backfill(const struct gf_dispatcher *dispatcher, size_t index, struct gf_limits limits,
                     int64_t now_us, struct gf_start *start)
{
    const struct gf_cluster *cluster = dispatcher->work->cluster;
    const struct gf_need *usual = &gf_queue_head(dispatcher->queue, index)->need;

    for (const struct gf_hold *hold = limits.holds; hold < limits.holds + limits.hold_count;
         hold++) {
        limits.end_us = hold->clear_us;
        if (hold->clear_us == GF_NEVER ||
            gf_cluster_fit(cluster, hold->part.node, usual, &limits, &start->part) < 0 ||
            !gf_queue_find_filler(dispatcher->queue, index, hold->clear_us - now_us, &start->task))
            continue;

        struct gf_need need = gf_queue_need(dispatcher->queue, start->task);

        need.avoided_card = usual->avoided_card;
        need.avoided_marks = usual->avoided_marks;
        start->kind = 0;
        if (gf_cluster_fit(cluster, hold->part.node, &need, &limits, &start->part) >= 0)
            return true;
    }
    return false;
}

/* Where cards have all the cores, a task without a card could otherwise start only after the last
 * task with one. So it goes ahead of 'start', on that node, if only time or file order is against
 * it. */
static void let_borrow(const struct gf_dispatcher *dispatcher, size_t index,
                       struct gf_limits limits, struct gf_start *start)
{
    const struct gf_head *first = gf_queue_head(dispatcher->queue, index);
    int share = first->need.share;

    if (!first->need.gpus || first->need.cores ||
        (share > GF_WHOLE_CARD / 2 && share < GF_WHOLE_CARD))
        return; /* it could not do with half of its card's cores */
    limits.out_of_turn = true;
    for (const struct gf_head *head; (head = gf_queue_head(dispatcher->queue, ++index));) {
        struct gf_part part;

        if (!head->need.gpus && (head->key ^ first->key) >> GF_ORDER_TIME_BITS == 0 &&
            gf_cluster_fit(dispatcher->work->cluster, start->part.node, &head->need, &limits,
                           &part) >= 0) {
            *start = (struct gf_start){head->task, head->kind, part};
            return;
        }
    }
}

/* Nothing fits. Returns whether some task has now given up avoiding cards. */
static bool stop_avoiding(const struct gf_dispatcher *dispatcher, int64_t now_us)
{
    const struct gf_cluster *cluster = dispatcher->work->cluster;
    const struct gf_head *head;

    for (size_t i = 0; (head = gf_queue_head(dispatcher->queue, i)); i++) {
        bool in_vain =
            head->need.avoided_marks && !gf_cluster_could_fit(cluster, &head->need, NULL);

        if (head->need.avoided_card && now_us >= head->since_us + AVOID_US) {
            struct gf_need need = gf_queue_need(dispatcher->queue, head->task);
            int node = gf_cluster_card(cluster, head->need.avoided_card).node;

            in_vain = gf_cluster_fit(cluster, node, &need, &(struct gf_limits){0},
                                     &(struct gf_part){0}) >= 0;
        }
        if (in_vain) {
            uint32_t task = head->task;

            gf_queue_remove(dispatcher->queue, task);
            gf_queue_sort(dispatcher->queue, now_us);
            gf_queue_push(dispatcher->queue, task, 0, now_us);
            return true;
        }
    }
    return false;
}

static bool choose(struct gf_dispatcher *dispatcher, int64_t now_us, struct gf_start *start)
{
    struct gf_hold *holds = dispatcher->holds;
    struct gf_limits limits = {holds, .end_us = GF_NEVER};
    const struct gf_head *head;

    for (size_t i = 0; i < MAX_HANDOVERS; i++)
        if (dispatcher->handovers[i].until_us > now_us)
            holds[limits.hold_count++] = (struct gf_hold){dispatcher->handovers[i].part, GF_NEVER};
    for (size_t i = 0; (head = gf_queue_head(dispatcher->queue, i)); i++) {
        limits.pack = i > 0;
        if (place_head(dispatcher, head, &limits, start)) {
            let_borrow(dispatcher, i, limits, start);
            return true;
        }
        if (backfill(dispatcher, i, limits, now_us, start))
            return true;
        if (i < MAX_HOLDS && gf_queue_head(dispatcher->queue, i + 1))
            limits.hold_count += gf_search_hold(head->search, now_us, &holds[limits.hold_count]);
    }
    return false;
}

bool gf_dispatcher_choose(struct gf_dispatcher *dispatcher, int64_t now_us, struct gf_start *start)
{
    do {
        gf_queue_sort(dispatcher->queue, now_us);
        if (choose(dispatcher, now_us, start))
            return true;
    } while (stop_avoiding(dispatcher, now_us));
    return false;
}

/* A lone slot waits for as long as the record takes, which keeps it in file order. */
void gf_dispatcher_hand_over(struct gf_dispatcher *dispatcher, uint32_t parent,
                             const struct gf_part *part, int64_t now_us)
{
    const struct gf_workload *work = dispatcher->work;
    int64_t until_us = has_one_slot(work) ? GF_NEVER : now_us + HANDOVER_US;

    if (!gf_queue_length(dispatcher->queue))
        return;
    gf_queue_sort(dispatcher->queue, now_us);
    GF_EACH_CHILD (child, work->graph, parent)
        if (gf_dependencies_open(work->graph, child) == 1 && !is_barrier(work, child) &&
            !gf_queue_outranks(dispatcher->queue, child, now_us))
            dispatcher->handovers[parent % MAX_HANDOVERS] = (struct handover){until_us, *part};
}

void gf_dispatcher_end_handover(struct gf_dispatcher *dispatcher, uint32_t parent)
{
    dispatcher->handovers[parent % MAX_HANDOVERS].until_us = 0;
}

int64_t gf_dispatcher_due_us(const struct gf_dispatcher *dispatcher, int64_t now_us)
{
    int64_t due_us = GF_NEVER;

    for (size_t i = 0; i < MAX_HANDOVERS; i++)
        if (dispatcher->handovers[i].until_us > now_us)
            due_us = GF_MIN(due_us, dispatcher->handovers[i].until_us);
    return due_us;
}
