/* Which task is which. */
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

UNIT_MAIN("taskfile_keys", keys_never_change, only_the_command_and_its_directory_count,
          identical_lines_are_told_apart_by_occurrence, named_variables_count,
          variables_of_the_job_do_not_count, paths_of_the_job_do_not_count)
