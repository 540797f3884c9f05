#include "simulation.h"

#include <check.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/map.h"

#define TICK_US (200 * GF_MILLISECOND)

struct happening {
    int64_t at_us;
    uint64_t order;
    enum { TO_AGENT, TO_MASTER, TASK_ENDS, TICK } what;
    int rank;
    struct gf_decision decision;
    struct gf_lease lease;
    struct gf_event event;
    struct sim_end end;
};

struct agent {
    GF_ARRAY(struct gf_lease) backlog;
    GF_ARRAY(struct gf_lease) running;
    int64_t last_us[2]; /* of a delivery in each direction, which keeps messages in order */
    bool dead;
};

struct sim_internals {
    struct sim_shape shape;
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
    size_t unstarted;
    int64_t needless_since_us;
};

double sim_random(struct sim *sim)
{
    sim->internals->random = gf_hash(&sim->internals->random, sizeof(uint64_t), 1);
    return (double)(sim->internals->random >> 11) / 0x1p53;
}

static void *make(struct sim *sim, size_t count, size_t size)
{
    return memset(gf_arena_alloc(&sim->internals->arena, count * size), 0, count * size);
}

static void lay_out_card(struct sim *sim, struct gf_layout *layout, int index)
{
    const struct sim_shape *shape = &sim->internals->shape;
    struct gf_card *card = &layout->cards[index];

    card->device = (struct gf_device){.vendor = GF_VENDOR_NVIDIA, .memory_bytes = CARD_BYTES};
    snprintf(card->device.model, sizeof card->device.model, index % 2 ? "Odd 200" : "Even 100");
    card->owner = shape->rank_per_card ? index : 0;
    card->nearest_cores = make(sim, layout->core_count, sizeof(uint16_t));
    card->distances = make(sim, shape->cards, 1);
    for (int i = 0; i < layout->core_count; i++)
        card->nearest_cores[i] = (index * shape->cores + i) % layout->core_count;
    for (int i = 0; i < shape->cores; i++)
        gf_set_add(&card->home, index * shape->cores + i);
    for (int other = 0; other < shape->cards; other++)
        card->distances[other] = other == index ? 0 : other / 2 == index / 2 ? 1 : 4;
}

struct sim *sim_create(struct sim_shape shape, uint64_t seed)
{
    struct sim *sim = gf_alloc(1, sizeof *sim);
    struct sim_internals *in = sim->internals = gf_alloc(1, sizeof *in);

    *in = (struct sim_internals){.shape = shape, .random = seed};

    struct gf_layout *layout = in->layout = make(sim, 1, sizeof *layout);

    sim->run = gf_run_create(true);
    sim->policy = (struct gf_policy){true, 1, 1, GF_NEVER, 0};
    layout->memory_bytes = 512 * GIB;
    layout->card_count = shape.cards;
    layout->core_count = shape.cards * shape.cores + shape.spare_cores;
    layout->member_count = shape.rank_per_card ? shape.cards : 1;
    layout->cores = make(sim, layout->core_count, sizeof *layout->cores);
    layout->cards = make(sim, shape.cards, sizeof *layout->cards);
    layout->members = make(sim, layout->member_count, sizeof *layout->members);
    for (int card = 0; card < shape.cards; card++)
        lay_out_card(sim, layout, card);
    for (int member = 0; member < layout->member_count; member++) {
        layout->members[member].devices = make(sim, shape.cards, sizeof(int));
        for (int core = 0; core < layout->core_count; core++)
            gf_set_add(&layout->members[member].cores, core);
    }
    in->rank_count = shape.nodes * layout->member_count;
    in->ranks = make(sim, in->rank_count, sizeof *in->ranks);
    in->agents = make(sim, in->rank_count, sizeof *in->agents);
    in->core_users = make(sim, shape.nodes * layout->core_count, sizeof(int));
    sim->cards = make(sim, shape.nodes * shape.cards, sizeof *sim->cards);
    for (int rank = 0; rank < in->rank_count; rank++)
        in->ranks[rank] = rank;
    return sim;
}

void sim_destroy(struct sim *sim)
{
    struct sim_internals *in = sim->internals;

    for (int rank = 0; rank < in->rank_count; rank++) {
        free(in->agents[rank].backlog.items);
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
    GF_PUSH(sim->list.edges, (struct gf_edge){parent, child, any});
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
static void occupy(struct sim *sim, const struct gf_lease *lease, int sign)
{
    struct sim_internals *in = sim->internals;
    const struct gf_task_options *options = sim->list.tasks.items[lease->task].options;
    struct sim_task *task = &sim->tasks.items[lease->task];
    bool by_policy = !options->gpus_given && sim->policy.per_gpu != 1;
    bool may_pool =
        options->gpus && !options->cores && (by_policy || options->gpu_share < GF_WHOLE_CARD);

    ck_assert(task->running == (sign < 0));
    task->running = sign > 0;
    ck_assert_int_eq(gf_set_count(&lease->placement.cards), options->gpus);
    ck_assert(options->cores ? gf_set_count(&lease->placement.cores) == options->cores
                             : !gf_set_is_empty(&lease->placement.cores));
    GF_EACH (index, &lease->placement.cards) {
        struct sim_card *card = &sim->cards[lease->placement.node * in->shape.cards + index];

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
    GF_EACH (core, &lease->placement.cores) {
        int *users = &in->core_users[lease->placement.node * in->layout->core_count + core];

        *users += sign * (may_pool ? 1 : 1000);
        ck_assert_int_le(*users, 1000);
    }
    track_idleness(sim);
}

static void plan_end(struct sim *sim, uint32_t index, int64_t end_us)
{
    struct sim_task *task = &sim->tasks.items[index];

    task->end_us = end_us;
    task->ending.attempt.wall_us = end_us - task->start_us;
    task->ending.attempt.usage.cpu_us = task->ending.attempt.wall_us / 2;
    schedule(sim, (struct happening){end_us, .what = TASK_ENDS, .rank = task->placement.rank,
                                     .lease.task = index, .end = task->ending});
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
            task->ending.attempt.usage.gpu_busy_percent = -1;
        plan_end(sim, index,
                 sim->now_us +
                     (int64_t)((double)(task->end_us - sim->now_us) * slowdown / task->slowdown));
        task->slowdown = slowdown;
    }
}

static struct sim_end end_of(uint64_t lease, enum gf_outcome outcome)
{
    return (struct sim_end){
        lease, .attempt = {.outcome = outcome, .wall_us = GF_UNKNOWN, .usage = GF_USAGE_UNKNOWN}};
}

static void start(struct sim *sim, const struct gf_lease *lease)
{
    struct sim_task *task = &sim->tasks.items[lease->task];
    struct sim_end end = end_of(lease->number, GF_OUTCOME_DONE);
    double seconds = task->seconds;

    sim->internals->unstarted -= !task->starts++;
    task->start_us = sim->now_us;
    task->placement = lease->placement;
    occupy(sim, lease, 1);
    end.attempt.usage.max_rss_bytes = 1000000000;
    end.attempt.usage.gpu_memory_bytes = task->uses_bytes ? task->uses_bytes : GF_UNKNOWN;
    GF_EACH (index, &lease->placement.cards) {
        struct sim_card *card =
            &sim->cards[lease->placement.node * sim->internals->shape.cards + index];

        if (card->tasks == 1)
            end.attempt.usage.gpu_busy_percent = task->busy_percent;
        if (card->used_bytes > CARD_BYTES)
            end.attempt.flags = GF_FLAG_OUT_OF_GPU_MEMORY;
        if (card->health != SIM_HEALTHY || end.attempt.flags) {
            card->failures++;
            end.attempt.outcome = GF_OUTCOME_FAILED;
            seconds = 0.01;
        }
    }
    if (task->fails || (task->fails_once && task->starts == 1))
        end.attempt.outcome = GF_OUTCOME_FAILED;
    task->ending = end;
    task->slowdown = 1;
    GF_PUSH(sim->internals->agents[lease->placement.rank].running, *lease);
    plan_end(sim, lease->task, sim->now_us + (int64_t)(seconds * GF_SECOND));
    share_cards(sim, &sim->internals->agents[lease->placement.rank]);
}

static bool take(struct gf_lease *leases, size_t *count, uint64_t number, uint32_t kind,
                 struct gf_lease *taken)
{
    for (size_t i = 0; i < *count; i++) {
        if (leases[i].number == number || (kind && leases[i].kind == kind)) {
            *taken = leases[i];
            memmove(&leases[i], &leases[i + 1], (--*count - i) * sizeof *leases);
            return true;
        }
    }
    return false;
}

static bool end_task(struct sim *sim, int rank, struct sim_end end)
{
    struct agent *agent = &sim->internals->agents[rank];
    struct gf_lease ended, next;

    if (!take(agent->running.items, &agent->running.count, end.lease, 0, &ended))
        return false;
    occupy(sim, &ended, -1);
    share_cards(sim, agent);
    sim->makespan_us = sim->tasks.items[ended.task].end_us = sim->now_us;
    sim->tasks.items[ended.task].successes += end.attempt.outcome == GF_OUTCOME_DONE;
    if (end.attempt.outcome == GF_OUTCOME_DONE &&
        take(agent->backlog.items, &agent->backlog.count, 0, ended.kind, &next)) {
        next.placement = ended.placement;
        end.successor = next.number;
        sim->races.chained++;
        start(sim, &next);
    }
    post(sim, (struct happening){
                  .what = TO_MASTER, .rank = rank, .event.type = GF_EVENT_VACATED, .end = end});
    return true;
}

static void agent_hears(struct sim *sim, const struct happening *message)
{
    struct agent *agent = &sim->internals->agents[message->rank];
    const struct gf_decision *decision = &message->decision;
    bool cancel = decision->type == GF_DECISION_CANCEL;
    struct gf_lease lease;

    if (decision->type == GF_DECISION_START) {
        start(sim, &message->lease);
    } else if (decision->type == GF_DECISION_LEASE) {
        sim->races.stranded += !agent->running.count;
        GF_PUSH(agent->backlog, message->lease);
    } else if (decision->type == GF_DECISION_CHECK) {
        enum sim_health health =
            sim->cards[decision->node * sim->internals->shape.cards + decision->card].health;

        tell_master(sim, message->rank,
                    (struct gf_event){GF_EVENT_CHECKED, .node = decision->node,
                                      .card = decision->card, .healthy = health != SIM_DEAD});
    } else if (take(agent->backlog.items, &agent->backlog.count, decision->lease, 0, &lease)) {
        *(cancel ? &sim->races.cancelled_waiting : &sim->races.stolen) += 1;
        tell_master(sim, message->rank,
                    (struct gf_event){GF_EVENT_RETURNED, .lease = decision->lease});
    } else if (cancel) {
        sim->races.cancelled_running +=
            end_task(sim, message->rank, end_of(decision->lease, GF_OUTCOME_CANCELLED));
    } else {
        sim->races.too_late++;
    }
}

static void conclude(struct sim *sim, struct sim_end end)
{
    const struct gf_lease *lease = gf_scheduler_lease(sim->sched, end.lease);
    struct gf_event event = {GF_EVENT_VACATED, end.lease, end.successor, .attempt = &end.attempt};

    sim->races.stale += !lease;
    if (lease) {
        end.attempt.task_key = end.attempt.task_id = sim->ids.items[lease->task];
        end.attempt.number = lease->attempt;
        end.attempt.repeat = lease->repeat;
        end.attempt.pass = 1;
    }
    gf_scheduler_apply(sim->sched, sim->now_us, &event);
    event.type = GF_EVENT_ENDED;
    gf_scheduler_apply(sim->sched, sim->now_us, &event);
}

static void lose_rank(struct sim *sim, int rank)
{
    struct agent *agent = &sim->internals->agents[rank];
    size_t cursor = 0;

    agent->dead = true;
    while (agent->running.count)
        occupy(sim, &agent->running.items[--agent->running.count], -1);
    for (const struct gf_lease *lease; (lease = gf_scheduler_next_lease(sim->sched, &cursor));) {
        if (lease->placement.rank == rank && lease->state == GF_LEASE_RUNNING)
            conclude(sim, end_of(lease->number, GF_OUTCOME_INTERRUPTED));
        else if (lease->placement.rank == rank)
            gf_scheduler_apply(sim->sched, sim->now_us,
                               &(struct gf_event){GF_EVENT_RETURNED, .lease = lease->number});
    }
}

static void master_decides(struct sim *sim)
{
    struct gf_decision decision;

    while (gf_scheduler_propose(sim->sched, sim->now_us, &decision)) {
        const struct gf_lease *lease = gf_scheduler_lease(sim->sched, decision.lease);

        if (lease)
            post(sim, (struct happening){.what = TO_AGENT,
                                         .rank = lease->placement.rank,
                                         .decision = decision,
                                         .lease = *lease});
        else if (decision.type == GF_DECISION_CHECK)
            post(sim,
                 (struct happening){.what = TO_AGENT, .rank = decision.rank, .decision = decision});
        else if (decision.type == GF_DECISION_FLUSH)
            sim_plan(sim, (double)sim->now_us / GF_SECOND + 0.001,
                     (struct gf_event){GF_EVENT_RECORDED, .task = decision.task});
        else if (decision.type == GF_DECISION_RETIRE)
            sim->cards[decision.node * sim->internals->shape.cards + decision.card].retired = true;
    }
}

static void happen(struct sim *sim, const struct happening *happening)
{
    sim->now_us = happening->at_us;
    if (happening->event.type == GF_EVENT_MARKED)
        gf_run_mark(sim->run, sim->ids.items[happening->event.task], GF_MARK_CANCELLED);
    if (happening->what == TO_AGENT && !sim->internals->agents[happening->rank].dead)
        agent_hears(sim, happening);
    else if (happening->what == TASK_ENDS &&
             sim->tasks.items[happening->lease.task].end_us == sim->now_us)
        end_task(sim, happening->rank, happening->end);
    else if (happening->what == TICK)
        schedule(sim, (struct happening){sim->now_us + TICK_US, .what = TICK});
    else if (happening->what == TO_MASTER && happening->event.type == GF_EVENT_VACATED)
        conclude(sim, happening->end);
    else if (happening->what == TO_MASTER)
        gf_scheduler_apply(sim->sched, sim->now_us, &happening->event);
    if (happening->what == TO_MASTER && happening->event.type == GF_EVENT_RANK_LOST)
        lose_rank(sim, happening->event.rank);
    if (happening->what == TO_MASTER || happening->what == TICK)
        master_decides(sim);
}

static void list_task(struct sim *sim, uint32_t id, const struct sim_task *task)
{
    struct gf_record past = {GF_RECORD_ATTEMPT, .attempt = end_of(0, GF_OUTCOME_DONE).attempt};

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

void sim_run(struct sim *sim)
{
    struct sim_internals *in = sim->internals;

    gf_run_apply(sim->run,
                 &(struct gf_record){GF_RECORD_SESSION, .session = {1, 1, sim->policy.repeats}});
    sim->sched = gf_scheduler_create(&sim->policy, &sim->list, &sim->ids, sim->run);
    for (int node = 0; node < in->shape.nodes; node++)
        gf_scheduler_add_node(sim->sched, in->layout, &in->ranks[node * in->layout->member_count]);
    for (size_t i = 0; i < sim->tasks.count; i++)
        if (sim->ids.items[i])
            list_task(sim, sim->ids.items[i], &sim->tasks.items[i]);
    gf_scheduler_extend(sim->sched);
    schedule(sim, (struct happening){.what = TICK});
    do {
        struct happening *happening = next_happening(in);

        happen(sim, happening);
        free(happening);
        if (sim->now_us > 100000 * GF_SECOND)
            ck_abort_msg("the farm never finished");
    } while (gf_scheduler_has_work(sim->sched));
}
