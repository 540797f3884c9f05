/* Joins the scheduler's modules: passes each event to those that it concerns, and asks them in turn
 * for the next decision. */
#include <assert.h>
#include <stdlib.h>

#include "dispatch.h"
#include "outcome.h"
#include "steal.h"

struct gf_scheduler {
    struct gf_workload work;
    struct gf_judge judge; /* owns its modules, but for the run */
    struct gf_cluster *cluster;
    struct gf_dependencies *graph;
    struct gf_lease_table *leases;
    struct gf_dispatcher *dispatcher;
    struct gf_stealer stealer;

    int64_t now_us;
    bool paused;
    uint64_t starting_lease; /* with a stagger: the one whose start is awaited */
    int64_t next_start_us;
    GF_ARRAY(struct gf_decision) outbox;
    size_t outbox_taken;
};

struct gf_scheduler *gf_scheduler_create(const struct gf_policy *policy,
                                         const struct gf_task_list *list, const gf_task_ids *ids,
                                         struct gf_run *run, struct gf_cluster *cluster)
{
    struct gf_scheduler *sched = gf_alloc(1, sizeof *sched);
    struct gf_workload *work = &sched->work;
    struct gf_judge *judge = &sched->judge;

    sched->cluster = cluster;
    sched->graph = gf_dependencies_create(list);
    *work = (struct gf_workload){
        *policy, list, ids, run, sched->graph, cluster, gf_cluster_totals(cluster)};
    *judge =
        (struct gf_judge){work, run, gf_forecast_create(), .health = gf_health_create(cluster)};
    judge->order = gf_order_create(work, judge->forecast);
    judge->queue = gf_queue_create(work, judge->order);
    judge->tracker = gf_tracker_create(work, run, sched->graph, judge->queue);
    sched->leases = gf_lease_table_create();
    sched->dispatcher = gf_dispatcher_create(work, judge->queue, judge->forecast);
    sched->stealer = (struct gf_stealer){work, judge->order, judge->queue, sched->leases,
                                         gf_search_create(cluster)};
    return sched;
}

void gf_scheduler_destroy(struct gf_scheduler *sched)
{
    if (!sched)
        return;
    free(sched->stealer.search);
    free(sched->dispatcher);
    gf_lease_table_destroy(sched->leases);
    gf_tracker_destroy(sched->judge.tracker);
    gf_queue_destroy(sched->judge.queue);
    gf_order_destroy(sched->judge.order);
    gf_health_destroy(sched->judge.health);
    gf_forecast_destroy(sched->judge.forecast);
    gf_dependencies_destroy(sched->graph);
    gf_cluster_destroy(sched->cluster);
    free(sched->outbox.items);
    free(sched);
}

int gf_scheduler_check(const struct gf_scheduler *sched, const struct gf_task_options *options,
                       struct gf_error *err)
{
    struct gf_need need = gf_need_of(&sched->work, options);

    return gf_cluster_could_fit(sched->cluster, &need, err) ? 0 : -1;
}

struct gf_part gf_scheduler_place_alone(const struct gf_scheduler *sched,
                                        const struct gf_task_options *options)
{
    struct gf_need need = gf_need_of(&sched->work, options);
    struct gf_part part;
    int penalty =
        gf_cluster_fit(sched->cluster, 0, &need, &(struct gf_limits){.end_us = GF_NEVER}, &part);

    assert(penalty >= 0);
    return part;
}

void gf_scheduler_extend(struct gf_scheduler *sched)
{
    gf_dependencies_extend(sched->graph);
    gf_order_extend(sched->judge.order);
    gf_tracker_extend(sched->judge.tracker, sched->now_us);
}

void gf_scheduler_set_deadline(struct gf_scheduler *sched, int64_t now_us, int64_t deadline_us)
{
    sched->work.policy.deadline_us = deadline_us;
    gf_queue_rekey(sched->judge.queue, now_us);
}

const struct gf_lease *gf_scheduler_lease(const struct gf_scheduler *sched, uint64_t number)
{
    return gf_lease_find(sched->leases, number);
}

const struct gf_lease *gf_scheduler_next_lease(const struct gf_scheduler *sched, size_t *cursor)
{
    return gf_lease_next(sched->leases, cursor);
}

static void announce(struct gf_scheduler *sched, enum gf_decision_type type,
                     const struct gf_lease *lease)
{
    GF_PUSH(sched->outbox, (struct gf_decision){type, lease->number, .task = lease->task});
}

static const struct gf_lease *grant(struct gf_scheduler *sched, uint32_t task, uint32_t kind,
                                    int rank)
{
    const struct gf_run_task *status = status_of(&sched->work, task);

    gf_tracker_pin(sched->judge.tracker, task, GF_PIN_LEASE);
    return gf_lease_grant(sched->leases, (struct gf_lease){.task = task,
                                                           .attempt = status->attempts + 1,
                                                           .repeat = status->repeats_done + 1,
                                                           .kind = kind,
                                                           .rank = rank,
                                                           .since_us = sched->now_us});
}

static void run(struct gf_scheduler *sched, const struct gf_lease *lease,
                const struct gf_part *parts, int count)
{
    int64_t now_us = sched->now_us,
            duration_us = gf_order_expected_us(sched->judge.order, lease->task);
    int64_t end_us = duration_us ? now_us + duration_us : GF_NEVER;

    gf_lease_run(
        sched->leases, lease, gf_cluster_book(sched->cluster, parts, count, now_us, end_us),
        lease->kind && !parts->lent_cores && !gf_unlocks_others(&sched->work, lease->task));
}

static void vacate(struct gf_scheduler *sched, const struct gf_lease *lease)
{
    gf_lease_vacate(sched->leases, lease);
    gf_cluster_release(sched->cluster, lease->allocation, sched->now_us);
}

static void end(struct gf_scheduler *sched, const struct gf_lease *lease, int avoided_card)
{
    uint32_t task = lease->task;

    gf_lease_end(sched->leases, lease);
    gf_tracker_update(sched->judge.tracker, task, GF_PIN_LEASE, avoided_card, sched->now_us);
}

static void recall_oldest(struct gf_scheduler *sched, size_t count)
{
    for (const struct gf_lease *lease;
         count-- && (lease = gf_lease_oldest_waiting(sched->leases));) {
        gf_lease_recall(sched->leases, lease);
        announce(sched, GF_DECISION_RECALL, lease);
    }
}

static void apply_vacated(struct gf_scheduler *sched, const struct gf_lease *lease,
                          const struct gf_event *event)
{
    const struct gf_lease *successor = gf_lease_find(sched->leases, event->successor);
    const struct gf_part *part = lease->allocation->parts;

    vacate(sched, lease);

    /* The next task is placed now, though the attempt may be recorded only later. */
    if (event->profile)
        gf_order_learn(sched->judge.order, lease->task, event->profile,
                       lease->allocation->crowding);
    if (event->flags & GF_FLAG_UNKILLABLE)
        GF_EACH (card, &part->cards)
            gf_health_retire(sched->judge.health,
                             gf_cluster_card_id(sched->cluster, part->node, card),
                             GF_RETIRED_UNKILLABLE);

    /* A recall that is still on its way has lost the race. */
    if (successor)
        run(sched, successor, part, lease->allocation->count);
    else if (!event->doubtful && gf_unlocks_others(&sched->work, lease->task))
        gf_dispatcher_hand_over(sched->dispatcher, lease->task, part, sched->now_us);
}

static void apply_ended(struct gf_scheduler *sched, const struct gf_lease *lease,
                        const struct gf_attempt *attempt)
{
    int avoided_card = gf_judge_attempt(&sched->judge, lease, attempt, sched->now_us);

    if (gf_tracker_state(sched->judge.tracker, lease->task) != GF_TASK_PENDING &&
        gf_tracker_await_record(sched->judge.tracker, lease->task))
        announce(sched, GF_DECISION_FLUSH, lease);
    else
        gf_dispatcher_end_handover(sched->dispatcher, lease->task);
    end(sched, lease, avoided_card);
}

static void apply_marked(struct gf_scheduler *sched, uint32_t task)
{
    bool leased = gf_tracker_is_pinned(sched->judge.tracker, task, GF_PIN_LEASE);
    size_t cursor = 0;

    for (const struct gf_lease *lease; leased && (lease = gf_lease_next(sched->leases, &cursor));) {
        if (lease->task != task)
            continue;
        if (lease->state == GF_LEASE_WAITING)
            gf_lease_recall(sched->leases, lease);
        announce(sched, GF_DECISION_CANCEL, lease);
    }
    gf_health_skip(sched->judge.health, task);
    gf_tracker_update(sched->judge.tracker, task, GF_PIN_CHECK, 0, sched->now_us);
}

static void carry_out_health_actions(struct gf_scheduler *sched)
{
    for (struct gf_health_action action; gf_health_next_action(sched->judge.health, &action);) {
        if (!action.card) {
            gf_judge_victim(&sched->judge, &action, sched->now_us);
            continue;
        }

        struct gf_card_info card = gf_cluster_card(sched->cluster, action.card);
        bool retired = action.type == GF_HEALTH_RETIRED;

        /* A backlog behind that card might never run, or follow a task onto it. */
        if (retired) {
            gf_lease_shun_card(sched->leases, card.node, card.index);
            recall_oldest(sched, SIZE_MAX);
        }
        GF_PUSH(sched->outbox,
                (struct gf_decision){retired ? GF_DECISION_RETIRE : GF_DECISION_CHECK,
                                     .node = card.node, .card = card.index, .rank = card.rank,
                                     .retirement = action.retirement});
    }
}

static void apply_to_lease(struct gf_scheduler *sched, const struct gf_lease *lease,
                           const struct gf_event *event)
{
    /* The stagger counts from the first news of a start, since a warm one may be long in coming. */
    if (lease->number == sched->starting_lease) {
        sched->starting_lease = 0;
        sched->next_start_us = sched->now_us + sched->work.policy.stagger_us;
    }
    if (event->type == GF_EVENT_VACATED && lease->state == GF_LEASE_RUNNING) {
        apply_vacated(sched, lease, event);
    } else if (event->type == GF_EVENT_ENDED && lease->state == GF_LEASE_VACATED) {
        apply_ended(sched, lease, event->attempt);
    } else if (event->type == GF_EVENT_RETURNED && lease->state != GF_LEASE_VACATED) {
        if (lease->state == GF_LEASE_RUNNING)
            vacate(sched, lease); /* its rank was already stopping */
        end(sched, lease, 0);
    }
}

void gf_scheduler_apply(struct gf_scheduler *sched, int64_t now_us, const struct gf_event *event)
{
    const struct gf_lease *lease = gf_lease_find(sched->leases, event->lease);
    struct gf_health *health = sched->judge.health;
    int card = gf_cluster_card_id(sched->cluster, event->node, event->card);

    sched->now_us = now_us;
    switch (event->type) {
    case GF_EVENT_STARTED:
    case GF_EVENT_VACATED:
    case GF_EVENT_ENDED:
    case GF_EVENT_RETURNED:
        if (lease)
            apply_to_lease(sched, lease, event);
        break;
    case GF_EVENT_RECORDED:
        gf_dispatcher_end_handover(sched->dispatcher, event->task);
        gf_tracker_update(sched->judge.tracker, event->task, GF_PIN_RECORD, 0, now_us);
        break;
    case GF_EVENT_CHECKED:
        gf_health_checked(health, card, event->healthy, now_us);
        break;
    case GF_EVENT_OCCUPIED:
    case GF_EVENT_UNOCCUPIED:
        gf_health_set_occupied(health, card, event->type == GF_EVENT_OCCUPIED);
        break;
    case GF_EVENT_RANK_LOST:
        gf_cluster_lose_rank(sched->cluster, event->rank);
        for (card = 1; card <= sched->work.totals->cards; card++)
            if (gf_cluster_card(sched->cluster, card).rank == event->rank)
                gf_health_retire(health, card, GF_RETIRED_RANK_LOST);
        break;
    case GF_EVENT_MARKED:
        apply_marked(sched, event->task);
        break;
    case GF_EVENT_PAUSED:
    case GF_EVENT_RESUMED:
        sched->paused = event->type == GF_EVENT_PAUSED;
        break;
    }
    carry_out_health_actions(sched);
}

/* Whether some event is sure to come. */
static bool awaits_news(const struct gf_scheduler *sched)
{
    const struct gf_lease_counts *leases = gf_lease_counts(sched->leases);

    return leases->total > leases->of[GF_LEASE_WAITING] || gf_health_checks(sched->judge.health) ||
           gf_tracker_unrecorded(sched->judge.tracker);
}

static bool start_next(struct gf_scheduler *sched)
{
    bool any_ready = gf_queue_length(sched->judge.queue) || gf_lease_oldest_waiting(sched->leases);
    struct gf_start start;

    while (!gf_dispatcher_choose(sched->dispatcher, sched->now_us, &start))
        if (awaits_news(sched) || !any_ready || !gf_health_wake(sched->judge.health))
            return false;

    const struct gf_lease *lease = grant(sched, start.task, start.kind, start.part.rank);

    run(sched, lease, &start.part, 1);
    sched->starting_lease = sched->work.policy.stagger_us ? lease->number : 0;
    announce(sched, GF_DECISION_START, lease);
    return true;
}

static void decide(struct gf_scheduler *sched)
{
    gf_health_tick(sched->judge.health, sched->now_us);
    if (sched->paused) {
        recall_oldest(sched, SIZE_MAX);
        return;
    }
    if (sched->starting_lease || sched->now_us < sched->next_start_us || start_next(sched) ||
        sched->work.policy.stagger_us)
        return;
    recall_oldest(sched, gf_stealer_recalls(&sched->stealer, sched->now_us));

    int rank = sched->outbox.count ? -1 : gf_stealer_next_rank(&sched->stealer);

    if (rank >= 0) {
        const struct gf_head *head = gf_queue_head(sched->judge.queue, 0);

        announce(sched, GF_DECISION_LEASE, grant(sched, head->task, head->kind, rank));
    }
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
    int64_t due_us = gf_dispatcher_due_us(sched->dispatcher, sched->now_us);

    return sched->next_start_us > sched->now_us ? sched->next_start_us : due_us;
}

struct gf_progress gf_scheduler_progress(const struct gf_scheduler *sched)
{
    const struct gf_lease_counts *leases = gf_lease_counts(sched->leases);

    return (struct gf_progress){leases->total, leases->of[GF_LEASE_RUNNING],
                                sched->work.totals->usable_cards,
                                gf_health_checks(sched->judge.health)};
}

bool gf_scheduler_has_work(const struct gf_scheduler *sched)
{
    if (awaits_news(sched) || gf_lease_oldest_waiting(sched->leases))
        return true;
    gf_queue_sort(sched->judge.queue, sched->now_us);

    const struct gf_head *head;

    for (size_t i = 0; (head = gf_queue_head(sched->judge.queue, i)); i++) {
        struct gf_need need = gf_queue_need(sched->judge.queue, head->task);

        if (gf_cluster_could_fit(sched->cluster, &need, NULL))
            return true;
    }
    return false;
}

int64_t gf_scheduler_time_left_us(const struct gf_scheduler *sched, int64_t now_us)
{
    const size_t *tasks = gf_run_chosen_counts(sched->work.run);
    double running = (double)gf_scheduler_progress(sched).running;
    double queued = (double)gf_queue_length(sched->judge.queue);
    double work_us = gf_queue_expected_us(sched->judge.queue), longest_us = 0;
    double usual_us = gf_order_usual_us(sched->judge.order);
    double others = (double)(tasks[GF_TASK_PENDING] + tasks[GF_TASK_RUNNING] +
                             gf_order_later_repeats(sched->judge.order)) -
                    running;
    size_t cursor = 0;

    if (usual_us < 0 && work_us > 0)
        usual_us = work_us / queued;
    if (usual_us < 0 || running == 0)
        return GF_UNKNOWN;
    work_us += usual_us * (work_us > 0 ? others - queued : others);
    for (const struct gf_lease *lease; (lease = gf_lease_next(sched->leases, &cursor));) {
        double expected_us = (double)gf_order_expected_us(sched->judge.order, lease->task);
        double left_us =
            (expected_us > 0 ? expected_us : usual_us) - (double)(now_us - lease->since_us);

        if (lease->state == GF_LEASE_RUNNING && left_us > 0) {
            longest_us = GF_MAX(longest_us, left_us);
            work_us += left_us;
        }
    }
    return (int64_t)GF_MAX(work_us / running, longest_us);
}
