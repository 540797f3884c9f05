#include "gpufarm/run/rundir.h"
#include "gpufarm/run/logs.h"
#include "run.h"

#define PACK "logs/1/node.pack"

static struct gf_log_reader *reader;
static struct gf_buffer text;

/* Keeps and frees a returned path, so that it can be compared in one expression. */
static const char *kept(char *path)
{
    gf_buffer_clear(&text);
    gf_buffer_add_text(&text, path ? path : err.text);
    free(path);
    return text.data;
}

START_TEST(run_directories_are_named_after_task_files)
{
    unsetenv("SLURM_ARRAY_TASK_ID");
    ck_assert_str_eq(kept(gf_run_dir_for("a/tasks.txt")), "a/tasks.txt.run");
    ck_assert_str_eq(kept(gf_run_dir_for("-")), "stdin.run");
    ck_assert_str_eq(kept(gf_run_dir_for("/dev/fd/63")), "stdin.run");
    setenv("SLURM_ARRAY_TASK_ID", "0", 1);
    ck_assert_str_eq(kept(gf_run_dir_for("tasks.txt")), "tasks.txt.0.run");
}
END_TEST

START_TEST(runs_are_found_by_either_name)
{
    enter_test_folder();
    unsetenv("SLURM_ARRAY_TASK_ID");
    put_text("a.run/journal/000001.jsonl", "");
    put_text("b[1].7.run/journal/000001.jsonl", "");
    put_text("c", "");
    ck_assert_str_eq(kept(gf_run_dir_find("a", &err)), "a.run");
    ck_assert_str_eq(kept(gf_run_dir_find("a.run/", &err)), "a.run");
    ASSERT_MENTIONS(kept(gf_run_dir_find("b[1]", &err)), "such as b[1].7.run");
    ASSERT_MENTIONS(kept(gf_run_dir_find("c", &err)), "c has not been run");
    ASSERT_MENTIONS(kept(gf_run_dir_find("d", &err)), "No such file");
    ASSERT_MENTIONS(kept(gf_run_dir_find(".", &err)), "not a run directory");
    setenv("SLURM_ARRAY_TASK_ID", "7", 1);
    ck_assert_str_eq(kept(gf_run_dir_find("b[1]", &err)), "b[1].7.run");
    ck_assert_str_eq(kept(gf_run_dir_find("a", &err)), "a.run");
}
END_TEST

START_TEST(a_series_is_listed_in_order_of_number)
{
    static const uint32_t rising[] = {1, 9, 10, 99999, 100000, 999999, 1000000};
    GF_AUTO_FREE gf_numbers listed = {0};

    enter_test_folder();
    for (size_t i = GF_COUNT(rising); i-- > 0;)
        put_text(kept(gf_series_path(RUN, GF_SEGMENTS, rising[i])), "");
    ck_assert_int_eq(gf_series_list(RUN, GF_SEGMENTS, &listed), 0);
    ck_assert_uint_eq(listed.count, GF_COUNT(rising));
    ck_assert_mem_eq(listed.items, rising, sizeof rising);
}
END_TEST

static const char *log_path(enum gf_log_mode mode, uint64_t serial)
{
    gf_buffer_clear(&text);
    gf_log_path(&text, mode, 1, serial, "node", 12, 3);
    return gf_buffer_text(&text);
}

START_TEST(log_folders_stay_small)
{
    ck_assert_str_eq(log_path(GF_LOGS_FILES, 1999), "logs/1/0/12.3.log");
    ck_assert_str_eq(log_path(GF_LOGS_FILES, 2000), "logs/1/1/12.3.log");
    ck_assert_str_eq(log_path(GF_LOGS_FILES, 10000000), "logs/1/more2/1000/12.3.log");
    ck_assert_str_eq(log_path(GF_LOGS_PACKED, 5000), PACK);
    ck_assert_str_eq(log_path(GF_LOGS_NONE, 0), "");
}
END_TEST

static bool print(const char *path, uint32_t id, const char *output)
{
    struct gf_log_name name = {path, id, 1};
    int fd = gf_log_open(RUN, &name);

    return gf_log_append(fd, &name, output, strlen(output)) == 0 && close(fd) == 0;
}

static void collect(void *buffer, const char *bytes, size_t size)
{
    gf_buffer_add(buffer, bytes, size);
}

static const char *printed(const char *path, uint32_t id, size_t limit)
{
    if (!reader)
        reader = gf_log_reader_create(RUN);
    gf_buffer_clear(&text);
    if (gf_log_read(reader, &(struct gf_log_name){path, id, 1}, limit, collect, &text, &err) < 0)
        return err.text;
    return gf_buffer_text(&text);
}

START_TEST(logs_of_both_kinds_read_alike)
{
    const char *paths[] = {"logs/1/0/1.1.log", PACK};

    enter_test_folder();
    for (size_t i = 0; i < GF_COUNT(paths); i++) {
        ck_assert_str_eq(printed(paths[i], 1, SIZE_MAX), "");
        ck_assert(print(paths[i], 1, "one ") && print(PACK, 2, "other"));
        ck_assert_str_eq(printed(paths[i], 1, SIZE_MAX), "one ");
        ck_assert(print(paths[i], 1, "\036gpufarm 2 1 1\ntwo"));
        ck_assert_str_eq(printed(paths[i], 1, SIZE_MAX), "one \036gpufarm 2 1 1\ntwo");
        ck_assert_str_eq(printed(paths[i], 1, 20), "e \036gpufarm 2 1 1\ntwo");
    }
    ck_assert_str_eq(printed(PACK, 2, SIZE_MAX), "otherother");
    ck_assert_str_eq(printed(PACK, 3, SIZE_MAX), "");
    ASSERT_MENTIONS(printed("logs/../../secret", 1, SIZE_MAX), "outside the run directory");
}
END_TEST

START_TEST(a_frame_cut_at_any_byte_harms_no_other)
{
    const char *frame = "\036gpufarm 2 1 10\n0123456789";
    size_t header = strlen(frame) - 10;

    enter_test_folder();
    for (size_t cut = 0; cut <= strlen(frame); cut++) {
        size_t kept_bytes = cut > header ? cut - header : 0;

        gf_log_reader_destroy(reader);
        reader = NULL;
        remove(RUN "/" PACK);
        ck_assert(print(PACK, 1, "before "));
        put_bytes(RUN "/" PACK, O_APPEND, frame, cut);
        ck_assert_uint_eq(strlen(printed(PACK, 2, SIZE_MAX)), kept_bytes);
        ck_assert(print(PACK, 1, "after"));
        ck_assert_str_eq(printed(PACK, 1, SIZE_MAX), "before after");
        ck_assert_uint_eq(strlen(printed(PACK, 2, SIZE_MAX)), kept_bytes);
    }
}
END_TEST

START_TEST(processes_share_a_pack)
{
    enum { WRITERS = 4, LINES = 500 };
    pid_t writers[WRITERS];

    enter_test_folder();
    for (int id = 0; id < WRITERS; id++) {
        if ((writers[id] = fork()) == 0) {
            for (int line = 0; line < LINES; line++)
                print(PACK, id, (char[]){(char)('a' + id), '\0'});
            _exit(0);
        }
    }
    for (int id = 0; id < WRITERS; id++) {
        ck_assert_int_eq(exit_code_of(writers[id]), 0);
        ck_assert_uint_eq(strspn(printed(PACK, id, SIZE_MAX), (char[]){(char)('a' + id), '\0'}),
                          LINES);
        ck_assert_uint_eq(text.length, LINES);
    }
}
END_TEST

UNIT_MAIN("rundir", run_directories_are_named_after_task_files, runs_are_found_by_either_name,
          a_series_is_listed_in_order_of_number, log_folders_stay_small,
          logs_of_both_kinds_read_alike, a_frame_cut_at_any_byte_harms_no_other,
          processes_share_a_pack)
