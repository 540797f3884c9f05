/* Ready tasks, in one heap for each distinct need, so that one that cannot fit hides no other. */
#include <string.h>

#include "state.h"

/* How long a retry waits for another card while the one that it failed on has nothing to do. */
#define AVOID_US (2 * GF_SECOND)

struct need gf_need_of(const struct gf_scheduler *sched, const struct gf_task_options *options,
                       bool alone)
{
    struct need need = {
        .gpus = options->gpus, .share = options->gpu_share, .cores = options->cores};

    if (!sched->cpu_slots_only) {
        need.memory_bytes = options->gpu_memory_bytes;
        need.model = options->gpu_model;
    } else if (!need.gpus || !need.share) {
        need.gpus = GF_MAX(need.gpus, 1);
        need.share = GF_WHOLE_CARD;
    }
    if (!need.gpus)
        return (struct need){.cores = GF_MAX(need.cores, 1)};
    if (alone || need.gpus > 1)
        need.share = GF_WHOLE_CARD;
    else if (!options->gpus_given && sched->policy.per_gpu == GF_PER_GPU_AUTO)
        need.automatic = !sched->cpu_slots_only;
    else if (!options->gpus_given)
        need.share = GF_WHOLE_CARD / sched->policy.per_gpu;
    return need;
}

/* Sizes within a percent or two of each other share a kind, which bounds the number of kinds. */
static uint64_t hash_need(const struct need *need)
{
    int64_t memory = need->memory_bytes;
    int dropped_bits = 0;

    for (; memory >= 128; memory >>= 1)
        dropped_bits++;

    const int64_t facts[] = {need->gpus,  need->share,        need->cores, need->automatic,
                             need->trial, need->avoided_card, memory,      dropped_bits};

    return gf_hash(facts, sizeof facts, need->model ? gf_hash_text(need->model, 0) : 0);
}

static size_t node_words(const struct gf_scheduler *sched)
{
    return (sched->nodes.count + 63) / 64;
}

static struct kind *kind_for(struct gf_scheduler *sched, const struct need *need)
{
    uint64_t hash = hash_need(need);
    uint32_t number = gf_map_get(&sched->kind_numbers, hash);

    if (!number) {
        struct kind *kind = gf_alloc(1, sizeof *kind);

        GF_PUSH(sched->kinds, kind);
        kind->number = number = sched->kinds.count;
        kind->need = *need;
        kind->candidate_nodes = gf_alloc(node_words(sched), sizeof(uint64_t));
        gf_map_put(&sched->kind_numbers, hash, number);
    }

    struct kind *kind = sched->kinds.items[number - 1];

    kind->need.memory_bytes = GF_MAX(kind->need.memory_bytes, need->memory_bytes);
    return kind;
}

void gf_queue_reopen_kind(const struct gf_scheduler *sched, struct kind *kind)
{
    memset(kind->candidate_nodes, 0xff, node_words(sched) * sizeof(uint64_t));
}

void gf_queue_reopen_node(struct gf_scheduler *sched, int node)
{
    uint64_t bit = UINT64_C(1) << node % 64;

    for (size_t i = 0; i < sched->active_kinds.count; i++)
        sched->active_kinds.items[i]->candidate_nodes[node / 64] |= bit;
    if (sched->leased_kind)
        sched->leased_kind->candidate_nodes[node / 64] |= bit;
}

static bool precedes(struct entry a, struct entry b)
{
    return a.key != b.key ? a.key < b.key : a.task < b.task;
}

static void sift_down(struct kind *kind, size_t at, struct entry entry)
{
    struct entry *heap = kind->heap.items;

    for (size_t child; (child = 2 * at + 1) < kind->heap.count; at = child) {
        child += child + 1 < kind->heap.count && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], entry))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

static void place(struct kind *kind, size_t at, struct entry entry)
{
    for (; at && precedes(entry, kind->heap.items[(at - 1) / 2]); at = (at - 1) / 2)
        kind->heap.items[at] = kind->heap.items[(at - 1) / 2];
    sift_down(kind, at, entry);
}

void gf_queue_push(struct gf_scheduler *sched, uint32_t index, const struct card *avoided)
{
    struct task *task = &sched->tasks.items[index];
    struct need need = gf_need_of(sched, spec_of(sched, index)->options, task->alone);

    need.trial = task->on_trial;
    need.avoided_card = avoided ? avoided->id : 0;
    if (avoided && !gf_fits_anywhere(sched, &need))
        need.avoided_card = 0;

    struct kind *kind = kind_for(sched, &need);

    if (!kind->active) {
        kind->active = true;
        kind->hopeless = false;
        kind->hold.node = -1;
        gf_queue_reopen_kind(sched, kind);
        GF_PUSH(sched->active_kinds, kind);
    }
    if (!kind->heap.count)
        kind->avoid_until_us = sched->now_us + AVOID_US;
    GF_RESERVE(kind->heap, kind->heap.count + 1);
    place(kind, kind->heap.count++, (struct entry){gf_order_key(sched, index), index});
    task->queued = true;
    sched->queued++;
    sched->queued_seconds += task->seconds;
}

/* Its entry stays in the heap until it comes to the top. */
void gf_queue_forget(struct gf_scheduler *sched, uint32_t index)
{
    struct task *task = &sched->tasks.items[index];

    if (task->queued) {
        task->queued = false;
        sched->queued_seconds = --sched->queued ? sched->queued_seconds - task->seconds : 0;
    }
}

uint32_t gf_queue_take(struct gf_scheduler *sched, struct kind *kind, size_t position)
{
    uint32_t index = kind->heap.items[position].task;

    if (position < --kind->heap.count)
        place(kind, position, kind->heap.items[kind->heap.count]);
    gf_queue_forget(sched, index);
    return index;
}

/* Drops forgotten tasks from the top, and demotes those that the deadline has overtaken. */
static void tidy_top(struct gf_scheduler *sched, struct kind *kind)
{
    while (kind->heap.count) {
        struct entry top = kind->heap.items[0];
        uint64_t key = gf_order_key(sched, top.task);

        if (!sched->tasks.items[top.task].queued)
            gf_queue_take(sched, kind, 0);
        else if (key != top.key)
            sift_down(kind, 0, (struct entry){key, top.task});
        else
            break;
    }
}

/* An insertion sort: between calls, hardly more than one kind moves. */
void gf_queue_sort_kinds(struct gf_scheduler *sched)
{
    struct kind **kinds = sched->active_kinds.items;
    size_t kept = 0;

    for (size_t i = 0; i < sched->active_kinds.count; i++) {
        struct kind *kind = kinds[i];

        tidy_top(sched, kind);
        kind->active = kind->heap.count > 0;
        if (!kind->active)
            continue;

        size_t at = kept++;

        for (; at && precedes(kind->heap.items[0], kinds[at - 1]->heap.items[0]); at--)
            kinds[at] = kinds[at - 1];
        kinds[at] = kind;
    }
    sched->active_kinds.count = kept;
}

/* The active kinds must be sorted. */
bool gf_queue_is_outranked(const struct gf_scheduler *sched, uint32_t task)
{
    return sched->active_kinds.count && precedes(sched->active_kinds.items[0]->heap.items[0],
                                                 (struct entry){gf_order_key(sched, task), task});
}

void gf_queue_rekey(struct gf_scheduler *sched)
{
    for (size_t i = 0; i < sched->active_kinds.count; i++) {
        struct kind *kind = sched->active_kinds.items[i];

        for (size_t at = kind->heap.count; at-- > 0;) {
            uint32_t task = kind->heap.items[at].task;

            sift_down(kind, at, (struct entry){gf_order_key(sched, task), task});
        }
    }
}
