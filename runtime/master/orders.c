#include "orders.h"

#include "gpufarm/run/journal.h"
#include "hosts.h"
#include "peers.h"
#include "stopping.h"
#include "summary.h"

/* With this much unwritten, the disk has stalled, and more work would only be more to lose. */
#define MAX_UNWRITTEN_BYTES ((size_t)4 << 20)

struct gf_message gf_order_message(const struct gf_farm *farm, uint32_t index,
                                   const struct gf_part *part, struct gf_order *order)
{
    const struct gf_task *task = gf_task_at(farm, index);
    struct gf_message message =
        *GF_MESSAGE(part ? GF_START : GF_LEASE, order, task->command, task->options->dir,
                    task->notes->name, task->options->inputs, task->options->outputs);

    if (part) {
        struct gf_place_names place =
            gf_hosts_describe(farm->hosts, part->node, &part->cards, &part->cores);

        order->slot = place.slot;
        order->cores = gf_set_count(&part->cores);
        order->threads = part->threads;
        message.texts[GF_ORDER_SLOTS] = place.slots;
        message.texts[GF_ORDER_CPUS] = place.cpus;
        message.texts[GF_ORDER_NUMA_NODES] = place.numa_nodes;
    }
    return message;
}

static void send_order(const struct gf_farm *farm, const struct gf_lease *lease, int type)
{
    const struct gf_task *task = gf_task_at(farm, lease->task);
    struct gf_order order = {.lease = lease->number,
                             .serial = lease->serial,
                             .timeout_us = task->options->timeout_us,
                             .farm_stop_unix_us = gf_unix_time_us(farm, farm->course->stop_us),
                             .stop_signal = task->options->stop_signal,
                             .kind = lease->kind,
                             .task_id = farm->work->ids.items[lease->task],
                             .attempt = lease->attempt,
                             .repeat = lease->repeat,
                             .cold = task->options->cold};
    struct gf_message message = gf_order_message(
        farm, lease->task, type == GF_START ? lease->allocation->parts : NULL, &order);

    gf_peers_send(farm->peers, lease->rank, &message);
}

/* A task that runs again will add its tasks again. */
static void withdraw_additions(const struct gf_farm *farm, int64_t now_us, uint32_t task)
{
    GF_AUTO_FREE gf_task_indices withdrawn = {0};

    gf_plan_withdraw(farm->plan, farm->work->ids.items[task], &withdrawn);
    for (size_t i = 0; i < withdrawn.count; i++)
        GF_APPLY(farm, now_us, GF_EVENT_MARKED, .task = withdrawn.items[i]);
}

static void retire(const struct gf_farm *farm, int64_t now_us, const struct gf_decision *decision)
{
    struct gf_retirement_record record = {
        farm->hosts->layouts[decision->node]->host, decision->card, gf_unix_time_us(farm, now_us),
        gf_summary_retire(farm->summary, decision->node, decision->card, decision->retirement)};

    gf_run_apply(farm->work->run, &(struct gf_record){GF_RECORD_RETIREMENT, .retirement = record});
}

static void carry_out(const struct gf_farm *farm, gf_flushes *flushes, int64_t now_us,
                      const struct gf_decision *decision)
{
    const struct gf_lease *lease = gf_scheduler_lease(farm->sched, decision->lease);

    switch (decision->type) {
    case GF_DECISION_START:
    case GF_DECISION_LEASE:
        send_order(farm, lease, decision->type == GF_DECISION_START ? GF_START : GF_LEASE);
        if (lease->attempt > 1)
            withdraw_additions(farm, now_us, lease->task);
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
        GF_PUSH(*flushes, (struct gf_flush){gf_journal_flush(farm->journal), decision->task});
        break;
    }
}

/* Returns whether any flush was complete. */
static bool report_flushes(const struct gf_farm *farm, gf_flushes *flushes, int64_t now_us)
{
    uint64_t written = gf_journal_written(farm->journal);
    size_t done = 0;

    while (done < flushes->count && flushes->items[done].ticket <= written)
        GF_APPLY(farm, now_us, GF_EVENT_RECORDED, .task = flushes->items[done++].task);
    GF_DROP_FIRST(*flushes, done);
    return done > 0;
}

bool gf_orders_dispatch(const struct gf_farm *farm, gf_flushes *flushes, int64_t now_us)
{
    struct gf_decision decision;

    if (gf_journal_queued_bytes(farm->journal) > MAX_UNWRITTEN_BYTES && !farm->course->reason)
        return false;
    report_flushes(farm, flushes, now_us);
    do {
        while (gf_scheduler_propose(farm->sched, now_us, &decision))
            carry_out(farm, flushes, now_us, &decision);
    } while (report_flushes(farm, flushes, now_us));
    return !flushes->count;
}
