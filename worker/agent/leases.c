#include "gpufarm/worker/leases.h"

#include <assert.h>
#include <stdlib.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/worker/worker.h"

/* Cards and cores that a GF_START gave, and that its task passes on to its successors. */
struct place {
    enum { STARTING, UNANNOUNCED, ANNOUNCED } state; /* of 'lease' */
    uint32_t kind;
    uint64_t lease;
    uint64_t prefetched; /* the lease that its worker holds in readiness, or 0 */
    int64_t start_us;
    struct gf_message *first_order;
};

struct gf_leases {
    struct gf_leases_ops ops;
    void *context;
    int64_t grace_us;
    int64_t expiry_us;
    bool draining;
    bool short_tasks; /* the latest task was shorter than GF_SHORT_TASK_US */
    GF_ARRAY(struct place) places;

    struct gf_buffer queue; /* GF_LEASE messages, oldest first; a lease of 0 marks a gap */
    size_t queue_start;     /* only gaps come before this offset */
    size_t queued;
};

struct gf_leases *gf_leases_create(struct gf_leases_ops ops, void *context, int64_t grace_us)
{
    struct gf_leases *leases = gf_alloc(1, sizeof *leases);

    *leases = (struct gf_leases){ops, context, grace_us, .expiry_us = GF_NEVER};
    return leases;
}

void gf_leases_destroy(struct gf_leases *leases)
{
    for (size_t i = 0; i < leases->places.count; i++)
        free(leases->places.items[i].first_order);
    free(leases->places.items);
    gf_buffer_free(&leases->queue);
    free(leases);
}

static bool may_start(const struct gf_leases *leases, int64_t now_us)
{
    return !leases->draining && now_us < leases->expiry_us;
}

static void give_back(struct gf_leases *leases, uint64_t lease)
{
    leases->ops.tell_master(leases->context, GF_MESSAGE(GF_RETURNED, &lease, NULL));
}

static void enqueue(struct gf_leases *leases, const struct gf_message *order)
{
    if (leases->queue_start * 2 >= leases->queue.length) {
        gf_buffer_drop(&leases->queue, leases->queue_start);
        leases->queue_start = 0;
    }
    gf_message_put(&leases->queue, order);
    leases->queued++;
}

/* Removes the oldest order that has this lease and this kind, where 0 matches any. 'message' gets
 * 'order' for its body, and texts that last until the next one is queued. */
static bool dequeue(struct gf_leases *leases, uint64_t lease, uint32_t kind, struct gf_order *order,
                    struct gf_message *message)
{
    size_t offset = leases->queue_start;

    for (size_t at = offset; gf_message_next(&leases->queue, &offset, message); at = offset) {
        struct gf_order *queued = (struct gf_order *)message->body;
        bool matches =
            queued->lease && (!lease || queued->lease == lease) && (!kind || queued->kind == kind);

        if (at == leases->queue_start && (matches || !queued->lease))
            leases->queue_start = offset;
        if (matches) {
            *order = *queued;
            message->body = order;
            queued->lease = 0;
            leases->queued--;
            return true;
        }
    }
    return false;
}

/* The place where 'lease' is starting, running or prefetched; or NULL. */
static struct place *find(const struct gf_leases *leases, uint64_t lease)
{
    for (size_t i = 0; i < leases->places.count; i++)
        if (leases->places.items[i].lease == lease || leases->places.items[i].prefetched == lease)
            return &leases->places.items[i];
    return NULL;
}

static void release(struct gf_leases *leases, struct place *place)
{
    assert(!place->prefetched);
    free(place->first_order);
    *place = leases->places.items[--leases->places.count];
}

static void abandon_start(struct gf_leases *leases, struct place *place)
{
    assert(place->state != ANNOUNCED);
    give_back(leases, place->lease);
    release(leases, place);
}

/* A lease of 0 recalls them all. A worker answers for itself, since it may have started its own. */
static void recall(struct gf_leases *leases, uint64_t lease)
{
    struct gf_message message;
    struct gf_order order;

    while (dequeue(leases, lease, 0, &order, &message)) {
        give_back(leases, order.lease);
        if (lease)
            return;
    }
    for (size_t i = 0; i < leases->places.count; i++) {
        const struct place *place = &leases->places.items[i];

        if (place->prefetched && (!lease || place->prefetched == lease))
            leases->ops.tell_worker(leases->context, place->lease,
                                    GF_MESSAGE(GF_WORKER_RECALL, &place->prefetched, NULL));
    }
}

void gf_leases_drain(struct gf_leases *leases)
{
    leases->draining = true;
    recall(leases, 0);
}

static void stop(struct gf_leases *leases, struct gf_worker_stop request)
{
    recall(leases, request.lease);
    for (size_t i = leases->places.count; i-- > 0;) {
        struct place *place = &leases->places.items[i];

        if (request.lease && request.lease != place->lease && request.lease != place->prefetched)
            continue;
        if (place->state == STARTING)
            abandon_start(leases, place);
        else
            leases->ops.tell_worker(leases->context, place->lease,
                                    GF_MESSAGE(GF_WORKER_STOP, &request, NULL));
    }
}

static void note_start(struct place *place, uint64_t lease, int64_t now_us)
{
    place->state = UNANNOUNCED;
    place->lease = lease;
    place->start_us = now_us;
}

static void start(struct gf_leases *leases, struct place *place, const struct gf_message *order,
                  int64_t now_us)
{
    enum gf_start_result result = leases->ops.start(leases->context, order, place->lease);

    note_start(place, ((const struct gf_order *)order->body)->lease, now_us);
    if (result == GF_START_DEFERRED) {
        place->state = STARTING;
    } else if (result == GF_START_FAILED) {
        abandon_start(leases, place);
        gf_leases_drain(leases);
    }
}

void gf_leases_receive(struct gf_leases *leases, const struct gf_message *message, int64_t now_us)
{
    const struct gf_order *order = message->body;

    if (message->type == GF_STOP) {
        leases->draining = true;
        stop(leases,
             (struct gf_worker_stop){0, GF_OUTCOME_INTERRUPTED, *(const int64_t *)message->body});
    } else if (message->type == GF_CANCEL) {
        stop(leases, (struct gf_worker_stop){*(const uint64_t *)message->body, GF_OUTCOME_CANCELLED,
                                             leases->grace_us});
    } else if (message->type == GF_RECALL) {
        recall(leases, *(const uint64_t *)message->body);
    } else if (message->type == GF_LEASE && !leases->draining) {
        enqueue(leases, message);
    } else if (message->type == GF_START && may_start(leases, now_us)) {
        GF_PUSH(leases->places,
                (struct place){.kind = order->kind, .first_order = gf_message_copy(message)});
        start(leases, &leases->places.items[leases->places.count - 1], message, now_us);
    } else {
        assert(message->type == GF_START || message->type == GF_LEASE);
        give_back(leases, order->lease);
    }
}

void gf_leases_renew(struct gf_leases *leases, int64_t expiry_us)
{
    leases->expiry_us = expiry_us;
}

bool gf_leases_confirm(struct gf_leases *leases, uint64_t lease, int64_t now_us)
{
    struct place *place = find(leases, lease);

    assert(!place || place->state == STARTING);
    if (place && may_start(leases, now_us)) {
        note_start(place, lease, now_us);
        return true;
    }
    if (place)
        abandon_start(leases, place);
    return false;
}

void gf_leases_returned(struct gf_leases *leases, uint64_t lease)
{
    struct place *place = find(leases, lease);

    assert(place);
    if (place->prefetched == lease) {
        give_back(leases, lease);
        place->prefetched = 0;
    } else {
        abandon_start(leases, place);
    }
}

/* A kind of 0 means that no task is to inherit the place. */
static bool take_successor(struct gf_leases *leases, const struct place *place,
                           struct gf_order *order, struct gf_message *message)
{
    return place->kind && dequeue(leases, 0, place->kind, order, message);
}

static void inherit(const struct place *place, struct gf_order *order, struct gf_message *message)
{
    const struct gf_order *first = place->first_order->body;

    order->slot = first->slot;
    order->cores = first->cores;
    order->threads = first->threads;
    for (int text = GF_ORDER_SLOTS; text <= GF_ORDER_NUMA_NODES; text++)
        message->texts[text] = place->first_order->texts[text];
}

void gf_leases_ended(struct gf_leases *leases, const struct gf_message *message, int64_t now_us)
{
    struct gf_ended ended = *(const struct gf_ended *)message->body;
    struct place *place = find(leases, ended.lease);
    struct gf_message report = *message, next;
    struct gf_order order;

    assert(place && place->lease == ended.lease && place->state != STARTING);
    assert(!ended.successor || ended.successor == place->prefetched);
    leases->short_tasks = ended.wall_us < GF_SHORT_TASK_US;
    if (place->prefetched && !ended.successor)
        give_back(leases, place->prefetched);
    place->prefetched = 0;

    /* After anything but a success the master decides, since the card may be at fault. */
    bool starts_next = !ended.successor && ended.outcome == GF_OUTCOME_DONE &&
                       !(ended.flags & GF_FLAG_UNKILLABLE) && may_start(leases, now_us) &&
                       take_successor(leases, place, &order, &next);

    if (starts_next)
        ended.successor = order.lease;
    report.type = GF_ENDED;
    report.body = &ended;
    leases->ops.tell_master(leases->context, &report);
    if (starts_next) {
        inherit(place, &order, &next);
        start(leases, place, &next, now_us);
    } else if (ended.successor) {
        note_start(place, ended.successor, now_us);
    } else {
        release(leases, place);
    }
}

/* Between very short tasks even a round trip to the agent is a noticeable wait, so each worker is
 * given its next task ahead of time. */
static void prefetch(struct gf_leases *leases, struct place *place)
{
    struct gf_message message;
    struct gf_order order;

    if (take_successor(leases, place, &order, &message)) {
        place->prefetched = order.lease;
        message.type = GF_WORKER_NEXT;
        leases->ops.tell_worker(leases->context, place->lease, &message);
    }
}

int64_t gf_leases_tend(struct gf_leases *leases, int64_t now_us)
{
    int64_t next_us = GF_NEVER;

    assert(!leases->draining || !leases->queued);
    for (size_t i = 0; i < leases->places.count; i++) {
        struct place *place = &leases->places.items[i];
        int64_t due_us = place->start_us + (leases->short_tasks ? GF_SHORT_TASK_US : 0);

        if (leases->ops.prefetch && leases->short_tasks && place->state != STARTING &&
            !place->prefetched)
            prefetch(leases, place);
        if (place->state != UNANNOUNCED)
            continue;
        if (now_us >= due_us) {
            struct gf_started started = {place->lease, place->start_us};

            place->state = ANNOUNCED;
            leases->ops.tell_master(leases->context, GF_MESSAGE(GF_RUNNING, &started, NULL));
        } else {
            next_us = GF_MIN(next_us, due_us);
        }
    }
    return next_us;
}

size_t gf_leases_active(const struct gf_leases *leases)
{
    return leases->places.count;
}

bool gf_leases_can_batch(const struct gf_leases *leases)
{
    return leases->short_tasks && leases->queued > 2 * leases->places.count;
}
