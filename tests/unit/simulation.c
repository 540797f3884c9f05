#include "simulation.h"

#include <check.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/map.h"
#include "gpufarm/worker/leases.h"
#include "gpufarm/worker/worker.h"

#define TICK_US (200 * GF_MILLISECOND)
#define DOUBT_US (500 * GF_MILLISECOND)
#define MAX_WATCHED_TASKS 500

struct happening {
    int64_t at_us;
    uint64_t order;
    enum { TO_AGENT, TO_MASTER, TASK_ENDS, TICK, TASKS_JOIN, DEADLINE_MOVES } what;
    int rank;
    struct gf_decision decision;
    struct gf_order lease;
    struct gf_part part;
    struct gf_event event;
    struct gf_ended end;
    int64_t deadline_us;
};

struct running {
    uint64_t lease;
    uint32_t task;
};

struct agent {
    struct sim *sim;
    int rank;
    struct gf_leases *leases;
    GF_ARRAY(struct running) running;
    struct gf_part part; /* of the start or the end that is being handled */
    int returned;
    int64_t last_us[2]; /* of a delivery in each direction, which keeps messages in order */
    bool dead;
};

struct sim_internals {
    struct sim_shape shape;
    uint64_t seed;
    uint64_t random;
    uint64_t order;
    GF_ARRAY(struct happening *) agenda; /* a heap */
    struct gf_arena arena;
    struct gf_layout *layout;
    int *ranks;
    int rank_count;
    struct agent *agents;
    int *core_users;
    int busy_cards;
    int running_tasks;
    size_t unstarted;
    size_t late_tasks;
    bool paused;
    int64_t needless_since_us;
};

static const struct gf_leases_ops agent_ops;

double sim_random(struct sim *sim)
{
    sim->internals->random = gf_hash(&sim->internals->random, sizeof(uint64_t), 1);
    return (double)(sim->internals->random >> 11) / 0x1p53;
}

static void *make(struct sim *sim, size_t count, size_t size)
{
    return make_zeroed(&sim->internals->arena, count, size);
}

struct sim *sim_create(struct sim_shape shape, uint64_t seed)
{
    struct sim *sim = gf_alloc(1, sizeof *sim);
    struct sim_internals *in = sim->internals = gf_alloc(1, sizeof *in);

    *in = (struct sim_internals){.shape = shape, .seed = seed, .random = seed};

    struct gf_layout *layout = in->layout = make_layout(&in->arena, &shape);

    sim->run = gf_run_create(true);
    sim->policy = (struct gf_policy){true, 1, 1, GF_NEVER, 0};
    in->rank_count = shape.nodes * layout->member_count;
    in->ranks = make(sim, in->rank_count, sizeof *in->ranks);
    in->agents = make(sim, in->rank_count, sizeof *in->agents);
    in->core_users = make(sim, shape.nodes * layout->core_count, sizeof(int));
    sim->cards = make(sim, shape.nodes * shape.cards, sizeof *sim->cards);
    for (int rank = 0; rank < in->rank_count; rank++) {
        in->ranks[rank] = rank;
        in->agents[rank] =
            (struct agent){sim, rank, .leases = gf_leases_create(agent_ops, &in->agents[rank], 0)};
    }
    return sim;
}

void sim_destroy(struct sim *sim)
{
    struct sim_internals *in = sim->internals;

    for (int rank = 0; rank < in->rank_count; rank++) {
        gf_leases_destroy(in->agents[rank].leases);
        free(in->agents[rank].running.items);
    }
    for (size_t i = 0; i < in->agenda.count; i++)
        free(in->agenda.items[i]);
    gf_scheduler_destroy(sim->sched);
    free(in->agenda.items);
    gf_arena_free(&in->arena);
    gf_run_destroy(sim->run);
    free(sim->ids.items);
    free(sim->list.tasks.items);
    free(sim->list.edges.items);
    free(sim->tasks.items);
    free(in);
    free(sim);
}

uint32_t sim_add(struct sim *sim, const char *command, double seconds,
                 struct gf_task_options options)
{
    struct gf_task_options *kept = make(sim, 1, sizeof *kept);

    *kept = options;
    if (command)
        command = gf_arena_copy(&sim->internals->arena, command, strlen(command));
    GF_PUSH(sim->list.tasks, (struct gf_task){.command = command,
                                              .options = kept,
                                              .notes = make(sim, 1, sizeof(struct gf_task_notes))});
    GF_PUSH(sim->tasks, (struct sim_task){.seconds = seconds});
    GF_PUSH(sim->ids, command ? sim->tasks.count : 0);
    sim->internals->unstarted += command != NULL;
    return sim->tasks.count - 1;
}

void sim_estimate(struct sim *sim, uint32_t task)
{
    struct gf_task_notes *notes = make(sim, 1, sizeof *notes);

    notes->estimate_us = (int64_t)(sim->tasks.items[task].seconds * GF_SECOND);
    sim->list.tasks.items[task].notes = notes;
}

void sim_after(struct sim *sim, uint32_t child, uint32_t parent, bool any)
{
    GF_PUSH(sim->list.edges, (struct gf_edge){parent, child, .any = any});
}

static bool earlier(const struct happening *a, const struct happening *b)
{
    return a->at_us != b->at_us ? a->at_us < b->at_us : a->order < b->order;
}

static void schedule(struct sim *sim, struct happening happening)
{
    struct sim_internals *in = sim->internals;
    struct happening *added = gf_alloc(1, sizeof *added);
    size_t at = in->agenda.count;

    *added = happening;
    added->order = in->order++;
    GF_PUSH(in->agenda, added);
    for (; at && earlier(added, in->agenda.items[(at - 1) / 2]); at = (at - 1) / 2)
        in->agenda.items[at] = in->agenda.items[(at - 1) / 2];
    in->agenda.items[at] = added;
}

static struct happening *next_happening(struct sim_internals *in)
{
    struct happening **heap = in->agenda.items, *first = heap[0], *last = heap[--in->agenda.count];
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < in->agenda.count; at = child) {
        child += child + 1 < in->agenda.count && earlier(heap[child + 1], heap[child]);
        if (!earlier(heap[child], last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static void post(struct sim *sim, struct happening message)
{
    int64_t *last_us = &sim->internals->agents[message.rank].last_us[message.what];
    int64_t max_delay_us = message.rank == GF_MASTER_RANK ? 0 : sim->internals->shape.max_delay_us;

    message.at_us = sim->now_us + (int64_t)(sim_random(sim) * (double)max_delay_us);
    *last_us = message.at_us = GF_MAX(message.at_us, *last_us);
    schedule(sim, message);
}

static void tell_master(struct sim *sim, int rank, struct gf_event event)
{
    post(sim, (struct happening){.what = TO_MASTER, .rank = rank, .event = event});
}

void sim_plan(struct sim *sim, double seconds, struct gf_event event)
{
    schedule(sim,
             (struct happening){(int64_t)(seconds * GF_SECOND), .what = TO_MASTER, .event = event});
}

static void track_idleness(struct sim *sim)
{
    struct sim_internals *in = sim->internals;

    if (in->needless_since_us >= 0)
        sim->longest_needless_wait_us =
            GF_MAX(sim->longest_needless_wait_us, sim->now_us - in->needless_since_us);
    in->needless_since_us =
        in->unstarted && in->busy_cards < in->shape.nodes * in->shape.cards ? sim->now_us : -1;
}

/* The books that the scheduler's must agree with. */
static void occupy(struct sim *sim, uint32_t task_index, int sign)
{
    struct sim_internals *in = sim->internals;
    const struct gf_task_options *options = sim->list.tasks.items[task_index].options;
    struct sim_task *task = &sim->tasks.items[task_index];
    bool by_policy = !options->gpus_given && sim->policy.per_gpu != 1;
    bool may_pool =
        options->gpus && !options->cores && (by_policy || options->gpu_share < GF_WHOLE_CARD);

    ck_assert(task->running == (sign < 0));
    task->running = sign > 0;
    in->running_tasks += sign;
    ck_assert_int_eq(gf_set_count(&task->placement.cards), options->gpus);
    ck_assert(options->cores ? gf_set_count(&task->placement.cores) == options->cores
                             : !gf_set_is_empty(&task->placement.cores));
    GF_EACH (index, &task->placement.cards) {
        struct sim_card *card = &sim->cards[task->placement.node * in->shape.cards + index];

        in->busy_cards += (card->tasks + sign > 0) - (card->tasks > 0);
        card->tasks += sign;
        card->most_tasks = GF_MAX(card->most_tasks, card->tasks);
        card->share += by_policy ? 0 : sign * options->gpu_share;
        card->reserved_bytes += sign * options->gpu_memory_bytes;
        card->used_bytes += sign * task->uses_bytes;
        card->busy_percent += sign * (task->busy_percent + task->hidden_percent);
        ck_assert(card->share <= GF_WHOLE_CARD && card->reserved_bytes <= CARD_BYTES);
        ck_assert(card->share < GF_WHOLE_CARD || card->tasks == 1 ||
                  options->gpu_share < GF_WHOLE_CARD);
        ck_assert(!options->gpu_model ||
                  strcasestr(in->layout->cards[index].device.model, options->gpu_model));
    }
    GF_EACH (core, &task->placement.cores) {
        int *users = &in->core_users[task->placement.node * in->layout->core_count + core];

        *users += sign * (may_pool ? 1 : 1000);
        ck_assert_int_le(*users, 1000);
    }
    track_idleness(sim);
}

static void plan_end(struct sim *sim, uint32_t index, int64_t end_us)
{
    struct sim_task *task = &sim->tasks.items[index];

    task->end_us = end_us;
    task->ending.wall_us = end_us - task->start_us;
    task->ending.usage.cpu_us = task->ending.wall_us / 2;
    schedule(sim, (struct happening){end_us, .what = TASK_ENDS, .rank = task->placement.rank,
                                     .end = task->ending});
}

/* The tasks on an overloaded card all slow down alike. */
static void share_cards(struct sim *sim, const struct agent *agent)
{
    for (size_t i = 0; i < agent->running.count; i++) {
        uint32_t index = agent->running.items[i].task;
        struct sim_task *task = &sim->tasks.items[index];

        if (!task->busy_percent)
            continue;

        const struct sim_card *card =
            &sim->cards[task->placement.node * sim->internals->shape.cards +
                        gf_set_next(&task->placement.cards, 0)];
        double slowdown = GF_MAX(card->busy_percent / 100.0, 1);

        if (card->tasks > 1)
            task->ending.usage.gpu_busy_percent = -1;
        plan_end(sim, index,
                 sim->now_us +
                     (int64_t)((double)(task->end_us - sim->now_us) * slowdown / task->slowdown));
        task->slowdown = slowdown;
    }
}

static struct sim_card *card_of(const struct sim *sim, int node, int index)
{
    return &sim->cards[node * sim->internals->shape.cards + index];
}

/* Begins an imitation task, and decides how it will end. */
static enum gf_start_result start(void *context, const struct gf_message *message,
                                  uint64_t predecessor)
{
    struct agent *agent = context;
    struct sim *sim = agent->sim;
    const struct gf_order *order = message->body;
    struct sim_task *task = &sim->tasks.items[order->task_id];
    struct gf_ended end = GF_ENDED_UNSEEN(order->lease, sim->now_us);
    double seconds = task->seconds;

    sim->races.chained += predecessor != 0;
    sim->internals->unstarted -= !task->starts++;
    task->start_us = sim->now_us;
    task->placement = agent->part;
    occupy(sim, order->task_id, 1);
    end.outcome = task->fails || (task->fails_once && task->starts == 1) ? GF_OUTCOME_FAILED
                                                                         : GF_OUTCOME_DONE;
    end.doubtful = task->traps_term;
    end.usage.max_rss_bytes = 1000000000;
    end.usage.gpu_memory_bytes = task->uses_bytes ? task->uses_bytes : GF_UNKNOWN;
    GF_EACH (index, &task->placement.cards) {
        struct sim_card *card = card_of(sim, task->placement.node, index);

        if (card->tasks == 1)
            end.usage.gpu_busy_percent = task->busy_percent;
        if (card->used_bytes > CARD_BYTES)
            end.flags = GF_FLAG_OUT_OF_GPU_MEMORY;
        if (card->health != SIM_HEALTHY || end.flags) {
            card->failures++;
            end.outcome = GF_OUTCOME_FAILED;
            seconds = 0.01;
        }
    }
    task->ending = end;
    task->slowdown = 1;
    GF_PUSH(agent->running, (struct running){order->lease, order->task_id});
    plan_end(sim, order->task_id, sim->now_us + (int64_t)(seconds * GF_SECOND));
    share_cards(sim, agent);
    return GF_START_RUNNING;
}

static struct running *find_running(const struct agent *agent, uint64_t lease)
{
    for (size_t i = 0; i < agent->running.count; i++)
        if (agent->running.items[i].lease == lease)
            return &agent->running.items[i];
    return NULL;
}

static void stop(void *context, uint64_t lease, const struct gf_message *message)
{
    struct agent *agent = context;
    uint32_t task = find_running(agent, lease)->task;

    ck_assert_int_eq(message->type, GF_WORKER_STOP);
    agent->sim->races.cancelled_running++;
    agent->sim->tasks.items[task].ending.outcome = GF_OUTCOME_CANCELLED;
    plan_end(agent->sim, task, agent->sim->now_us);
}

static void report(void *context, const struct gf_message *message)
{
    struct agent *agent = context;
    struct happening news = {.what = TO_MASTER, .rank = agent->rank};

    news.event = (struct gf_event){GF_EVENT_STARTED, .lease = *(const uint64_t *)message->body};
    if (message->type == GF_RETURNED) {
        news.event.type = GF_EVENT_RETURNED;
        agent->returned++;
    } else if (message->type == GF_ENDED) {
        news.event.type = GF_EVENT_VACATED;
        news.end = *(const struct gf_ended *)message->body;
    }
    post(agent->sim, news);
}

static const struct gf_leases_ops agent_ops = {report, start, stop, false};

/* An end that has since been moved is ignored. */
static void end_task(struct sim *sim, struct agent *agent, uint64_t lease)
{
    struct running *running = find_running(agent, lease);
    struct sim_task *task = running ? &sim->tasks.items[running->task] : NULL;

    if (!task || task->end_us != sim->now_us)
        return;
    occupy(sim, running->task, -1);
    *running = agent->running.items[--agent->running.count];
    share_cards(sim, agent);
    sim->makespan_us = sim->now_us;
    task->successes += task->ending.outcome == GF_OUTCOME_DONE;
    agent->part = task->placement;
    gf_leases_ended(agent->leases, GF_MESSAGE(GF_ENDED, &task->ending, NULL), sim->now_us);
    gf_leases_tend(agent->leases, sim->now_us);
}

static void agent_hears(struct sim *sim, struct agent *agent, const struct happening *message)
{
    static const int types[] = {[GF_DECISION_START] = GF_START,
                                [GF_DECISION_LEASE] = GF_LEASE,
                                [GF_DECISION_RECALL] = GF_RECALL,
                                [GF_DECISION_CANCEL] = GF_CANCEL};
    const struct gf_decision *decision = &message->decision;

    if (decision->type == GF_DECISION_CHECK) {
        bool healthy = card_of(sim, decision->node, decision->card)->health != SIM_DEAD;

        tell_master(sim, agent->rank,
                    (struct gf_event){GF_EVENT_CHECKED, .node = decision->node,
                                      .card = decision->card, .healthy = healthy});
        return;
    }
    agent->part = message->part;
    agent->returned = 0;
    gf_leases_receive(agent->leases, GF_MESSAGE(types[decision->type], &message->lease, NULL),
                      sim->now_us);
    gf_leases_tend(agent->leases, sim->now_us);
    sim->races.stranded += decision->type == GF_DECISION_LEASE && !agent->running.count;
    sim->races.stolen += decision->type == GF_DECISION_RECALL && agent->returned;
    sim->races.too_late += decision->type == GF_DECISION_RECALL && !agent->returned;
    sim->races.cancelled_waiting += decision->type == GF_DECISION_CANCEL && agent->returned;
}

static void conclude(struct sim *sim, const struct gf_ended *end)
{
    const struct gf_lease *lease = gf_scheduler_lease(sim->sched, end->lease);
    uint32_t id = sim->ids.items[lease->task];
    struct gf_attempt attempt = {id,
                                 id,
                                 lease->attempt,
                                 1,
                                 lease->repeat,
                                 end->outcome,
                                 .wall_us = end->wall_us,
                                 .usage = end->usage,
                                 .flags = end->flags};

    GF_EACH (index, &lease->allocation->parts[0].cards) {
        struct sim_card *card = card_of(sim, lease->allocation->parts[0].node, index);

        card->streak = end->outcome == GF_OUTCOME_DONE ? 0 : card->streak + 1;
    }
    gf_scheduler_apply(sim->sched, sim->now_us,
                       &(struct gf_event){GF_EVENT_ENDED, end->lease, .attempt = &attempt});
}

static void vacate(struct sim *sim, const struct gf_ended *end)
{
    bool stale = !gf_scheduler_lease(sim->sched, end->lease);
    struct gf_profile profile =
        gf_attempt_profile(&(struct gf_attempt){.wall_us = end->wall_us, .usage = end->usage});

    sim->races.stale += stale;
    gf_scheduler_apply(
        sim->sched, sim->now_us,
        &(struct gf_event){GF_EVENT_VACATED, end->lease, end->successor, .doubtful = end->doubtful,
                           .profile = end->outcome == GF_OUTCOME_DONE ? &profile : NULL});
    if (!stale && end->doubtful)
        schedule(sim, (struct happening){sim->now_us + DOUBT_US, .what = TO_MASTER,
                                         .event.type = GF_EVENT_ENDED, .end = *end});
    else if (!stale)
        conclude(sim, end);
}

static void lose_rank(struct sim *sim, int rank)
{
    struct agent *agent = &sim->internals->agents[rank];
    size_t cursor = 0;

    agent->dead = true;
    while (agent->running.count)
        occupy(sim, agent->running.items[--agent->running.count].task, -1);
    for (const struct gf_lease *lease; (lease = gf_scheduler_next_lease(sim->sched, &cursor));) {
        if (lease->rank == rank && lease->state == GF_LEASE_RUNNING)
            vacate(sim, &GF_ENDED_UNSEEN(lease->number, 0));
        else if (lease->rank == rank)
            gf_scheduler_apply(sim->sched, sim->now_us,
                               &(struct gf_event){GF_EVENT_RETURNED, .lease = lease->number});
    }
}

static void master_hears(struct sim *sim, const struct happening *news)
{
    enum gf_event_type type = news->event.type;

    if (type == GF_EVENT_MARKED)
        gf_run_mark(sim->run, sim->ids.items[news->event.task], GF_MARK_CANCELLED);
    if (type == GF_EVENT_PAUSED || type == GF_EVENT_RESUMED)
        sim->internals->paused = type == GF_EVENT_PAUSED;
    if (type == GF_EVENT_VACATED)
        vacate(sim, &news->end);
    else if (type == GF_EVENT_ENDED)
        conclude(sim, &news->end);
    else
        gf_scheduler_apply(sim->sched, sim->now_us, &news->event);
    if (type == GF_EVENT_RANK_LOST)
        lose_rank(sim, news->event.rank);
}

static void master_decides(struct sim *sim)
{
    struct happening message = {.what = TO_AGENT};
    const struct gf_decision *decision = &message.decision;

    while (gf_scheduler_propose(sim->sched, sim->now_us, &message.decision)) {
        const struct gf_lease *lease = gf_scheduler_lease(sim->sched, decision->lease);

        message.rank = lease ? lease->rank : decision->rank;
        if (lease)
            message.lease =
                (struct gf_order){lease->number, .kind = lease->kind, .task_id = lease->task};
        if (lease && decision->type == GF_DECISION_START)
            message.part = lease->allocation->parts[0];
        if (decision->type == GF_DECISION_FLUSH)
            sim_plan(sim, (double)sim->now_us / GF_SECOND + 0.001,
                     (struct gf_event){GF_EVENT_RECORDED, .task = decision->task});
        else if (decision->type == GF_DECISION_RETIRE)
            card_of(sim, decision->node, decision->card)->retired = true;
        else if (lease || decision->type == GF_DECISION_CHECK)
            post(sim, message);
    }
}

static bool is_leased(const struct sim *sim, uint32_t task)
{
    size_t cursor = 0;

    for (const struct gf_lease *lease; (lease = gf_scheduler_next_lease(sim->sched, &cursor));)
        if (lease->task == task)
            return true;
    return false;
}

static bool parents_have_ended(const struct sim *sim, uint32_t task)
{
    for (size_t i = 0; i < sim->list.edges.count; i++) {
        uint32_t parent = sim->list.edges.items[i].parent;

        if (sim->list.edges.items[i].child == task &&
            ((sim->ids.items[parent] && sim_status(sim, parent)->state == GF_TASK_PENDING) ||
             is_leased(sim, parent) || !parents_have_ended(sim, parent)))
            return false;
    }
    return true;
}

static bool is_ready(const struct sim *sim, uint32_t task)
{
    const struct sim_task *own = &sim->tasks.items[task];
    bool held_back = own->traps_term && own->starts && is_leased(sim, task);

    return sim->ids.items[task] && !own->running && !held_back &&
           sim_status(sim, task)->state == GF_TASK_PENDING && parents_have_ended(sim, task);
}

/* Whether the card is idle, with all of its cores, and the manual gives no reason why this task
 * should stay off it: a retry prefers other cards, and a card on trial rests while others work. */
static bool is_free_for(const struct sim *sim, int node, int index, uint32_t task)
{
    const struct sim_internals *in = sim->internals;
    const struct sim_card *card = card_of(sim, node, index);
    const struct sim_task *own = &sim->tasks.items[task];
    const char *model = sim->list.tasks.items[task].options->gpu_model;
    bool ran_here =
        own->starts && own->placement.node == node && gf_set_has(&own->placement.cards, index);

    GF_EACH (core, &in->layout->cards[index].home)
        if (in->core_users[node * in->layout->core_count + core])
            return false;
    return !card->tasks && !card->retired && !ran_here &&
           card->streak < (own->starts      ? 2
                           : in->busy_cards ? 3
                                            : INT_MAX) &&
           (!model || strcasestr(in->layout->cards[index].device.model, model));
}

/* Flags the cards that some ready task fits. Returns false if a bigger one may have them held. */
static bool find_wasted_cards(const struct sim *sim, bool *wasted)
{
    const struct sim_shape *shape = &sim->internals->shape;

    for (uint32_t task = 0; task < sim->list.tasks.count; task++) {
        const struct gf_task_options *options = sim->list.tasks.items[task].options;
        bool fits = false;

        if (!is_ready(sim, task))
            continue;
        for (int node = 0; node < shape->nodes && options->gpus && !options->cores; node++) {
            int free_cards = 0;

            for (int index = 0; index < shape->cards; index++)
                free_cards += is_free_for(sim, node, index, task);
            fits |= free_cards >= options->gpus;
            for (int index = 0; index < shape->cards && free_cards >= options->gpus; index++)
                wasted[node * shape->cards + index] |= is_free_for(sim, node, index, task);
        }
        if (!fits && (options->gpus != 1 || options->cores) && sim->internals->running_tasks)
            return false;
    }
    return true;
}

/* A card may wait only for a few messages, and for a dependent's handover. */
static void check_idleness(struct sim *sim)
{
    const struct sim_shape *shape = &sim->internals->shape;
    int cards = shape->nodes * shape->cards;
    bool *wasted = gf_alloc(cards, sizeof *wasted);
    bool counts = !sim->internals->paused && find_wasted_cards(sim, wasted);

    for (int i = 0; i < cards; i++) {
        int64_t *since_us = &sim->cards[i].wasted_since_us;

        if (*since_us && sim->now_us - *since_us > 8 * shape->max_delay_us + 25 * GF_MILLISECOND)
            ck_abort_msg("seed %d: card %d idled from %.3f s to %.3f s", (int)sim->internals->seed,
                         i, (double)*since_us / GF_SECOND, (double)sim->now_us / GF_SECOND);
        *since_us = !counts || !wasted[i] ? 0 : *since_us ? *since_us : sim->now_us;
    }
    free(wasted);
}

static void list_task(struct sim *sim, uint32_t id, const struct sim_task *task)
{
    struct gf_record past = {GF_RECORD_ATTEMPT,
                             .attempt = {.outcome = GF_OUTCOME_DONE, .usage = GF_USAGE_UNKNOWN}};

    gf_run_apply(sim->run, &(struct gf_record){GF_RECORD_TASK, .task = {id, id, .command = ""}});
    past.attempt.task_key = past.attempt.task_id = id;
    past.attempt.wall_us = (int64_t)(task->past_seconds * GF_SECOND);
    if (task->past_seconds > 0)
        gf_run_apply(sim->run, &past);
    past.attempt.pass = 1;
    past.attempt.outcome = GF_OUTCOME_FAILED;
    past.attempt.will_retry = true;
    if (task->failed_before)
        gf_run_apply(sim->run, &past);
}

const struct gf_run_task *sim_status(const struct sim *sim, uint32_t task)
{
    return gf_run_task(sim->run, sim->ids.items[task]);
}

static void list_tasks(struct sim *sim, size_t first, size_t end)
{
    sim->list.tasks.count = sim->ids.count = end;
    for (size_t i = first; i < end; i++)
        if (sim->ids.items[i])
            list_task(sim, sim->ids.items[i], &sim->tasks.items[i]);
    gf_scheduler_extend(sim->sched);
}

void sim_add_late(struct sim *sim, uint32_t task, double seconds)
{
    sim->internals->late_tasks = sim->tasks.count - task;
    schedule(sim, (struct happening){(int64_t)(seconds * GF_SECOND), .what = TASKS_JOIN});
}

void sim_move_deadline(struct sim *sim, double seconds, double deadline_seconds)
{
    schedule(sim, (struct happening){(int64_t)(seconds * GF_SECOND), .what = DEADLINE_MOVES,
                                     .deadline_us = (int64_t)(deadline_seconds * GF_SECOND)});
}

static void happen(struct sim *sim, const struct happening *happening)
{
    struct agent *agent = &sim->internals->agents[happening->rank];

    sim->now_us = happening->at_us;
    if (happening->what == TO_AGENT && !agent->dead)
        agent_hears(sim, agent, happening);
    else if (happening->what == TASK_ENDS)
        end_task(sim, agent, happening->end.lease);
    else if (happening->what == TICK)
        schedule(sim, (struct happening){sim->now_us + TICK_US, .what = TICK});
    else if (happening->what == TO_MASTER)
        master_hears(sim, happening);
    else if (happening->what == TASKS_JOIN)
        list_tasks(sim, sim->list.tasks.count, sim->tasks.count);
    else if (happening->what == DEADLINE_MOVES)
        gf_scheduler_set_deadline(sim->sched, sim->now_us, happening->deadline_us);
    if (happening->what != TO_AGENT && happening->what != TASK_ENDS)
        master_decides(sim);
    if (sim->tasks.count <= MAX_WATCHED_TASKS)
        check_idleness(sim);
}

void sim_run(struct sim *sim)
{
    struct sim_internals *in = sim->internals;
    struct gf_cluster *cluster = gf_cluster_create();

    for (int node = 0; node < in->shape.nodes; node++)
        gf_cluster_add_node(cluster, in->layout, &in->ranks[node * in->layout->member_count]);
    gf_run_apply(sim->run,
                 &(struct gf_record){GF_RECORD_SESSION, .session = {1, 1, sim->policy.repeats}});
    sim->sched = gf_scheduler_create(&sim->policy, &sim->list, &sim->ids, sim->run, cluster);
    list_tasks(sim, 0, sim->tasks.count - in->late_tasks);
    schedule(sim, (struct happening){.what = TICK});
    do {
        struct happening *happening = next_happening(in);

        happen(sim, happening);
        free(happening);
        if (sim->now_us > 100000 * GF_SECOND)
            ck_abort_msg("the farm never finished");
    } while (gf_scheduler_has_work(sim->sched));
}
