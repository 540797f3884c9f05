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

    struct gf_buffer batch; /* the writer's own */

    pthread_mutex_t mutex; /* guards the rest, and is never held across a file operation */
    pthread_cond_t work_for_writer;
    pthread_cond_t work_for_syncer;
    struct gf_buffer kept; /* the file's bytes from 'kept_from' on */
    uint64_t kept_from;
    uint64_t cursor; /* the bytes before it are written */
    uint64_t synced;
    uint64_t failures; /* a write or sync does not count if this rose meanwhile */
    bool has_hole;     /* a failure may have dropped bytes that were no longer kept */
    bool writer_sleeps;
    bool urgent;
    bool closing;
};

static uint64_t end_of(const struct gf_journal *journal)
{
    return journal->kept_from + journal->kept.length;
}

/* The failure may have dropped whatever is not synced, so the writer goes back to that. */
static void note_failure(struct gf_journal *journal, int cause)
{
    journal->has_hole |= journal->synced < journal->kept_from;
    journal->cursor = journal->synced = GF_MAX(journal->synced, journal->kept_from);
    journal->failures++;
    pthread_cond_signal(&journal->work_for_writer);
    if (!journal->first_errno) {
        journal->first_errno = cause;
        eventfd_write(journal->wake_fd, 1);
    }
}

/* Copies what is unwritten, and forgets the bytes that need not or cannot be kept. */
static void take_batch(struct gf_journal *journal)
{
    size_t done = journal->cursor - journal->kept_from;
    uint64_t keep_from =
        done > MOST_KEPT_BYTES ? journal->cursor : GF_MAX(journal->synced, journal->kept_from);

    assert(journal->kept_from <= keep_from && keep_from <= journal->cursor);
    gf_buffer_clear(&journal->batch);
    gf_buffer_add(&journal->batch, gf_buffer_text(&journal->kept) + done,
                  journal->kept.length - done);
    gf_buffer_drop(&journal->kept, keep_from - journal->kept_from);
    journal->kept_from = keep_from;
}

/* Call it with the mutex, which it releases while it writes. Returns whether it succeeded. */
static bool write_batch(struct gf_journal *journal)
{
    uint64_t start = journal->cursor, end = end_of(journal), failures = journal->failures;
    bool urgent = journal->urgent;

    journal->urgent = false;
    take_batch(journal);
    pthread_mutex_unlock(&journal->mutex);

    bool succeeded = lseek(journal->fd, (off_t)start, SEEK_SET) >= 0 &&
                     gf_write_all(journal->fd, journal->batch.data, journal->batch.length) == 0;
    int cause = errno;

    if (succeeded)
        journal->written = end;
    if (succeeded && urgent)
        eventfd_write(journal->wake_fd, 1);
    pthread_mutex_lock(&journal->mutex);
    if (!succeeded) {
        journal->urgent |= urgent;
        note_failure(journal, cause);
    } else if (journal->failures == failures) {
        journal->cursor = end;
    }
    return succeeded;
}

/* While records keep coming the writer wakes itself, which costs the caller no system call. */
static void await_batch(struct gf_journal *journal, bool stuck)
{
    int64_t due_us = gf_monotonic_us() + (journal->first_errno ? RETRY_US : BATCH_US);

    while (!journal->closing && (stuck || !journal->urgent) && gf_monotonic_us() < due_us)
        gf_condition_wait(&journal->work_for_writer, &journal->mutex, due_us);
    journal->writer_sleeps = true;
    while (!journal->closing && !journal->urgent && journal->cursor == end_of(journal))
        pthread_cond_wait(&journal->work_for_writer, &journal->mutex);
    journal->writer_sleeps = false;
}

static void *run_writer(void *argument)
{
    struct gf_journal *journal = argument;

    pthread_mutex_lock(&journal->mutex);
    for (bool stuck = false; !journal->closing; stuck = !write_batch(journal))
        await_batch(journal, stuck);
    write_batch(journal); /* the last records, before a slow sync is waited for */
    pthread_mutex_unlock(&journal->mutex);
    return NULL;
}

/* Some file systems cannot sync a folder, and none is the worse for our trying. */
static void sync_folder(const char *path)
{
    GF_AUTO_CLOSE int fd = open(dirname(strdupa(path)), O_RDONLY | O_CLOEXEC);

    if (fd >= 0)
        fsync(fd);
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

/* Call it with the mutex, which it releases while it syncs. */
static void sync_written(struct gf_journal *journal)
{
    uint64_t target = journal->cursor, failures = journal->failures;
    bool is_due = target != journal->synced || journal->closing;

    pthread_mutex_unlock(&journal->mutex);
    look_for_file(journal);

    int cause = is_due && fdatasync(journal->fd) < 0 ? errno : 0;

    pthread_mutex_lock(&journal->mutex);
    if (cause && cause != EINVAL)
        note_failure(journal, cause);
    else if (journal->failures == failures)
        journal->synced = target;
}

static void *run_syncer(void *argument)
{
    struct gf_journal *journal = argument;

    sync_folder(journal->path);
    pthread_mutex_lock(&journal->mutex);
    while (!journal->closing)
        if (!gf_condition_wait(&journal->work_for_syncer, &journal->mutex,
                               gf_monotonic_us() + SYNC_US))
            sync_written(journal);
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
    gf_buffer_add(&journal->kept, journal->line.data, journal->line.length);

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
    pthread_mutex_lock(&journal->mutex);
    write_batch(journal);
    sync_written(journal);
    pthread_mutex_unlock(&journal->mutex);
    return journal->synced == end_of(journal) && !journal->has_hole && !journal->is_gone;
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
    gf_buffer_free(&journal->batch);
    free(journal->path);
    free(journal);
    return result;
}
