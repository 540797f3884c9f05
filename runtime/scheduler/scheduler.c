/* The scheduler's life, its round of decisions, and questions about the whole farm. */
#include <stdlib.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"
#include "state.h"

#define FIRST_SUSPICIOUS_STREAK 3

struct gf_scheduler *gf_scheduler_create(const struct gf_policy *policy,
                                         const struct gf_task_list *list, const gf_task_ids *ids,
                                         struct gf_run *run)
{
    struct gf_scheduler *sched = gf_alloc(1, sizeof *sched);

    sched->policy = *policy;
    sched->list = list;
    sched->ids = ids;
    sched->run = run;
    sched->graph = gf_dependencies_create(list);
    sched->forecast = gf_forecast_create();
    sched->lowest_priority = GF_MAX_PRIORITY;
    sched->recent_seconds = -1;
    sched->suspicious_streak = FIRST_SUSPICIOUS_STREAK;
    return sched;
}

void gf_scheduler_destroy(struct gf_scheduler *sched)
{
    if (!sched)
        return;
    for (size_t i = 0; i < sched->cards.count; i++)
        free(sched->cards.items[i]->victims.items);
    for (size_t i = 0; i < sched->nodes.count; i++)
        free(sched->nodes.items[i].cards);
    for (size_t i = 0; i < sched->kinds.count; i++) {
        free(sched->kinds.items[i]->heap.items);
        free(sched->kinds.items[i]->candidate_nodes);
        free(sched->kinds.items[i]);
    }

    void *arrays[] = {sched->outbox.items,        sched->tasks.items,  sched->nodes.items,
                      sched->cards.items,         sched->ranks.items,  sched->kinds.items,
                      sched->active_kinds.items,  sched->leases.items, sched->hungry_ranks.items,
                      sched->troubled_cards.items};

    for (size_t i = 0; i < GF_COUNT(arrays); i++)
        free(arrays[i]);
    gf_map_free(&sched->kind_numbers);
    gf_dependencies_destroy(sched->graph);
    gf_forecast_destroy(sched->forecast);
    free(sched);
}

void gf_scheduler_add_node(struct gf_scheduler *sched, const struct gf_layout *layout,
                           const int *ranks)
{
    struct node node = {layout, ranks, .cards = gf_alloc(layout->card_count, sizeof(struct card))};
    struct gf_set homes = {0}, shared_homes = {0};

    for (int member = 0; member < layout->member_count; member++) {
        while (sched->ranks.count <= (size_t)ranks[member])
            GF_PUSH(sched->ranks, (struct rank){0});
        gf_set_unite(&node.spare_cores, &layout->members[member].cores);
    }
    for (int i = 0; i < layout->card_count; i++) {
        if (gf_set_overlaps(&homes, &layout->cards[i].home))
            gf_set_unite(&shared_homes, &layout->cards[i].home);
        gf_set_unite(&homes, &layout->cards[i].home);
    }
    gf_set_subtract(&node.spare_cores, &homes);
    for (int i = 0; i < layout->card_count; i++) {
        GF_PUSH(sched->cards, &node.cards[i]);
        node.cards[i] =
            (struct card){.id = sched->cards.count,
                          .node = (int)sched->nodes.count,
                          .index = i,
                          .home_overlaps = gf_set_overlaps(&shared_homes, &layout->cards[i].home)};
        gf_set_add(&node.open_cards, i);
        sched->cpu_slots_only = layout->cards[i].device.vendor == GF_VENDOR_NONE;
    }
    sched->progress.usable_cards += layout->card_count;
    GF_PUSH(sched->nodes, node);
}

int gf_scheduler_check(const struct gf_scheduler *sched, const struct gf_task_options *options,
                       struct gf_error *err)
{
    struct need need = gf_need_of(sched, options, false);
    struct need by_model = {.model = need.model};
    int most_cards = 0, most_cores = 0;
    int64_t most_bytes = -1;

    if (gf_fits_anywhere(sched, &need))
        return 0;
    for (size_t i = 0; i < sched->nodes.count; i++) {
        const struct node *node = &sched->nodes.items[i];
        int cards = 0;

        for (int card = 0; card < node->layout->card_count; card++) {
            cards += gf_card_suits(node, card, &need);
            if (gf_card_suits(node, card, &by_model))
                most_bytes = GF_MAX(most_bytes, node->layout->cards[card].device.memory_bytes);
        }
        most_cards = GF_MAX(most_cards, cards);
        for (int member = 0; member < node->layout->member_count; member++)
            most_cores = GF_MAX(most_cores, gf_set_count(&node->layout->members[member].cores));
    }
    if (need.cores > most_cores)
        return gf_fail(err, "cores=%d can never fit: no node gives this job more than %d",
                       need.cores, most_cores);
    if (need.model && most_bytes < 0 && sched->cards.count) {
        const struct card *card = sched->cards.items[0];

        return gf_fail(err, "gpu-model=%s matches none of this job's cards, such as '%s'",
                       need.model,
                       sched->nodes.items[card->node].layout->cards[card->index].device.model);
    }
    if (most_bytes >= 0 && need.memory_bytes > most_bytes)
        return gf_fail(err, "gpu-mem=%s can never fit: the largest card has %s",
                       gf_show_size(need.memory_bytes).text, gf_show_size(most_bytes).text);
    if (need.gpus > most_cards)
        return gf_fail(err, "gpus=%d can never fit: no node has more than %d suitable %s%s",
                       need.gpus, most_cards, sched->cpu_slots_only ? "slot" : "card",
                       gf_plural(most_cards));
    return gf_fail(
        err,
        "gpus=%d can never fit: no single rank reaches that many cards of one vendor, MIG "
        "instances apart, with the cores asked for; start one rank per node, without "
        "--gpus-per-task: "
        "srun --ntasks-per-node=1 gpufarm ...",
        need.gpus);
}

static bool may_start(const struct gf_scheduler *sched)
{
    return !sched->paused && !sched->starting_lease && sched->now_us >= sched->next_start_us;
}

static void decide(struct gf_scheduler *sched)
{
    gf_order_refresh(sched);
    gf_queue_sort_kinds(sched);
    if (may_start(sched) &&
        (gf_dispatch(sched) || (gf_strangers_review(sched) && gf_dispatch(sched))))
        return;
    if (gf_steal(sched) || (!sched->paused && !sched->policy.stagger_us && gf_lease_ahead(sched)))
        return;

    size_t queued = sched->queued, kinds = sched->active_kinds.count;

    /* Last, so that it sees which cards have really been left without work. */
    gf_health_review(sched);
    if (sched->queued > queued || sched->active_kinds.count > kinds)
        decide(sched);
}

bool gf_scheduler_propose(struct gf_scheduler *sched, int64_t now_us, struct gf_decision *next)
{
    sched->now_us = now_us;
    if (sched->outbox_taken == sched->outbox.count) {
        sched->outbox_taken = sched->outbox.count = 0;
        decide(sched);
        if (!sched->outbox.count)
            return false;
    }
    *next = sched->outbox.items[sched->outbox_taken++];
    return true;
}

int64_t gf_scheduler_due_us(const struct gf_scheduler *sched)
{
    return sched->next_start_us > sched->now_us ? sched->next_start_us : GF_NEVER;
}

const struct gf_progress *gf_scheduler_progress(const struct gf_scheduler *sched)
{
    return &sched->progress;
}

bool gf_scheduler_has_work(const struct gf_scheduler *sched)
{
    if (sched->progress.leases || sched->progress.checks || sched->unrecorded)
        return true;
    for (size_t i = 0; i < sched->active_kinds.count; i++) {
        struct need need = sched->active_kinds.items[i]->need;

        need.avoided_card = 0;
        need.trial = false;
        if (gf_fits_anywhere(sched, &need))
            return true;
    }
    return false;
}

int64_t gf_scheduler_time_left_us(const struct gf_scheduler *sched, int64_t now_us)
{
    const size_t *tasks = gf_run_counts(sched->run), running = sched->progress.running;
    size_t unfinished = tasks[GF_TASK_PENDING] + tasks[GF_TASK_RUNNING];
    double usual = sched->recent_seconds;

    if (usual < 0 && sched->queued_seconds > 0)
        usual = sched->queued_seconds / (double)sched->queued;
    if (usual < 0 || !running)
        return GF_UNKNOWN;

    double queued =
        sched->queued_seconds > 0 ? sched->queued_seconds : usual * (double)sched->queued;
    double work = queued + usual * ((double)unfinished - (double)(running + sched->queued)),
           longest = 0;

    for (size_t i = 0; i < sched->leases.count; i++) {
        const struct lease *lease = &sched->leases.items[i];

        if (lease->public.state == GF_LEASE_RUNNING) {
            double expected = sched->tasks.items[lease->public.task].seconds;
            double left = (expected > 0 ? expected : usual) -
                          (double)(now_us - lease->public.since_us) / GF_SECOND;

            longest = GF_MAX(longest, left);
            work += GF_MAX(left, 0);
        }
    }
    work += usual * (double)sched->unstarted_repeats;
    return (int64_t)(GF_MAX(work / (double)running, longest) * GF_SECOND);
}
