#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "gpufarm/run/history.h"
#include "gpufarm/run/journal.h"
#include "run.h"

#define SEGMENT RUN "/journal/000001.jsonl"

static struct gf_journal *journal;
static int wake_fd;
static uint32_t appended;

static _Atomic enum { SYNC_WORKS, SYNC_HANGS, SYNC_DROPS_DATA } disk;
static atomic_int syncs;

/* Stands in for the C library's, so that tests can play a slow disk, or NFS over its quota. */
int fdatasync(int fd)
{
    static off_t safe_bytes;
    struct stat status;

    fstat(fd, &status);
    syncs++;
    while (disk == SYNC_HANGS)
        gf_sleep_us(GF_MILLISECOND);
    if (disk == SYNC_DROPS_DATA && ftruncate(fd, safe_bytes) == 0) {
        errno = EDQUOT;
        return -1;
    }
    safe_bytes = status.st_size;
    return 0;
}

static void start(void)
{
    enter_test_folder();
    wake_fd = eventfd(0, EFD_NONBLOCK);
    journal = gf_journal_create(RUN, 1, wake_fd, &err);
    ck_assert_ptr_nonnull(journal);
}

static void append(int count)
{
    struct gf_record record = {GF_RECORD_TASK, .task.command = "true"};

    while (count--) {
        record.task.key = record.task.id = ++appended;
        gf_journal_append(journal, &record);
    }
}

static uint64_t flush(int count)
{
    append(count);
    return gf_journal_flush(journal);
}

static bool was_woken(void)
{
    return eventfd_read(wake_fd, &(eventfd_t){0}) == 0;
}

static void assert_all_on_file(void)
{
    struct gf_run *run = gf_run_create(false);
    struct gf_history *history = gf_history_create(run);

    ck_assert_int_eq(gf_history_load(history, RUN, &err), 0);
    ck_assert_pstr_eq(gf_history_damage(history), NULL);
    ck_assert_uint_eq(gf_run_counts(run)[GF_TASK_PENDING], appended);
    gf_history_destroy(history);
    gf_run_destroy(run);
}

static void finish(void)
{
    ck_assert_int_eq(gf_journal_close(journal, &err), 0);
    assert_all_on_file();
}

static void limit_file_size(rlim_t bytes)
{
    signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, RLIM_INFINITY}), 0);
}

START_TEST(records_are_written_and_synced_unasked)
{
    start();
    for (int burst = 0; burst < 3; burst++) {
        append(burst == 1 ? 150000 : 1);
        AWAIT(gf_journal_queued_bytes(journal) == 0);
        gf_sleep_us(20 * GF_MILLISECOND); /* lets the writer fall asleep */
    }
    assert_all_on_file();
    AWAIT(syncs > 0);
    ck_assert(!was_woken());
    finish();
}
END_TEST

START_TEST(a_segment_has_one_writer)
{
    start();
    ck_assert_ptr_null(gf_journal_create(RUN, 1, wake_fd, &err));
    ASSERT_MENTIONS(err.text, SEGMENT ": File exists");
    finish();
}
END_TEST

START_TEST(flushes_pass_a_hanging_sync)
{
    start();
    disk = SYNC_HANGS;
    append(1);
    AWAIT(syncs > 0);
    for (int i = 0; i < 100; i++) {
        uint64_t ticket = flush(1);

        AWAIT(was_woken());
        ck_assert_uint_eq(gf_journal_written(journal), ticket);
    }
    disk = SYNC_WORKS;
    finish();
}
END_TEST

START_TEST(a_write_that_stopped_in_mid_line_goes_on_from_there)
{
    start();
    limit_file_size(100001);
    append(5000);
    AWAIT(was_woken());
    ck_assert_int_eq(gf_journal_check(journal, &err), -1);
    ASSERT_MENTIONS(err.text, "cannot write " SEGMENT ": File too large");
    ck_assert_uint_gt(gf_journal_queued_bytes(journal), 0);

    uint64_t ticket = flush(10);

    limit_file_size(RLIM_INFINITY);
    AWAIT(was_woken());
    ck_assert_uint_eq(gf_journal_written(journal), ticket);
    finish();
}
END_TEST

START_TEST(what_a_failed_sync_dropped_is_written_again)
{
    start();
    append(100);
    AWAIT(syncs > 0);
    append(100);
    disk = SYNC_DROPS_DATA;
    append(100);
    AWAIT(gf_journal_check(journal, &err) < 0);
    ASSERT_MENTIONS(err.text, "quota");
    append(100);
    disk = SYNC_WORKS;
    finish();
}
END_TEST

START_TEST(what_a_failed_write_dropped_is_written_again)
{
    start();
    disk = SYNC_HANGS;

    uint64_t ticket = flush(1000);

    AWAIT(was_woken() && gf_journal_written(journal) == ticket);
    limit_file_size(ticket);
    ck_assert_int_eq(truncate(SEGMENT, 0), 0);
    flush(1);
    AWAIT(gf_journal_check(journal, &err) < 0);
    limit_file_size(RLIM_INFINITY);
    disk = SYNC_WORKS;
    finish();
}
END_TEST

START_TEST(closing_tells_of_lost_records)
{
    start();
    limit_file_size(100001);
    append(5000);
    ck_assert_int_eq(gf_journal_close(journal, &err), -1);
    ASSERT_MENTIONS(err.text, "File too large");
}
END_TEST

UNIT_MAIN("journal", records_are_written_and_synced_unasked, a_segment_has_one_writer,
          flushes_pass_a_hanging_sync, a_write_that_stopped_in_mid_line_goes_on_from_there,
          what_a_failed_sync_dropped_is_written_again, what_a_failed_write_dropped_is_written_again,
          closing_tells_of_lost_records)
