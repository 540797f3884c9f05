#include "gpufarm/run/history.h"
#include "../../runtime/journal/codec.h"
#include "run.h"

#define KEY(id) (UINT64_C(0xfedcba9876543210) + (id))

static struct gf_run *run;
static struct gf_history *history;
static uint32_t segment, pass;
static char segment_path[64];
static size_t visited;

static void add(struct gf_record record)
{
    struct gf_buffer line = {0};

    gf_record_encode(&record, &line);
    put_bytes(segment_path, O_APPEND, line.data, line.length);
    gf_buffer_free(&line);
}

static void next_segment(void)
{
    snprintf(segment_path, sizeof segment_path, RUN "/journal/%06u.jsonl", ++segment);
    put_text(segment_path, "");
}

static void session(uint32_t session_pass, uint32_t repeats)
{
    next_segment();
    pass = session_pass;
    add((struct gf_record){GF_RECORD_SESSION, .session = {segment, pass, repeats, .token = "t"}});
}

static void count_visit(void *context, const struct gf_record *record)
{
    (void)context, (void)record;
    visited++;
}

static void forget(void)
{
    gf_history_destroy(history);
    gf_run_destroy(run);
    run = gf_run_create(true);
    history = gf_history_create(run);
    gf_run_observe(run, count_visit, NULL);
    visited = 0;
}

static void start(uint32_t tasks)
{
    enter_test_folder();
    forget();
    session(1, 1);
    for (uint32_t id = 1; id <= tasks; id++)
        add((struct gf_record){GF_RECORD_TASK, .task = {id, KEY(id), .command = "true"}});
}

#define ATTEMPT(id, ...) attempt(id, (struct gf_attempt){.outcome = GF_OUTCOME_##__VA_ARGS__})

static void attempt(uint32_t id, struct gf_attempt record)
{
    record.task_id = id;
    record.task_key = KEY(id);
    record.pass = pass;
    record.repeat = GF_MAX(record.repeat, 1);
    add((struct gf_record){GF_RECORD_ATTEMPT, .attempt = record});
}

static void mark(uint32_t id, enum gf_mark kind)
{
    add((struct gf_record){GF_RECORD_MARK, .mark = {id, kind, .scripts = "marked"}});
}

static void load(void)
{
    ck_assert_int_eq(gf_history_load(history, RUN, &err), 0);
}

static void reload(void)
{
    forget();
    load();
}

/* Each task's state, by its first letter, after loading what is new. */
static const char *states(void)
{
    static char letters[16];

    load();
    memset(letters, 0, sizeof letters);
    for (uint32_t id = 1; id <= gf_run_last_id(run); id++)
        letters[id - 1] = *gf_task_state_name(gf_run_task(run, id)->state);
    return letters;
}

START_TEST(no_journal_is_an_empty_one)
{
    enter_test_folder();
    put_text(RUN "/journal/notes.jsonl", "not ours");
    reload();
    ck_assert_uint_eq(gf_run_session(run) + gf_run_pass(run), 0);
    ck_assert_uint_eq(gf_run_find(run, KEY(1)), 0);
    ck_assert_int_eq(gf_history_load(history, "absent", &err), 0);
}
END_TEST

START_TEST(sessions_and_passes_forget_what_they_should)
{
    start(9);
    ATTEMPT(1, DONE, .wall_us = 2 * GF_SECOND, .number = 3);
    ATTEMPT(2, FAILED);
    ATTEMPT(3, TIMEOUT);
    ATTEMPT(4, FAILED, .will_retry = true, .failures = 1);
    ATTEMPT(5, INTERRUPTED);
    ATTEMPT(6, RUNNING);
    mark(7, GF_MARK_BLOCKED);
    mark(8, GF_MARK_CANCELLED);
    ATTEMPT(9, DONE);
    mark(9, GF_MARK_STALE);
    ck_assert_str_eq(states(), "dffpprbcs");
    session(1, 1);
    ck_assert_str_eq(states(), "dffppppcd");
    ck_assert_uint_eq(gf_run_task(run, 4)->failures, 1);
    ATTEMPT(2, RUNNING);
    ck_assert_str_eq(states(), "drfppppcd");
    session(2, 1);
    ck_assert_str_eq(states(), "ppppppppp");
    ck_assert(!gf_run_task(run, 8)->is_cancelled);
    ck_assert(!gf_run_task(run, 2)->has_failed);
    ck_assert_uint_eq(gf_run_task(run, 1)->attempts, 3);
    ck_assert_float_eq(gf_run_task(run, 1)->seconds, 2);
    ck_assert_float_lt(gf_run_task(run, 2)->seconds, 0);
}
END_TEST

START_TEST(done_depends_on_the_latest_repeats)
{
    start(2);
    ATTEMPT(1, DONE);
    ATTEMPT(2, DONE);
    session(1, 2);
    ck_assert_str_eq(states(), "pp");
    ATTEMPT(1, DONE, .repeat = 2);
    ATTEMPT(2, FAILED, .repeat = 2);
    ck_assert_str_eq(states(), "df");
    session(1, 1);
    ck_assert_str_eq(states(), "dd");
}
END_TEST

START_TEST(marks_amend_tasks)
{
    start(5);
    ATTEMPT(1, DONE, .failures = 2);
    ATTEMPT(2, DONE, .texts[GF_TEXT_SCRIPTS] = "ran");
    ATTEMPT(3, FAILED, .failures = 2);
    ATTEMPT(4, DONE);
    ATTEMPT(5, RUNNING);
    mark(1, GF_MARK_REDO);
    mark(2, GF_MARK_STALE);
    mark(2, GF_MARK_KEPT);
    mark(3, GF_MARK_EXCUSED);
    mark(4, GF_MARK_DROPPED);
    mark(5, GF_MARK_CANCELLED);
    ck_assert_str_eq(states(), "pdpdr");

    const struct gf_run_task *tasks = gf_run_task(run, 1);

    ck_assert(!tasks[0].has_failed && !tasks[0].failures && !tasks[0].repeats_done);
    ck_assert_str_eq(gf_run_sources(run, tasks[1].sources).scripts, "marked");
    ck_assert(!tasks[2].has_failed && tasks[2].failures == 1);
    ck_assert(!tasks[3].listing && tasks[4].listing);
    session(1, 1);
    ck_assert_str_eq(states(), "pdpdc");
}
END_TEST

START_TEST(sessions_and_additions_outlast_their_lines)
{
    size_t count;

    start(0);
    add((struct gf_record){GF_RECORD_ADDITION,
                           .addition = {.source = 1, .name = "more", .text = "echo \xff\n"}});
    add((struct gf_record){.type = GF_RECORD_FINISH});
    session(1, 1);
    next_segment();
    load();

    const struct gf_run_session *sessions = gf_run_sessions(run, &count);

    ck_assert(count == 2 && sessions[0].finished && !sessions[1].finished);
    ck_assert_str_eq(sessions[0].token, "t");
    ck_assert_str_eq(gf_run_additions(run, &count)->text, "echo \xff\n");
    ck_assert_uint_eq(gf_run_session(run), 3);
}
END_TEST

START_TEST(attempts_stand_in_for_lost_records)
{
    start(1);
    ATTEMPT(1, DONE);
    load();
    ck_assert_uint_eq(gf_run_find(run, KEY(3)), 0);
    next_segment();
    pass = 2;
    ATTEMPT(3, DONE);
    ck_assert_str_eq(states(), "ppd");
    ck_assert_uint_eq(gf_run_pass(run), 2);
    ck_assert_uint_eq(gf_run_find(run, KEY(3)), 3);
    ck_assert_uint_eq(gf_run_find(run, KEY(2)), 0);
    ck_assert_uint_eq(gf_run_task(run, 3)->listing, 0);
}
END_TEST

START_TEST(an_absurd_id_is_damage)
{
    start(1);
    ATTEMPT(4000000000, DONE);
    mark(0, GF_MARK_REDO);
    add((struct gf_record){GF_RECORD_ADDITION,
                           .addition = {.source = 4000000000, .name = "more", .text = "true"}});
    ck_assert_str_eq(states(), "p");
    ASSERT_MENTIONS(gf_history_damage(history), "3 places, first at run/journal/000001.jsonl:3;");
}
END_TEST

START_TEST(a_newer_format_is_refused_every_time)
{
    start(1);
    next_segment();
    put_text(segment_path, "{\"type\":\"session\",\"format\":2}\n");
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(gf_history_load(history, RUN, &err), -1);
        ASSERT_MENTIONS(err.text, "000002.jsonl was written by a newer gpufarm");
    }
}
END_TEST

static struct gf_buffer small_journal(void)
{
    struct gf_buffer bytes = {0};

    start(4);
    for (uint32_t id = 1; id <= 4; id++)
        ATTEMPT(id, DONE, .host = "n\xc3\xb6\x64\x65");
    ck_assert_int_eq(gf_read_file(segment_path, SIZE_MAX, &bytes), 0);
    return bytes;
}

START_TEST(a_journal_cut_at_any_byte_opens_and_can_be_read_on)
{
    struct gf_buffer bytes = small_journal();

    for (size_t cut = 0, whole_lines = 0; cut < bytes.length; cut++) {
        put_bytes(segment_path, O_TRUNC, bytes.data, cut);
        reload();
        ck_assert_uint_eq(visited, whole_lines);
        ck_assert_pstr_eq(gf_history_damage(history), NULL);
        put_bytes(segment_path, O_APPEND, bytes.data + cut, bytes.length - cut);
        ck_assert_str_eq(states(), "dddd");
        ck_assert_uint_eq(visited, 9);
        whole_lines += bytes.data[cut] == '\n';
    }
    gf_buffer_free(&bytes);
}
END_TEST

static void check_damage(const struct gf_buffer *bytes, size_t from, size_t size, char filler)
{
    char *copy = gf_strdup(bytes->data);
    size_t to = GF_MIN(from + size, bytes->length), lines_hit = 1;

    for (size_t at = from; at + 1 < to; at++)
        lines_hit += copy[at] == '\n';
    memset(copy + from, filler, to - from);
    put_bytes(segment_path, O_TRUNC, copy, bytes->length);
    reload();
    free(copy);
    /* Text in place of the last newline passes for a torn line. */
    if (filler == 'X' && to == bytes->length)
        return;
    ck_assert_msg(visited == 9 - lines_hit && gf_history_damage(history),
                  "%zu records after damage to bytes %zu-%zu", visited, from, to);
}

START_TEST(damage_is_reported_and_costs_only_the_records_that_it_touches)
{
    struct gf_buffer bytes = small_journal();

    for (size_t from = 0; from < bytes.length; from++) {
        check_damage(&bytes, from, 1, 'X');
        check_damage(&bytes, from, 200, from % 2 ? 'X' : '\xff');
        check_damage(&bytes, from, 128, '\0');
    }
    gf_buffer_free(&bytes);
}
END_TEST

START_TEST(a_line_may_be_longer_than_any_read)
{
    enum { SIZE = 3 << 20 };
    char *text = gf_alloc(SIZE + 1, 1);
    size_t count;

    start(0);
    add((struct gf_record){
        GF_RECORD_ADDITION,
        .addition = {.source = 1, .name = "big", .text = memset(text, 'a', SIZE)}});
    load();
    ck_assert(strcmp(gf_run_additions(run, &count)->text, text) == 0);
    free(text);
}
END_TEST

UNIT_MAIN("history", no_journal_is_an_empty_one, sessions_and_passes_forget_what_they_should,
          done_depends_on_the_latest_repeats, marks_amend_tasks,
          sessions_and_additions_outlast_their_lines, attempts_stand_in_for_lost_records,
          an_absurd_id_is_damage, a_newer_format_is_refused_every_time,
          a_journal_cut_at_any_byte_opens_and_can_be_read_on,
          damage_is_reported_and_costs_only_the_records_that_it_touches,
          a_line_may_be_longer_than_any_read)
