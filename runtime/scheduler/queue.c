#include "queue.h"

#include <assert.h>
#include <stdlib.h>

#include "gpufarm/base/map.h"

/* Tasks of which this many fit on a card are all one class. */
#define SMALL_TASKS_PER_CARD 6

/* The end of a heap is its short tasks. */
#define MAX_FILLER_CANDIDATES 256

enum { QUEUED = 1, ISOLATED = 2 };

struct __attribute__((packed)) entry {
    uint64_t key;
    uint32_t task;
};

struct class
{
    struct gf_head head;
    GF_ARRAY(struct entry) heap; /* a removed task's entry stays until it is next met */
    bool active;
};

struct gf_queue {
    const struct gf_workload *work;
    struct gf_order *order;
    GF_ARRAY(uint8_t) flags; /* of each task */
    GF_ARRAY(struct class *) classes;
    GF_ARRAY(struct class *) active; /* not empty at the latest sort, or since */
    struct gf_map class_numbers, kinds;
    size_t length;
    double expected_us;
};

struct gf_queue *gf_queue_create(const struct gf_workload *work, struct gf_order *order)
{
    struct gf_queue *queue = gf_alloc(1, sizeof *queue);

    *queue = (struct gf_queue){.work = work, .order = order};
    return queue;
}

void gf_queue_destroy(struct gf_queue *queue)
{
    for (size_t i = 0; i < queue->classes.count; i++) {
        free(queue->classes.items[i]->heap.items);
        free(queue->classes.items[i]->head.search);
        free(queue->classes.items[i]);
    }
    free(queue->flags.items);
    free(queue->classes.items);
    free(queue->active.items);
    gf_map_free(&queue->class_numbers);
    gf_map_free(&queue->kinds);
    free(queue);
}

struct gf_need gf_need_of(const struct gf_workload *work, const struct gf_task_options *options)
{
    struct gf_need need = {options->gpus, options->gpu_share, .cores = options->cores};

    if (!work->totals->cpu_slots) {
        need.gpu_memory_bytes = options->gpu_memory_bytes;
        need.model = options->gpu_model;
    } else if (!need.gpus || !need.share) {
        need.gpus = GF_MAX(need.gpus, 1);
        need.share = GF_WHOLE_CARD;
    }
    if (!need.gpus)
        return (struct gf_need){.cores = GF_MAX(need.cores, 1)};
    if (need.gpus > 1)
        need.share = GF_WHOLE_CARD;
    else if (!options->gpus_given && work->policy.per_gpu == GF_PER_GPU_AUTO)
        need.automatic = !work->totals->cpu_slots;
    else if (!options->gpus_given)
        need.share = GF_WHOLE_CARD / work->policy.per_gpu;
    return need;
}

static bool has_flag(const struct gf_queue *queue, uint32_t task, unsigned flag)
{
    return task < queue->flags.count && queue->flags.items[task] & flag;
}

struct gf_need gf_queue_need(const struct gf_queue *queue, uint32_t task)
{
    struct gf_need need = gf_need_of(queue->work, spec_of(queue->work, task)->options);

    if (has_flag(queue, task, ISOLATED)) {
        need.share = GF_WHOLE_CARD;
        need.automatic = false;
    }
    return need;
}

void gf_queue_isolate(struct gf_queue *queue, uint32_t task)
{
    queue->flags.items[task] |= ISOLATED;
}

static uint64_t hash_need(const struct gf_need *need)
{
    const int64_t facts[] = {need->gpus,         need->share,        need->gpu_memory_bytes,
                             need->cores,        need->memory_bytes, need->automatic,
                             need->avoided_card, need->avoided_marks};

    return gf_hash(facts, sizeof facts, need->model ? gf_hash_text(need->model, 0) : 0);
}

static int64_t per_card(int64_t whole, int64_t part)
{
    return part ? GF_MIN(whole / part, SMALL_TASKS_PER_CARD) : SMALL_TASKS_PER_CARD;
}

/* Needs are alike if they suit the same cards, and equally many of each fit on one. */
static struct class *class_for(struct gf_queue *queue, const struct gf_need *need)
{
    int64_t card_bytes = gf_cluster_smallest_card(queue->work->cluster, need->gpu_memory_bytes);
    struct gf_need rough = *need;

    if (need->share < GF_WHOLE_CARD)
        rough.share = (int)GF_MIN(per_card(GF_WHOLE_CARD, need->share),
                                  per_card(card_bytes, need->gpu_memory_bytes));
    rough.gpu_memory_bytes = card_bytes;
    rough.memory_bytes = __builtin_clzll(need->memory_bytes + 1);

    uint64_t hash = hash_need(&rough);
    uint32_t number = gf_map_get(&queue->class_numbers, hash);

    if (!number) {
        struct class *class = gf_alloc(1, sizeof *class);

        class->head.need = *need;
        class->head.search = gf_search_create(queue->work->cluster);
        GF_PUSH(queue->classes, class);
        gf_map_put(&queue->class_numbers, hash, number = queue->classes.count);
    }
    return queue->classes.items[number - 1];
}

static bool precedes(struct entry a, struct entry b)
{
    return a.key != b.key ? a.key < b.key : a.task < b.task;
}

static void sift_down(struct class *class, size_t at, struct entry entry)
{
    struct entry *heap = class->heap.items;

    for (size_t child; (child = 2 * at + 1) < class->heap.count; at = child) {
        child += child + 1 < class->heap.count && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], entry))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

static void place(struct class *class, size_t at, struct entry entry)
{
    for (; at && precedes(entry, class->heap.items[(at - 1) / 2]); at = (at - 1) / 2)
        class->heap.items[at] = class->heap.items[(at - 1) / 2];
    sift_down(class, at, entry);
}

static void drop(struct class *class, size_t at)
{
    if (at < --class->heap.count)
        place(class, at, class->heap.items[class->heap.count]);
}

static struct entry entry_for(const struct gf_queue *queue, const struct class *class,
                              uint32_t task, int64_t now_us)
{
    bool first = class->head.need.avoided_marks;

    return (struct entry){first ? 0 : gf_order_key(queue->order, task, now_us), task};
}

void gf_queue_push(struct gf_queue *queue, uint32_t task, int avoided_card, int64_t now_us)
{
    if (has_flag(queue, task, QUEUED))
        return;

    struct gf_need need = gf_queue_need(queue, task);

    need.avoided_card = GF_MAX(avoided_card, 0);
    need.avoided_marks = avoided_card == GF_AVOID_UNRELIABLE ? GF_CARD_UNRELIABLE : 0;
    if (avoided_card && !gf_cluster_could_fit(queue->work->cluster, &need, NULL))
        need = gf_queue_need(queue, task);

    struct class *class = class_for(queue, &need);

    if (!class->active) {
        class->active = true;
        class->head.since_us = now_us;
        GF_PUSH(queue->active, class);
    }
    GF_RESERVE(class->heap, class->heap.count + 1);
    place(class, class->heap.count++, entry_for(queue, class, task, now_us));
    while (queue->flags.count <= task)
        GF_PUSH(queue->flags, 0);
    queue->flags.items[task] |= QUEUED;
    queue->length++;
    queue->expected_us += (double)gf_order_expected_us(queue->order, task);
}

void gf_queue_remove(struct gf_queue *queue, uint32_t task)
{
    if (!has_flag(queue, task, QUEUED))
        return;
    assert(queue->length > 0);
    queue->flags.items[task] &= ~QUEUED;
    queue->expected_us -= (double)gf_order_expected_us(queue->order, task);
    if (!--queue->length)
        queue->expected_us = 0;
}

size_t gf_queue_length(const struct gf_queue *queue)
{
    return queue->length;
}

double gf_queue_expected_us(const struct gf_queue *queue)
{
    return queue->expected_us;
}

static void describe_head(struct gf_queue *queue, struct gf_head *head, struct entry top)
{
    head->key = top.key;
    if (head->kind && head->task == top.task && !has_flag(queue, top.task, ISOLATED))
        return;

    struct gf_need need = gf_queue_need(queue, top.task);
    uint64_t hash = hash_need(&need);

    need.avoided_card = head->need.avoided_card;
    need.avoided_marks = head->need.avoided_marks;
    head->task = top.task;
    head->need = need;
    head->kind = gf_map_get(&queue->kinds, hash);
    if (!head->kind)
        gf_map_put(&queue->kinds, hash, head->kind = queue->kinds.count + 1);
}

/* Drops removed tasks from the top, and demotes those that the deadline has passed.
 * Returns false if the class is empty. */
static bool update_head(struct gf_queue *queue, struct class *class, int64_t now_us)
{
    while (class->heap.count) {
        struct entry top = class->heap.items[0];

        if (!has_flag(queue, top.task, QUEUED)) {
            drop(class, 0);
            continue;
        }

        struct entry current = entry_for(queue, class, top.task, now_us);

        if (current.key == top.key) {
            describe_head(queue, &class->head, top);
            return true;
        }
        sift_down(class, 0, current);
    }
    return false;
}

/* An insertion sort: between calls, hardly more than one class moves. */
void gf_queue_sort(struct gf_queue *queue, int64_t now_us)
{
    struct class **active = queue->active.items;
    size_t kept = 0;

    if (gf_order_refresh(queue->order, queue->length, now_us)) {
        for (size_t i = 0; i < queue->active.count; i++)
            for (size_t at = 0; at < active[i]->heap.count; at++)
                gf_order_update(queue->order, active[i]->heap.items[at].task);
        gf_queue_rekey(queue, now_us);
    }
    for (size_t i = 0; i < queue->active.count; i++) {
        struct class *class = active[i];

        class->active = update_head(queue, class, now_us);
        if (!class->active)
            continue;

        size_t at = kept++;

        for (; at && precedes(class->heap.items[0], active[at - 1]->heap.items[0]); at--)
            active[at] = active[at - 1];
        active[at] = class;
    }
    assert(!kept == !queue->length);
    queue->active.count = kept;
}

const struct gf_head *gf_queue_head(const struct gf_queue *queue, size_t index)
{
    return index < queue->active.count ? &queue->active.items[index]->head : NULL;
}

void gf_queue_rekey(struct gf_queue *queue, int64_t now_us)
{
    queue->expected_us = 0;
    for (size_t i = 0; i < queue->active.count; i++) {
        struct class *class = queue->active.items[i];

        for (size_t at = class->heap.count; at-- > 0;) {
            uint32_t task = class->heap.items[at].task;

            if (has_flag(queue, task, QUEUED))
                queue->expected_us += (double)gf_order_expected_us(queue->order, task);
            sift_down(class, at, entry_for(queue, class, task, now_us));
        }
    }
}

bool gf_queue_outranks(const struct gf_queue *queue, uint32_t task, int64_t now_us)
{
    return queue->length &&
           precedes(queue->active.items[0]->heap.items[0],
                    (struct entry){gf_order_key(queue->order, task, now_us), task});
}

bool gf_queue_find_filler(struct gf_queue *queue, size_t index, int64_t time_us, uint32_t *task)
{
    struct class *class = queue->active.items[index];
    size_t count = class->heap.count;
    int64_t best_us = 0;

    for (size_t at = count - GF_MIN(count, MAX_FILLER_CANDIDATES); at < class->heap.count; at++) {
        uint32_t candidate = class->heap.items[at].task;
        int64_t duration_us = gf_order_expected_us(queue->order, candidate);

        if (!has_flag(queue, candidate, QUEUED)) {
            drop(class, at--);
        } else if (duration_us > best_us && duration_us <= time_us) {
            *task = candidate;
            best_us = duration_us;
        }
    }
    return best_us > 0;
}
