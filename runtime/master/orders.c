/* Turns the scheduler's decisions into messages and records. */
#include <stdlib.h>

#include "gpufarm/run/journal.h"
#include "state.h"

/* With this much unwritten, the disk has stalled, and more work would only be more to lose. */
#define MAX_UNWRITTEN_BYTES ((size_t)4 << 20)

/* Fills the master's lists of slots, CPUs and NUMA nodes, and returns the slot number. */
int gf_describe_placement(struct gf_master *master, const struct gf_part *placement)
{
    const struct gf_layout *layout = master->hosts.items[placement->node].layout;
    int slot = gf_set_next(&placement->cards, 0);

    gf_locate(layout, &placement->cores, &master->cpus, &master->numa_nodes);
    gf_buffer_clear(&master->slots);
    gf_set_print(&placement->cards, &master->slots);
    return slot >= 0 ? slot : layout->card_count + gf_set_next(&placement->cores, 0);
}

static void send_order(struct gf_master *master, const struct gf_lease *lease, bool placed)
{
    const struct gf_task *task = task_at(master, lease->task);
    struct gf_order order = {.lease = lease->number,
                             .serial = lease->serial,
                             .timeout_us = task->options->timeout_us,
                             .farm_stop_unix_us = master->stop_us == GF_NEVER
                                                      ? GF_NEVER
                                                      : master->stop_us + master->unix_offset_us,
                             .stop_signal = task->options->stop_signal,
                             .kind = lease->kind,
                             .task_id = master->plan.ids.items[lease->task],
                             .attempt = lease->attempt,
                             .repeat = lease->repeat,
                             .cold = task->options->cold};
    struct gf_message *message = GF_MESSAGE(placed ? GF_START : GF_LEASE, &order, task->command,
                                            task->options->dir, task->notes->name);

    if (placed) {
        order.slot = gf_describe_placement(master, lease->allocation->parts);
        order.cores = gf_set_count(&lease->allocation->parts->cores);
        order.threads = lease->allocation->parts->threads;
        message->texts[GF_ORDER_SLOTS] = gf_buffer_text(&master->slots);
        message->texts[GF_ORDER_CPUS] = master->cpus.data;
        message->texts[GF_ORDER_NUMA_NODES] = gf_buffer_text(&master->numa_nodes);
    }
    gf_transport_send(master->transport, lease->rank, message);
}

static void retire(struct gf_master *master, const struct gf_decision *decision)
{
    static const char *const reasons[] = {
        [GF_RETIRED_FAILED_CHECK] = "quarantined: it failed the health check",
        [GF_RETIRED_FAILS_TASKS] = "quarantined: tasks that fail on it succeed on other cards",
        [GF_RETIRED_UNKILLABLE] = "out of use: a process on it cannot be killed",
        [GF_RETIRED_RANK_LOST] = "lost with its rank"};
    const struct host *host = &master->hosts.items[decision->node];
    struct slot *slot = &host->slots[decision->card];
    char *name = gf_slot_name(master, decision->node, decision->card);

    slot->retirement = gf_format("%s%s%s", reasons[decision->retirement], slot->fault ? ": " : "",
                                 slot->fault ? slot->fault : "");

    struct gf_retirement_record record = {host->layout->host, decision->card,
                                          master->now_us + master->unix_offset_us,
                                          slot->retirement};

    gf_run_apply(master->plan.run, &(struct gf_record){GF_RECORD_RETIREMENT, .retirement = record});
    gf_console_clear(master);
    if (decision->retirement != GF_RETIRED_RANK_LOST)
        gf_say("%s is %s", name, slot->retirement);
    free(name);
}

static void carry_out(struct gf_master *master, const struct gf_decision *decision)
{
    const struct gf_lease *lease = gf_scheduler_lease(master->sched, decision->lease);

    switch (decision->type) {
    case GF_DECISION_START:
    case GF_DECISION_LEASE:
        send_order(master, lease, decision->type == GF_DECISION_START);
        break;
    case GF_DECISION_RECALL:
    case GF_DECISION_CANCEL:
        if (lease)
            gf_transport_send(
                master->transport, lease->rank,
                GF_MESSAGE(decision->type == GF_DECISION_RECALL ? GF_RECALL : GF_CANCEL,
                           &decision->lease, NULL));
        break;
    case GF_DECISION_CHECK:
        gf_transport_send(master->transport, decision->rank,
                          GF_MESSAGE(GF_CHECK, &decision->card, NULL));
        break;
    case GF_DECISION_RETIRE:
        retire(master, decision);
        break;
    case GF_DECISION_FLUSH:
        GF_PUSH(master->unrecorded,
                (struct unrecorded){gf_journal_flush(master->journal), decision->task});
        break;
    }
}

/* Returns false if it has had to put the decisions off. */
bool gf_master_dispatch(struct gf_master *master)
{
    /* With --fail-fast, nothing starts while the health check decides whose fault a failure is. */
    bool failing = master->config->fail_fast && gf_run_counts(master->plan.run)[GF_TASK_FAILED];
    struct gf_decision decision;

    if (!master->stop_reason && gf_journal_queued_bytes(master->journal) > MAX_UNWRITTEN_BYTES)
        return false;
    apply(master, (struct gf_event){.type = master->stop_reason || master->paused || failing
                                                ? GF_EVENT_PAUSED
                                                : GF_EVENT_RESUMED});
    while (gf_scheduler_propose(master->sched, master->now_us, &decision))
        carry_out(master, &decision);
    return true;
}
