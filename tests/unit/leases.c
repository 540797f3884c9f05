/* A rank's leases under random orders, against workers that answer late. */
#include "gpufarm/worker/leases.h"

#include <stdlib.h>
#include <string.h>

#include "gpufarm/worker/worker.h"
#include "unit.h"

#define LEASES 300

/* One lease, as the master and the workers know it. */
static struct fate {
    enum { UNSENT, HELD, DEFERRED, RUNNING, OVER } state;
    bool announced;
    bool recalled; /* from the worker that has prefetched it */
    uint32_t kind;
    int slot;
    uint64_t next; /* what its worker has prefetched */
} fates[LEASES + 1];

static struct gf_leases *leases;
static int64_t now_us, expiry_us;
static uint64_t sent;
static bool stopped;
static size_t successions, prefetches, returns;

static bool one_in(int chances)
{
    return random() % chances == 0;
}

static void tell_master(void *context, const struct gf_message *message)
{
    struct fate *fate = &fates[*(const uint64_t *)message->body];

    (void)context;
    ck_assert(fate->state != UNSENT && fate->state != OVER);
    ck_assert((fate->state == RUNNING) == (message->type != GF_RETURNED));
    if (message->type == GF_RUNNING) {
        ck_assert(!fate->announced);
        fate->announced = true;
    } else {
        returns += message->type == GF_RETURNED;
        fate->state = OVER;
    }
}

static enum gf_start_result start(void *context, const struct gf_message *message,
                                  uint64_t predecessor)
{
    const struct gf_order *order = message->body;
    struct fate *fate = &fates[order->lease];

    (void)context;
    ck_assert(fate->state == HELD && !stopped && now_us < expiry_us);
    ck_assert_str_eq(message->texts[GF_ORDER_CPUS], "0-3");
    if (predecessor) {
        ck_assert(fates[predecessor].state == OVER && fates[predecessor].kind == fate->kind);
        ck_assert_int_eq(order->slot, fates[predecessor].slot);
        successions++;
    }
    fate->slot = order->slot;
    if (one_in(200))
        return GF_START_FAILED;
    fate->state = one_in(5) ? DEFERRED : RUNNING;
    return fate->state == DEFERRED ? GF_START_DEFERRED : GF_START_RUNNING;
}

static void tell_worker(void *context, uint64_t lease, const struct gf_message *message)
{
    uint64_t subject = *(const uint64_t *)message->body;

    (void)context;
    ck_assert(fates[lease].state == RUNNING);
    if (message->type == GF_WORKER_NEXT) {
        ck_assert(!fates[lease].next && fates[subject].kind == fates[lease].kind && !stopped);
        fates[lease].next = subject;
        prefetches++;
    } else if (message->type == GF_WORKER_RECALL) {
        ck_assert_uint_eq(subject, fates[lease].next);
        fates[subject].recalled = true;
    }
}

static void send_order(int type)
{
    struct gf_order order = {.lease = ++sent, .kind = 1 + one_in(4)};
    struct gf_message *message = GF_MESSAGE(type, &order, "true");

    if (type == GF_START) {
        order.slot = (int)sent;
        message->texts[GF_ORDER_CPUS] = "0-3";
    }
    fates[sent] = (struct fate){.state = HELD, .kind = order.kind};
    gf_leases_receive(leases, message, now_us);
}

/* Whatever its worker or its warm start would do next. */
static void advance(uint64_t lease)
{
    struct fate *fate = &fates[lease];
    struct gf_ended ended = {.lease = lease,
                             .wall_us = one_in(4) ? GF_SECOND : 1,
                             .outcome = one_in(8) ? GF_OUTCOME_FAILED : GF_OUTCOME_DONE};
    uint64_t next = fate->next;

    fate->next = 0;
    if (fate->state == DEFERRED && gf_leases_confirm(leases, lease, now_us)) {
        ck_assert(!stopped && now_us < expiry_us);
        fate->state = RUNNING;
    } else if (fate->state == RUNNING && next && fates[next].recalled && one_in(2)) {
        gf_leases_returned(leases, next);
    } else if (fate->state == RUNNING) {
        if (next && ended.outcome == GF_OUTCOME_DONE) {
            ended.successor = next;
            fates[next].state = RUNNING;
            fates[next].slot = fate->slot;
        }
        gf_leases_ended(leases, GF_MESSAGE(GF_ENDED, &ended, NULL), now_us);
    }
}

static void step(void)
{
    uint64_t recent = sent - (uint64_t)random() % GF_MIN(sent, 30);

    now_us += random() % (4 * GF_MILLISECOND);
    if (one_in(20))
        gf_leases_renew(leases, expiry_us = now_us + 100 * GF_MILLISECOND);
    if (one_in(4))
        send_order(one_in(3) ? GF_START : GF_LEASE);
    else if (one_in(10))
        gf_leases_receive(leases, GF_MESSAGE(one_in(2) ? GF_RECALL : GF_CANCEL, &recent, NULL),
                          now_us);
    else
        advance(recent);
    ck_assert_int_gt(gf_leases_tend(leases, now_us), now_us);
}

START_TEST(every_lease_is_ended_or_returned_exactly_once)
{
    for (unsigned seed = 1; seed <= 100; seed++) {
        srandom(seed);
        memset(fates, 0, sizeof fates);
        sent = 0;
        stopped = false;
        expiry_us = GF_NEVER;
        leases = gf_leases_create((struct gf_leases_ops){tell_master, start, tell_worker, seed % 2},
                                  NULL, 0);
        for (send_order(GF_START); sent < LEASES - 10;)
            step();
        stopped = true;
        gf_leases_receive(leases, GF_MESSAGE(GF_STOP, &(int64_t){0}, NULL), now_us);
        while (sent < LEASES)
            step();
        while (gf_leases_active(leases))
            advance(1 + random() % LEASES);
        for (size_t lease = 1; lease <= LEASES; lease++)
            ck_assert(fates[lease].state == OVER);
        gf_leases_destroy(leases);
    }
    ck_assert(successions && prefetches && returns);
}
END_TEST

UNIT_MAIN("leases", every_lease_is_ended_or_returned_exactly_once)
