/* The caller queues lines, one thread writes them and another syncs, so that neither a slow write
 * nor a slow sync holds up the step before it. A ticket is the file offset of a record's end.
 *
 * NFS and Lustre may accept a write and report the full disk only at a later write or sync, having
 * dropped the data. So written bytes are kept until they are synced, and every retry puts the same
 * bytes at the same offset. */
#include "gpufarm/run/journal.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/run/layout.h"

#define BATCH_US (5 * GF_MILLISECOND)
#define RETRY_US (200 * GF_MILLISECOND)
#define SYNC_US (500 * GF_MILLISECOND)
#define MOST_KEPT_BYTES ((size_t)4 << 20)

struct gf_journal {
    char *path;
    int fd;
    int wake_fd;
    pthread_t writer;
    pthread_t syncer;
    _Atomic uint64_t written; /* never falls, even when bytes must be written again */
    atomic_int first_errno;
    atomic_bool is_gone;

    /* The caller's own. */
    struct gf_buffer line;
    uint64_t appended;

    /* The writer's own: the file's bytes from 'kept_from' on. Those before 'cursor' are written. */
    struct gf_buffer kept;
    uint64_t kept_from;
    uint64_t cursor;

    pthread_mutex_t mutex; /* guards the rest, and is never held across a file operation */
    pthread_cond_t work_for_writer;
    pthread_cond_t work_for_syncer;
    struct gf_buffer queue;
    uint64_t syncable; /* the cursor, as the syncer may see it */
    uint64_t synced;
    bool writer_sleeps;
    bool urgent;
    bool must_rewrite;
    uint64_t rewrites;
    bool has_hole; /* a failure may have dropped bytes that were no longer kept */
    bool closing;
};

static void note_failure(struct gf_journal *journal)
{
    if (atomic_compare_exchange_strong(&journal->first_errno, &(int){0}, errno))
        eventfd_write(journal->wake_fd, 1);
}

static bool has_unwritten(const struct gf_journal *journal)
{
    return journal->cursor < journal->kept_from + journal->kept.length;
}

/* Moves the queue behind the kept bytes, and forgets those that need not or cannot be kept. */
static void take_queue(struct gf_journal *journal)
{
    if (journal->must_rewrite) {
        journal->has_hole |= journal->synced < journal->kept_from;
        journal->cursor = GF_MAX(journal->synced, journal->kept_from);
        journal->syncable = journal->synced = journal->cursor;
        journal->must_rewrite = false;
        journal->rewrites++;
    }

    bool too_much = journal->cursor - journal->kept_from > MOST_KEPT_BYTES;
    uint64_t keep_from = too_much ? journal->cursor : GF_MAX(journal->synced, journal->kept_from);

    assert(journal->kept_from <= keep_from && keep_from <= journal->cursor);
    gf_buffer_drop(&journal->kept, keep_from - journal->kept_from);
    journal->kept_from = keep_from;
    gf_buffer_add(&journal->kept, journal->queue.data, journal->queue.length);
    gf_buffer_clear(&journal->queue);
}

static void write_kept(struct gf_journal *journal)
{
    while (has_unwritten(journal)) {
        size_t done = journal->cursor - journal->kept_from;
        ssize_t size = pwrite(journal->fd, journal->kept.data + done, journal->kept.length - done,
                              (off_t)journal->cursor);

        if (size < 0) {
            note_failure(journal);
            break;
        }
        journal->cursor += size;
    }
    if (journal->cursor > journal->written)
        journal->written = journal->cursor;
}

/* While records keep coming the writer wakes itself, which costs the caller no system call. */
static void await_batch(struct gf_journal *journal)
{
    bool stuck = has_unwritten(journal);
    int64_t due_us = gf_monotonic_us() + (stuck || journal->first_errno ? RETRY_US : BATCH_US);

    while (!journal->closing && (stuck || !journal->urgent) && gf_monotonic_us() < due_us)
        gf_condition_wait(&journal->work_for_writer, &journal->mutex, due_us);
    journal->writer_sleeps = true;
    while (!journal->closing && !stuck && !journal->queue.length && !journal->must_rewrite &&
           !journal->urgent)
        pthread_cond_wait(&journal->work_for_writer, &journal->mutex);
    journal->writer_sleeps = false;
}

static void *run_writer(void *argument)
{
    struct gf_journal *journal = argument;

    pthread_mutex_lock(&journal->mutex);
    for (await_batch(journal); !journal->closing; await_batch(journal)) {
        bool urgent = journal->urgent;

        journal->urgent = false;
        take_queue(journal);
        pthread_mutex_unlock(&journal->mutex);
        write_kept(journal);
        if (urgent && !has_unwritten(journal))
            eventfd_write(journal->wake_fd, 1);
        pthread_mutex_lock(&journal->mutex);
        journal->must_rewrite |= has_unwritten(journal);
        journal->urgent |= urgent && has_unwritten(journal);
        journal->syncable = journal->cursor;
    }

    /* The last records go to the kernel before a slow sync is waited for. */
    take_queue(journal);
    pthread_mutex_unlock(&journal->mutex);
    write_kept(journal);
    return NULL;
}

/* Some file systems cannot sync a folder, and none is the worse for our trying. */
static void sync_folder(const char *path)
{
    GF_AUTO_CLOSE int fd = open(dirname(strdupa(path)), O_RDONLY | O_CLOEXEC);

    if (fd >= 0)
        fsync(fd);
}

static bool sync_file(struct gf_journal *journal)
{
    if (fdatasync(journal->fd) == 0 || errno == EINVAL)
        return true;
    note_failure(journal);
    return false;
}

/* Writes to a deleted file succeed, so only its name can tell. */
static void look_for_file(struct gf_journal *journal)
{
    struct stat named, own;

    if (stat(journal->path, &named) < 0
            ? errno == ENOENT || errno == ENOTDIR
            : fstat(journal->fd, &own) == 0 && own.st_ino != named.st_ino)
        journal->is_gone = true;
}

static void *run_syncer(void *argument)
{
    struct gf_journal *journal = argument;

    sync_folder(journal->path);
    pthread_mutex_lock(&journal->mutex);
    for (;;) {
        int64_t due_us = gf_monotonic_us() + SYNC_US;

        while (!journal->closing && gf_monotonic_us() < due_us)
            gf_condition_wait(&journal->work_for_syncer, &journal->mutex, due_us);
        if (journal->closing)
            break;

        uint64_t target = journal->syncable, rewrites = journal->rewrites;
        bool is_due = !journal->must_rewrite && target != journal->synced;

        pthread_mutex_unlock(&journal->mutex);
        look_for_file(journal);

        bool failed = is_due && !sync_file(journal);

        pthread_mutex_lock(&journal->mutex);
        if (failed) {
            journal->must_rewrite = true;
            pthread_cond_signal(&journal->work_for_writer);
        } else if (!journal->must_rewrite && journal->rewrites == rewrites) {
            journal->synced = target;
        }
    }
    pthread_mutex_unlock(&journal->mutex);
    return NULL;
}

struct gf_journal *gf_journal_create(const char *run_dir, uint32_t number, int wake_fd,
                                     struct gf_error *err)
{
    GF_AUTO_FREE char *path = gf_series_path(run_dir, GF_SEGMENTS, number);
    int fd = gf_create_file(run_dir, path, O_WRONLY | O_EXCL);

    if (fd < 0) {
        gf_fail_errno(err, "cannot create %s", path);
        return NULL;
    }

    struct gf_journal *journal = gf_alloc(1, sizeof *journal);

    *journal = (struct gf_journal){.path = gf_strdup(path), .fd = fd, .wake_fd = wake_fd};
    pthread_mutex_init(&journal->mutex, NULL);
    gf_condition_init(&journal->work_for_writer);
    gf_condition_init(&journal->work_for_syncer);
    journal->writer = gf_start_thread(run_writer, journal);
    journal->syncer = gf_start_thread(run_syncer, journal);
    return journal;
}

void gf_journal_append(struct gf_journal *journal, const struct gf_record *record)
{
    gf_buffer_clear(&journal->line);
    gf_record_encode(record, &journal->line);
    journal->appended += journal->line.length;

    pthread_mutex_lock(&journal->mutex);
    gf_buffer_add(&journal->queue, journal->line.data, journal->line.length);

    bool wake = journal->writer_sleeps;

    journal->writer_sleeps = false;
    pthread_mutex_unlock(&journal->mutex);
    if (wake)
        pthread_cond_signal(&journal->work_for_writer);
}

uint64_t gf_journal_flush(struct gf_journal *journal)
{
    pthread_mutex_lock(&journal->mutex);
    journal->urgent = true;
    pthread_mutex_unlock(&journal->mutex);
    pthread_cond_signal(&journal->work_for_writer);
    return journal->appended;
}

uint64_t gf_journal_written(struct gf_journal *journal)
{
    return journal->written;
}

size_t gf_journal_queued_bytes(struct gf_journal *journal)
{
    return journal->appended - journal->written;
}

int gf_journal_check(struct gf_journal *journal, struct gf_error *err)
{
    int cause = journal->first_errno;

    if (journal->is_gone)
        return gf_fail(err, GF_GONE_FORMAT, journal->path);
    return cause ? gf_fail(err, "cannot write %s: %s", journal->path, strerror(cause)) : 0;
}

bool gf_journal_is_gone(struct gf_journal *journal)
{
    return journal->is_gone;
}

/* Ends the threads, and writes again whatever their last write or sync has lost. */
static bool finish_writing(struct gf_journal *journal)
{
    pthread_mutex_lock(&journal->mutex);
    journal->closing = true;
    pthread_cond_signal(&journal->work_for_writer);
    pthread_cond_signal(&journal->work_for_syncer);
    pthread_mutex_unlock(&journal->mutex);
    pthread_join(journal->writer, NULL);
    pthread_join(journal->syncer, NULL);
    journal->must_rewrite |= has_unwritten(journal);
    take_queue(journal);
    write_kept(journal);
    look_for_file(journal);
    return sync_file(journal) && !has_unwritten(journal) && !journal->has_hole && !journal->is_gone;
}

int gf_journal_close(struct gf_journal *journal, struct gf_error *err)
{
    if (!journal)
        return 0;

    int result = finish_writing(journal) ? 0 : gf_journal_check(journal, err);

    close(journal->fd);
    pthread_cond_destroy(&journal->work_for_writer);
    pthread_cond_destroy(&journal->work_for_syncer);
    pthread_mutex_destroy(&journal->mutex);
    gf_buffer_free(&journal->line);
    gf_buffer_free(&journal->kept);
    gf_buffer_free(&journal->queue);
    free(journal->path);
    free(journal);
    return result;
}
