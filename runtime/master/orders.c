#include "orders.h"

#include <stdlib.h>

#include "gpufarm/run/journal.h"
#include "hosts.h"
#include "peers.h"
#include "session.h"
#include "stopping.h"
#include "summary.h"

/* With this much unwritten, the disk has stalled, and more work would only be more to lose. */
#define MAX_UNWRITTEN_BYTES ((size_t)4 << 20)

struct flush {
    uint64_t ticket;
    uint32_t task;
};

struct gf_orders {
    const struct gf_farm *farm;
    GF_ARRAY(struct flush) flushes; /* oldest first */
    gf_task_indices withdrawn;
};

struct gf_orders *gf_orders_create(const struct gf_farm *farm)
{
    struct gf_orders *orders = gf_alloc(1, sizeof *orders);

    orders->farm = farm;
    return orders;
}

void gf_orders_destroy(struct gf_orders *orders)
{
    free(orders->flushes.items);
    free(orders->withdrawn.items);
    free(orders);
}

static void send_order(const struct gf_farm *farm, const struct gf_lease *lease, int type)
{
    const struct gf_task *task = gf_task_at(farm, lease->task);
    struct gf_order order = {.lease = lease->number,
                             .serial = lease->serial,
                             .timeout_us = task->options->timeout_us,
                             .farm_stop_unix_us = gf_session_unix_us(
                                 farm->session, gf_stopping_course(farm->stopping)->stop_us),
                             .stop_signal = task->options->stop_signal,
                             .kind = lease->kind,
                             .task_id = farm->work->ids.items[lease->task],
                             .attempt = lease->attempt,
                             .repeat = lease->repeat,
                             .cold = task->options->cold};
    struct gf_message *message =
        GF_MESSAGE(type, &order, task->command, task->options->dir, task->notes->name);

    if (type == GF_START) {
        const struct gf_part *part = lease->allocation->parts;
        struct gf_place_names place =
            gf_hosts_describe(farm->hosts, part->node, &part->cards, &part->cores);

        order.slot = place.slot;
        order.cores = gf_set_count(&part->cores);
        order.threads = part->threads;
        message->texts[GF_ORDER_SLOTS] = place.slots;
        message->texts[GF_ORDER_CPUS] = place.cpus;
        message->texts[GF_ORDER_NUMA_NODES] = place.numa_nodes;
    }
    gf_peers_send(farm->peers, lease->rank, message);
}

/* A task that runs again will add its tasks again. */
static void withdraw_additions(struct gf_orders *orders, int64_t now_us, uint32_t task)
{
    const struct gf_farm *farm = orders->farm;

    orders->withdrawn.count = 0;
    gf_plan_withdraw(farm->plan, farm->work->ids.items[task], &orders->withdrawn);
    for (size_t i = 0; i < orders->withdrawn.count; i++)
        GF_APPLY(farm, now_us, GF_EVENT_MARKED, .task = orders->withdrawn.items[i]);
}

static void retire(const struct gf_farm *farm, int64_t now_us, const struct gf_decision *decision)
{
    struct gf_retirement_record record = {
        gf_host_layout(farm->hosts, decision->node)->host, decision->card,
        gf_session_unix_us(farm->session, now_us),
        gf_summary_retire(farm->summary, decision->node, decision->card, decision->retirement)};

    gf_run_apply(farm->work->run, &(struct gf_record){GF_RECORD_RETIREMENT, .retirement = record});
}

static void carry_out(struct gf_orders *orders, int64_t now_us, const struct gf_decision *decision)
{
    const struct gf_farm *farm = orders->farm;
    const struct gf_lease *lease = gf_scheduler_lease(farm->sched, decision->lease);

    switch (decision->type) {
    case GF_DECISION_START:
    case GF_DECISION_LEASE:
        send_order(farm, lease, decision->type == GF_DECISION_START ? GF_START : GF_LEASE);
        if (lease->attempt > 1)
            withdraw_additions(orders, now_us, lease->task);
        break;
    case GF_DECISION_RECALL:
    case GF_DECISION_CANCEL:
        if (lease)
            gf_peers_send(farm->peers, lease->rank,
                          GF_MESSAGE(decision->type == GF_DECISION_RECALL ? GF_RECALL : GF_CANCEL,
                                     &decision->lease, NULL));
        break;
    case GF_DECISION_CHECK:
        gf_peers_send(farm->peers, decision->rank, GF_MESSAGE(GF_CHECK, &decision->card, NULL));
        break;
    case GF_DECISION_RETIRE:
        retire(farm, now_us, decision);
        break;
    case GF_DECISION_FLUSH:
        GF_PUSH(orders->flushes, (struct flush){gf_journal_flush(gf_session_journal(farm->session)),
                                                decision->task});
        break;
    }
}

/* Returns whether any flush was complete. */
static bool report_flushes(struct gf_orders *orders, int64_t now_us, uint64_t written)
{
    size_t done = 0;

    while (done < orders->flushes.count && orders->flushes.items[done].ticket <= written)
        GF_APPLY(orders->farm, now_us, GF_EVENT_RECORDED,
                 .task = orders->flushes.items[done++].task);
    GF_DROP_FIRST(orders->flushes, done);
    return done > 0;
}

bool gf_orders_dispatch(struct gf_orders *orders, int64_t now_us)
{
    const struct gf_farm *farm = orders->farm;
    struct gf_journal *journal = gf_session_journal(farm->session);
    struct gf_decision decision;

    if (gf_journal_queued_bytes(journal) > MAX_UNWRITTEN_BYTES &&
        !gf_stopping_course(farm->stopping)->reason)
        return false;
    report_flushes(orders, now_us, gf_journal_written(journal));
    do {
        while (gf_scheduler_propose(farm->sched, now_us, &decision))
            carry_out(orders, now_us, &decision);
    } while (report_flushes(orders, now_us, gf_journal_written(journal)));
    return !orders->flushes.count;
}
