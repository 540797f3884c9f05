/* The live run and a reader of its journal agree after every record. */
#include "../../runtime/journal/codec.h"
#include "gpufarm/run/history.h"
#include "run.h"
#include "simulation.h"

#define SEEDS 40
#define TASKS 30

static struct gf_run *live, *replayed;
static struct gf_history *history;
static size_t records, marks[GF_MARK_STALE + 1];

static void assert_same_task(uint32_t id)
{
    const struct gf_run_task *a = gf_run_task(live, id), *b = gf_run_task(replayed, id);

    ck_assert_msg(a->key == b->key && a->listing == b->listing && a->attempts == b->attempts &&
                      a->sources == b->sources && a->repeats_done == b->repeats_done &&
                      a->failures == b->failures && a->state == b->state &&
                      a->has_failed == b->has_failed && a->is_cancelled == b->is_cancelled &&
                      a->seconds == b->seconds,
                  "task %u differs after record %zu", id, records);
}

static void write_and_compare(void *context, const struct gf_record *record)
{
    char *path = gf_series_path(RUN, GF_SEGMENTS, gf_run_session(live));
    size_t counts[GF_TASK_STATES] = {0};
    struct gf_buffer line = {0};

    (void)context;
    records++;
    if (record->type == GF_RECORD_MARK)
        marks[record->mark.mark]++;
    gf_record_encode(record, &line);
    put_bytes(path, O_APPEND, line.data, line.length);
    ck_assert(gf_history_load(history, RUN, &err) == 0 && !gf_history_damage(history));
    ck_assert_uint_eq(gf_run_last_id(live), gf_run_last_id(replayed));
    for (uint32_t id = 1; id <= gf_run_last_id(live); id++) {
        assert_same_task(id);
        counts[gf_run_task(live, id)->state] += gf_run_task(live, id)->listing != 0;
    }
    ck_assert_mem_eq(counts, gf_run_counts(live), sizeof counts);
    gf_buffer_free(&line);
    free(path);
}

static void follow(struct gf_run *run)
{
    remove_tree(RUN "/journal");
    gf_history_destroy(history);
    gf_run_destroy(replayed);
    live = run;
    replayed = gf_run_create(true);
    history = gf_history_create(replayed);
    gf_run_observe(live, write_and_compare, NULL);
}

static uint32_t pick(struct sim *sim, uint32_t choices)
{
    return (uint32_t)(sim_random(sim) * choices);
}

static void add_troubled_tasks(struct sim *sim)
{
    for (uint32_t task = 0; task < TASKS; task++) {
        struct gf_task_options options = GF_TASK_DEFAULTS;

        options.gpus = 1 + (pick(sim, 8) == 0);
        options.retries = (int)pick(sim, 2);
        sim_add(sim, "train", sim_random(sim), options);
        sim->tasks.items[task].fails = pick(sim, 12) == 0;
        sim->tasks.items[task].fails_once = pick(sim, 12) == 0;
        if (task && pick(sim, 3) == 0)
            sim_after(sim, task, pick(sim, task), pick(sim, 2));
    }
    sim->cards[pick(sim, 6)].health = pick(sim, 3);
    sim_plan(sim, 3 * sim_random(sim),
             (struct gf_event){GF_EVENT_MARKED, .task = pick(sim, TASKS)});
    if (pick(sim, 2))
        sim_plan(sim, 3 * sim_random(sim), (struct gf_event){GF_EVENT_RANK_LOST, .rank = 2});
}

START_TEST(a_farm_in_trouble)
{
    enter_test_folder();
    for (int seed = 1; seed <= SEEDS; seed++) {
        struct sim *sim =
            sim_create((struct sim_shape){3, 2, 2, .max_delay_us = 5 * GF_MILLISECOND}, seed);

        sim->policy.repeats = 1 + seed % 2;
        add_troubled_tasks(sim);
        follow(sim->run);
        sim_run(sim);
        ck_assert_uint_eq(
            gf_run_counts(live)[GF_TASK_PENDING] + gf_run_counts(live)[GF_TASK_RUNNING], 0);
        sim_destroy(sim);
    }
    ck_assert(marks[GF_MARK_EXCUSED] && marks[GF_MARK_BLOCKED] && marks[GF_MARK_CANCELLED]);
}
END_TEST

static struct gf_record any_record(struct sim *sim)
{
    uint32_t id = 1 + pick(sim, 5), kind = pick(sim, 20), pass = gf_run_pass(sim->run);
    const char *scripts = pick(sim, 2) ? "v1" : "v2";

    if (kind == 0 || !pass)
        return (struct gf_record){GF_RECORD_SESSION,
                                  .session = {gf_run_session(sim->run) + 1,
                                              pass + (!pass || !pick(sim, 4)), 1 + pick(sim, 2)}};
    if (kind < 4)
        return (struct gf_record){GF_RECORD_TASK, .task = {id, id, .line = kind, .command = "a"}};
    if (kind < 5)
        return (struct gf_record){GF_RECORD_ADDITION, .addition = {id, "-", "a", id, pick(sim, 9)}};
    if (kind < 11)
        return (struct gf_record){GF_RECORD_MARK,
                                  .mark = {id, pick(sim, GF_COUNT(marks)), scripts, pick(sim, 2)}};
    return (struct gf_record){GF_RECORD_ATTEMPT,
                              .attempt = {id, id, 1 + pick(sim, 9), pass, 1 + pick(sim, 2),
                                          pick(sim, GF_OUTCOMES), .wall_us = pick(sim, 1000),
                                          .flags = pick(sim, 9) ? 0 : GF_FLAG_UNKILLABLE,
                                          .texts[GF_TEXT_SCRIPTS] = scripts,
                                          .failures = pick(sim, 3), .will_retry = pick(sim, 2)}};
}

START_TEST(any_records_in_any_order)
{
    enter_test_folder();
    for (int seed = 1; seed <= SEEDS; seed++) {
        struct sim *sim = sim_create((struct sim_shape){.nodes = 1, .cards = 1, .cores = 1}, seed);

        follow(sim->run);
        for (int i = 0; i < 200; i++) {
            struct gf_record record = any_record(sim);

            ck_assert(gf_run_apply(sim->run, &record));
        }
        sim_destroy(sim);
    }
    ck_assert_uint_eq(records, SEEDS * 200);
}
END_TEST

UNIT_MAIN("replay", a_farm_in_trouble, any_records_in_any_order)
