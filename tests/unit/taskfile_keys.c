/* Which task is which. */
#include "gpufarm/base/map.h"
#include "gpufarm/tasks/twins.h"
#include "taskfile.h"

static uint64_t last_key(const char *text)
{
    const struct gf_task *tasks = accepted(text);

    return tasks[list->tasks.count - 1].key;
}

static bool depends_on(const char *line, const char *name, const char *first, const char *second)
{
    setenv(name, first, 1);

    uint64_t key = last_key(line);

    setenv(name, second, 1);
    return last_key(line) != key;
}

/* Journals hold these. If they change, every user's finished tasks run again. */
START_TEST(keys_never_change)
{
    setenv("MODEL", "b", 1);
    ck_assert_uint_eq(last_key("train"), 0xc4969fedfd3bdbcd);
    ck_assert_uint_eq(last_key("train\ntrain"), 0x5920f89cf8e6746b);
    ck_assert_uint_eq(last_key("#GPUFARM task dir=a/b\ntrain"), 0xf748811599c19312);
    ck_assert_uint_eq(last_key("#GPUFARM task dir=/a\ntrain"), 0x2bd816d5e23db816);
    ck_assert_uint_eq(last_key("train $MODEL '${MODEL}' $((MODEL))"), 0x34e1cf1e9e75c945);
    ck_assert_int_eq(add(1, "train"), 0);
    ck_assert_uint_eq(list->tasks.items[1].key, 0x6869b691e2eb4523);
}

START_TEST(only_the_command_and_its_directory_count)
{
    uint64_t key = last_key("a 1");

    ck_assert_uint_eq(last_key("b\n\nwait\n  a 1 & # note\r\n"), key);
    ck_assert_uint_eq(last_key("#GPUFARM task name=n gpus=2 tag.x=1 dir=.\na \\\n1"), key);
    ck_assert_uint_ne(last_key("a 2"), key);
    ck_assert_uint_ne(last_key("#GPUFARM task dir=d\na 1"), key);
    ck_assert_uint_eq(last_key("#GPUFARM task dir=d\na"), last_key("#GPUFARM task dir=./d/\na"));
    settings.origin = "../other";
    ck_assert_uint_ne(last_key("a 1"), key);
}

static int by_key(const void *left, const void *right)
{
    const struct gf_task *a = left, *b = right;

    return (a->key > b->key) - (a->key < b->key);
}

START_TEST(identical_lines_are_told_apart_by_occurrence)
{
    struct gf_buffer text = {0};

    ck_assert_uint_eq(last_key("a\na"), last_key("b\na\nc\na"));
    for (int i = 0; i < 3000; i++)
        gf_buffer_printf(&text, "a %d\n%s", i % 1000, i % 7 ? "" : "wait\n");
    accepted(text.data);
    ck_assert_int_eq(add(1, text.data), 0);
    qsort(list->tasks.items, list->tasks.count, sizeof *list->tasks.items, by_key);
    for (size_t i = 1; i < list->tasks.count; i++)
        ck_assert_uint_ne(list->tasks.items[i - 1].key, list->tasks.items[i].key);
    gf_buffer_free(&text);
}

START_TEST(named_variables_count)
{
    static const char *const lines[] = {"a $N", "a \"x${N:-1}\"", "a > $(b ${#N})", "sh -c 'a $N'",
                                        "a $((1 + N))"};

    for (size_t i = 0; i < GF_COUNT(lines); i++)
        ck_assert_msg(depends_on(lines[i], "N", "1", "2"), "%s", lines[i]);
    ck_assert(!depends_on("a N $NN $((1)) N # $N", "N", "1", "2"));
    ck_assert(depends_on("a $SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_ID", "1", "2"));
    ck_assert(depends_on("a $OMP_NUM_THREADS", "OMP_NUM_THREADS", "1", "2"));
}

START_TEST(variables_of_the_job_do_not_count)
{
    static const char *const names[] = {"SLURM_JOB_ID",    "SLURM_NNODES",         "PBS_NODEFILE",
                                        "GPUFARM_TASK_ID", "CUDA_VISIBLE_DEVICES", "TMPDIR",
                                        "MASTER_PORT",     "APPTAINER_TMPDIR",     "HOSTNAME"};

    for (size_t i = 0; i < GF_COUNT(names); i++) {
        char *line = gf_format("a $%s", names[i]);

        ck_assert_msg(!depends_on(line, names[i], "1", "2"), "%s", line);
        free(line);
    }
    ck_assert(!depends_on("a $W", "W", "/tmp/tmp.0123456789/a", "/tmp/tmp.abcdefghij/a"));
    ck_assert(depends_on("a $W", "W", "/tmp/tmp.0123456789/a", "/tmp/tmp.0123456789/b"));
}

static uint64_t key_in_job(const char *name, const char *job, const char *value)
{
    setenv(name, job, 1);
    setenv("W", value, 1);
    return last_key("a $W");
}

START_TEST(paths_of_the_job_do_not_count)
{
    static const char *const same[][5] = {
        {"SLURM_JOB_ID", "51234", "/s/u51234_x/d", "51240", "/s/u51240_x/d"},
        {"SLURM_JOB_ID", "3", "/s/3/d", "4", "/s/4/d"},
        {"SLURM_JOB_ID", "3", "/s/job3", "4", "/s/job4"},
        {"SLURM_JOB_ID", "3", "/s/try-3/run3", "4", "/s/try-3/run3"},
        {"SLURM_JOB_ID", "51234", "51234", "51240", "51234"},
        {"PBS_JOBID", "71234.head", "/s/71234.head", "71240.head", "/s/71240.head"},
        {"TMPDIR", "/local/x1", "/local/x1/d", "/local/y2", "/local/y2/d"},
    };

    for (size_t i = 0; i < GF_COUNT(same); i++)
        ck_assert_msg(key_in_job(same[i][0], same[i][1], same[i][2]) ==
                          key_in_job(same[i][0], same[i][3], same[i][4]),
                      "%s", same[i][2]);
    ck_assert_uint_ne(key_in_job("SLURM_JOB_ID", "51234", "/d/512345/a"),
                      key_in_job("SLURM_JOB_ID", "51234", "/d/512345/b"));
    ck_assert_uint_ne(key_in_job("TMPDIR", "/local/x", "/local/x/a"),
                      key_in_job("TMPDIR", "/local/x", "/local/x/b"));
}

/* A journal that knows its tasks by letters, in the order in which it first saw them. */
static struct gf_map letters;
static struct gf_past_tasks *past;
static bool records_traits = true; /* otherwise twins go by position, as they once did */

static bool has_letter(void *map, uint64_t key)
{
    return gf_map_get(map, key);
}

static char found[16];

/* Reads a file, records its tasks, and checks their letters unless 'expected' is NULL. */
static void expect_file(const char *text, const char *expected)
{
    memset(found, 0, sizeof found);
    past = past ? past : gf_past_tasks_create(has_letter, &letters);
    start_afresh();
    past_to_match = records_traits ? past : NULL;
    ck_assert_int_eq(add(0, text), 0);
    for (size_t i = 0; i < list->tasks.count; i++) {
        const struct gf_task *task = &list->tasks.items[i];

        if (!has_letter(&letters, task->key))
            gf_map_put(&letters, task->key, 'a' + letters.count);
        found[i] = (char)gf_map_get(&letters, task->key);
        gf_past_tasks_note(past, task->key, task->notes->name, task->notes->tags,
                           records_traits ? task->notes->traits : (struct gf_task_traits){0});
    }
    ck_assert_msg(!expected || strcmp(found, expected) == 0, "%s, not %s, for:\n%s", found,
                  expected, text);
}

/* The same for one command under each of some options, which are separated by |. */
static void expect_twins(const char *options, const char *expected)
{
    struct gf_buffer text = {0};
    char *copy = gf_strdup(options), *rest = copy;

    for (const char *own; (own = strsep(&rest, "|"));)
        gf_buffer_printf(&text, "#GPUFARM task %s\ntrain\n", own);
    expect_file(text.data, expected);
    gf_buffer_free(&text);
    free(copy);
}

static void forget_journal(void)
{
    gf_past_tasks_destroy(past);
    past = NULL;
    gf_map_free(&letters);
}

START_TEST(twins_keep_their_keys_through_edits)
{
    static const char *const stories[][8] = {
        {"gpus=2|gpus=4", "ab", "gpus=1|gpus=2|gpus=4", "cab", "gpus=4", "b", "gpus=2|", "ac"},
        {"gpus=2|gpus=4", "ab", "gpus=4|gpus=2", "ba", "gpus=1|gpus=2", "ca"},
        {"gpus=2", "a", "|gpus=2", "ba"},
        {"", "a", "gpus=2|gpus=1", "ba"},
        {"|", "ab", "cores=2||", "cab", "name=x|", "ba"},
        {"tag.s=1|tag.s=2", "ab", "tag.s=2|tag.s=3", "bc"},
        {"timeout=1h|timeout=2h", "ab", "timeout=3h|timeout=60m|timeout=2h", "cab"},
        {"name=x|name=y", "ab", "name=y", "b", "name=z|name=y gpus=2", "cb"},
        {"name=x|name=y", "ab", "name=z|name=x", "ca"},
        {"name=_1 gpus=2|name=_2 gpus=4", "ab", "name=_1|name=_2 gpus=2|name=_3 gpus=4", "cab"},
        /* Edits that make no new task. */
        {"gpus=2", "a", "gpus=4 name=x", "a", "", "a", "tag.s=1", "a"},
        {"gpus=2|gpus=4", "ab", "gpus=4 retries=1|gpus=2 timeout=1h", "ba"},
        {"gpus=2|gpus=4", "ab", "gpus=2 tag.s=1|gpus=4 tag.s=1", "ab"},
        {"gpus=2 name=x|gpus=4 name=y", "ab", "gpus=2 name=x|gpus=4 name=z", "ab"},
        {"name=x|name=y", "ab", "name=v|name=w", "ab"},
    };

    for (size_t i = 0; i < GF_COUNT(stories); i++) {
        for (size_t step = 0; step < 8 && stories[i][step]; step += 2) {
            expect_twins(stories[i][step], stories[i][step + 1]);
            expect_twins(stories[i][step], stories[i][step + 1]);
        }
        forget_journal();
    }
}

START_TEST(twins_are_told_apart_by_what_they_wait_for)
{
#define PARENTS "#GPUFARM task name=p\np\n#GPUFARM task name=q\nq\n"
    expect_file(PARENTS "#GPUFARM task after=q\ntest", "abc");
    expect_file(PARENTS "#GPUFARM task after=p\ntest\n#GPUFARM task after=q\ntest", "abdc");
    forget_journal();
}

START_TEST(a_journal_without_traits_keeps_its_tasks)
{
    static const char *const stories[][6] = {
        {"gpus=2||gpus=4", "abc", "gpus=2||gpus=4", "abc", "gpus=4|gpus=8|", "cdb"},
        {"name=x||tag.s=1", "abc", "name=x||tag.s=1", "abc", "|name=x", "ba"},
        {"name=x|name=y", "ab", "name=z|name=x|name=y", "cab", "name=y", "b"},
        {"tag.s=1|tag.s=2", "ab", "tag.s=0|tag.s=1|tag.s=2", "cab", "tag.s=1", "a"},
    };

    for (size_t i = 0; i < GF_COUNT(stories); i++) {
        for (size_t step = 0; step < 6; step += 2) {
            records_traits = step > 0;
            expect_twins(stories[i][step], stories[i][step + 1]);
        }
        forget_journal();
    }
}

START_TEST(an_unedited_file_keeps_its_keys_whatever_came_before)
{
    static const char *const choices[] = {"",          "",        "gpus=2",          "gpus=4",
                                          "retries=1", "tag.s=1", "gpus=2 retries=1"};
    struct gf_buffer options = {0};

    for (unsigned seed = 1; seed <= 2000; seed++) {
        unsigned state = seed;

        for (int edit = 0; edit < 6; edit++) {
            char first[sizeof found];

            gf_buffer_clear(&options);
            for (int i = 1 + rand_r(&state) % 4, name = rand_r(&state) % 4; i-- > 0;) {
                gf_buffer_add_text(&options, choices[rand_r(&state) % GF_COUNT(choices)]);
                if (rand_r(&state) % 3 == 0)
                    gf_buffer_printf(&options, " name=n%d", (name + i) % 4);
                gf_buffer_add_text(&options, i ? "|" : "");
            }
            records_traits = edit >= (int)seed % 4;
            expect_twins(options.data, NULL);
            records_traits = edit + 1 >= (int)seed % 4;
            memcpy(first, found, sizeof found);
            expect_twins(options.data, first);
            for (const char *letter = found; *letter; letter++)
                ck_assert(!strchr(letter + 1, *letter));
        }
        forget_journal();
    }
    gf_buffer_free(&options);
}

/* Runs a line in two jobs, the second with another value. */
static void expect_in_two_jobs(const char *const variable[3], const char *letter)
{
    char *line = gf_format("train $%s", variable[0]);

    setenv("SLURM_JOB_ID", "51234", 1);
    setenv(variable[0], variable[1], 1);
    expect_file(line, "a");
    setenv("SLURM_JOB_ID", "51240", 1);
    setenv(variable[0], variable[2], 1);
    expect_file(line, letter);
    unsetenv(variable[0]);
    forget_journal();
    free(line);
}

START_TEST(the_users_values_count_under_any_name)
{
    static const char *const own[][3] = {
        {"TEMP", "300", "350"},
        {"TEMP", "/tmp", "0.7"},
        {"TMP", "a", "b"},
        {"HOST", "db1", "db2"},
        {"DISPLAY", "on", "off"},
        {"JOB_ID", "1", "2"},
        {"NCPUS", "4", "8"},
        {"NSLOTS", "4", "8"},
        {"SSH_TARGET", "a", "b"},
        {"OUT", "/s/51234/small", "/s/51240/large"},
        {"ARGS", "--lr 1 --out /s/51234", "--lr 2 --out /s/51240"},
    };
    static const char *const jobs[][3] = {
        {"TEMP", "/local/a", "/local/b"},
        {"DISPLAY", ":0", "localhost:10.0"},
        {"JOB_ID", "51234", "51240"},
        {"HOST", "login1.site", "login1"},
        {"SSH_AUTH_SOCK", "a", "b"},
        {"OUT", "/s/n1/51234/x/51234.log", "/s/n2/51240/x/51240.log"},
        {"ARGS", "--job 51234", "--job 51240"},
    };

    setenv("SLURM_SUBMIT_HOST", "login1", 1);
    for (size_t i = 0; i < GF_COUNT(own); i++)
        expect_in_two_jobs(own[i], "b");
    for (size_t i = 0; i < GF_COUNT(jobs); i++)
        expect_in_two_jobs(jobs[i], "a");
}

START_TEST(a_value_that_was_not_recorded_is_taken_for_the_first_one_seen)
{
    static const char *const steps[][2] = {
        {"300", "ab"}, {"300", "ab"}, {"350", "cd"}, {"300", "ab"}};

    for (size_t i = 0; i < GF_COUNT(steps); i++) {
        records_traits = i > 0;
        setenv("TEMP", steps[i][0], 1);
        expect_file("md $TEMP\nmd $TEMP", steps[i][1]);
    }
    unsetenv("TEMP");
    expect_file("md $TEMP\nmd $TEMP", "ef");
    forget_journal();
}

UNIT_MAIN("taskfile_keys", keys_never_change, only_the_command_and_its_directory_count,
          identical_lines_are_told_apart_by_occurrence, named_variables_count,
          variables_of_the_job_do_not_count, paths_of_the_job_do_not_count,
          twins_keep_their_keys_through_edits, twins_are_told_apart_by_what_they_wait_for,
          an_unedited_file_keeps_its_keys_whatever_came_before,
          a_journal_without_traits_keeps_its_tasks, the_users_values_count_under_any_name,
          a_value_that_was_not_recorded_is_taken_for_the_first_one_seen)
