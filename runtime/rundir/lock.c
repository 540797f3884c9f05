/* The lock belongs to whoever made the highest-numbered file in lock/. Taking it means creating the
 * next number exclusively, so of several successors exactly one wins, and nobody ever has to remove
 * or replace a file that may have just changed hands. The file's time is the holder's heartbeat. */
#include "gpufarm/run/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/units.h"
#include "gpufarm/run/layout.h"
#include "holder.h"

#define BEAT_US GF_SECOND
#define FEW_BEATS_US (3 * BEAT_US)
#define LOOK_US (100 * GF_MILLISECOND)
#define STALL_US BEAT_US /* a look that takes longer shows that the file system is in trouble */
#define ENDING_STEP_US (8 * GF_SECOND)
#define MOST_CLOCK_SKEW_US (300 * GF_SECOND)
#define MOST_HOLDER_BYTES 4096

struct gf_lock {
    char *run_dir;
    struct gf_arena arena;
    struct gf_holder self;
    uint32_t number;
    int fd;
    ino_t inode;
};

/* The lock's latest file, at one moment. */
struct sighting {
    uint32_t number; /* 0 when there is none */
    struct gf_holder holder;
    bool legible;
    ino_t inode;
    int64_t beat_us; /* on the file server's clock */
};

/* What a would-be successor has learnt about one holder. */
struct watchdog {
    struct sighting first;
    int64_t earlier_silence_us; /* before the watchdog, by the file server's clock */
    int64_t watched_us;         /* without the time in which file operations stalled */
    int64_t steady_us;          /* since the latest stall */
    bool may_ask_about_job;
    int64_t next_question_us; /* of watched time */
    enum gf_life job;
    bool announced;
};

enum verdict { KEEP_WATCHING, VACANT, OCCUPIED, CHANGED_HANDS, UNREADABLE };

static int64_t modified_us(const struct stat *status)
{
    return status->st_mtim.tv_sec * GF_SECOND + status->st_mtim.tv_nsec / 1000;
}

/* Opening the file, unlike stat, makes an NFS client ask the server. */
static int read_holder(const char *path, struct gf_arena *arena, struct sighting *seen)
{
    struct gf_buffer line = {0};
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);

    if (fd < 0)
        return -1;

    ssize_t size = fstat(fd, &status) < 0
                       ? -1
                       : read(fd, gf_buffer_room(&line, MOST_HOLDER_BYTES), MOST_HOLDER_BYTES);
    int cause = errno;

    if (size >= 0) {
        gf_buffer_advance(&line, size);
        seen->legible = gf_holder_decode(&line, arena, &seen->holder);
        seen->inode = status.st_ino;
        seen->beat_us = modified_us(&status);
    }
    gf_buffer_free(&line);
    close(fd);
    errno = cause;
    return size < 0 ? -1 : 0;
}

/* Returns 0, or -1 with errno. The holder's strings live in 'arena'. */
static int look(const char *run_dir, struct gf_arena *arena, struct sighting *seen)
{
    enum { TRIES = 10 }; /* a successor may remove the file between the listing and the reading */

    for (int tries = TRIES; tries; tries--) {
        int64_t number = gf_series_last(run_dir, GF_HOLDERS);

        *seen = (struct sighting){.number = GF_MAX(number, 0), .holder.state = GF_HOLDING_FREE};
        if (number <= 0)
            return (int)number;

        char *path = gf_series_path(run_dir, GF_HOLDERS, seen->number);
        int result = read_holder(path, arena, seen), cause = errno;

        free(path);
        errno = cause;
        if (result == 0 || (cause != ENOENT && cause != ESTALE))
            return result;
    }
    return -1;
}

/* Touching the folder stamps it with the same clock as the heartbeat. */
static int64_t silence_so_far_us(const char *run_dir, const struct sighting *seen)
{
    char *path = gf_format("%s/%s", run_dir, GF_HOLDERS.folder);
    struct stat status;
    bool stamped = utimensat(AT_FDCWD, path, NULL, 0) == 0 && stat(path, &status) == 0;

    free(path);
    return stamped ? GF_MAX(modified_us(&status) - seen->beat_us, 0) : 0;
}

static int64_t silence_us(const struct watchdog *watchdog)
{
    return watchdog->earlier_silence_us + watchdog->watched_us;
}

static enum verdict judge_by_job(const struct gf_lock *lock, struct watchdog *watchdog,
                                 enum gf_life process)
{
    const struct gf_holder *holder = &watchdog->first.holder;

    if (watchdog->job != GF_LIFE_GONE && watchdog->watched_us >= watchdog->next_question_us) {
        watchdog->job = gf_batch_step_life(&holder->batch);
        watchdog->next_question_us = watchdog->watched_us + BEAT_US + watchdog->watched_us / 8;
    }
    if (watchdog->job == GF_LIFE_ALIVE && process != GF_LIFE_GONE)
        return watchdog->watched_us >= ENDING_STEP_US ? OCCUPIED : KEEP_WATCHING;

    /* Two clusters may share a name, and a shell may keep the variables of a job that is over. */
    bool is_certain = process == GF_LIFE_GONE || holder->batch.job == lock->self.batch.job ||
                      silence_us(watchdog) >= FEW_BEATS_US;

    return watchdog->job == GF_LIFE_GONE && is_certain ? VACANT : KEEP_WATCHING;
}

static enum verdict judge(const struct gf_lock *lock, struct watchdog *watchdog)
{
    const struct gf_holder *holder = &watchdog->first.holder;
    enum gf_life process = gf_holder_process(holder, &lock->self);

    if (process == GF_LIFE_ALIVE)
        return OCCUPIED;
    if (process == GF_LIFE_GONE && !holder->spans_hosts)
        return VACANT;
    if (!watchdog->watched_us) {
        watchdog->earlier_silence_us = silence_so_far_us(lock->run_dir, &watchdog->first);
        /* Sites may hide other users' jobs, and a hidden job looks like one that has ended. */
        watchdog->may_ask_about_job =
            holder->uid == lock->self.uid && gf_batch_reaches(&holder->batch);
    }

    enum verdict verdict =
        watchdog->may_ask_about_job ? judge_by_job(lock, watchdog, process) : KEEP_WATCHING;
    bool may_beat = process != GF_LIFE_GONE &&
                    (watchdog->steady_us < FEW_BEATS_US || watchdog->job == GF_LIFE_ALIVE);

    if (verdict == KEEP_WATCHING && !may_beat && silence_us(watchdog) >= holder->lease_us)
        return VACANT;
    return verdict;
}

/* Waits a moment, and sees whether the lock has stirred. */
static enum verdict look_again(const struct gf_lock *lock, struct watchdog *watchdog)
{
    struct gf_arena arena = {0};
    struct sighting now;
    int64_t start_us = gf_monotonic_us();

    gf_sleep_us(LOOK_US);

    int result = look(lock->run_dir, &arena, &now), cause = errno;
    int64_t took_us = gf_monotonic_us() - start_us;

    gf_arena_free(&arena);
    errno = cause;
    if (result < 0)
        return UNREADABLE;
    if (now.number != watchdog->first.number || now.legible != watchdog->first.legible ||
        now.holder.state == GF_HOLDING_FREE)
        return CHANGED_HANDS;
    watchdog->watched_us += took_us < STALL_US ? took_us : LOOK_US;
    watchdog->steady_us = took_us < STALL_US ? watchdog->steady_us + took_us : 0;
    return now.beat_us == watchdog->first.beat_us ? KEEP_WATCHING : OCCUPIED;
}

/* The caller frees it. */
static char *describe(const struct gf_holder *holder)
{
    struct gf_buffer text = {0};

    if (!holder->host)
        return gf_strdup("on an unknown host");
    gf_buffer_printf(&text, "on %s (process %d", holder->host, holder->pid);
    if (holder->batch.job >= 0)
        gf_buffer_printf(&text, ", Slurm job %" PRId64, holder->batch.job);
    if (holder->batch.job >= 0 && holder->batch.step >= 0)
        gf_buffer_printf(&text, ".%" PRId64, holder->batch.step);
    gf_buffer_add_char(&text, ')');
    return text.data;
}

static void announce_wait(const struct gf_lock *lock, struct watchdog *watchdog)
{
    int64_t left_us = watchdog->first.holder.lease_us - silence_us(watchdog);

    if (watchdog->announced || watchdog->watched_us < FEW_BEATS_US || left_us < BEAT_US ||
        watchdog->job == GF_LIFE_ALIVE)
        return;

    char *whom = describe(&watchdog->first.holder);

    gf_say("the farm %s that held %s has fallen silent; waiting up to %s, until its tasks must "
           "have ended",
           whom, lock->run_dir, gf_show_duration(left_us - left_us % GF_SECOND + GF_SECOND).text);
    watchdog->announced = true;
    free(whom);
}

/* Watches the latest holder, which is left in 'seen', until its fate is clear. */
static enum verdict await_verdict(struct gf_lock *lock, struct sighting *seen)
{
    if (look(lock->run_dir, &lock->arena, seen) < 0)
        return UNREADABLE;

    struct watchdog watchdog = {.first = *seen};
    enum verdict verdict = seen->holder.state == GF_HOLDING_FREE ? VACANT : judge(lock, &watchdog);

    while (verdict == KEEP_WATCHING) {
        verdict = look_again(lock, &watchdog);
        if (verdict == KEEP_WATCHING)
            verdict = judge(lock, &watchdog);
        if (verdict == KEEP_WATCHING)
            announce_wait(lock, &watchdog);
    }
    return verdict;
}

/* Closing a copy of the descriptor sends the line to an NFS server, and is free locally. */
static int write_holder(const struct gf_lock *lock)
{
    struct gf_buffer line = {0};

    gf_holder_encode(&lock->self, &line);

    bool written = lseek(lock->fd, 0, SEEK_SET) == 0 &&
                   gf_write_all(lock->fd, line.data, line.length) == 0 &&
                   close(fcntl(lock->fd, F_DUPFD_CLOEXEC, 0)) == 0;
    int cause = errno;

    gf_buffer_free(&line);
    errno = cause;
    return written ? 0 : -1;
}

/* Returns 1 with the lock taken, 0 when another farm was quicker, or -1 with 'err' filled. */
static int claim(struct gf_lock *lock, uint32_t number, struct gf_error *err)
{
    char *path = gf_series_path(lock->run_dir, GF_HOLDERS, number);
    struct stat status;
    int result = 0;

    lock->fd = gf_create_file(path, O_WRONLY | O_EXCL);
    if (lock->fd < 0 ? errno != EEXIST : write_holder(lock) < 0 || fstat(lock->fd, &status) < 0) {
        gf_fail_errno(err, "cannot write to the run directory %s", lock->run_dir);
        result = gf_fail(err, "%s; --run-dir chooses another", err->text);
    } else if (lock->fd >= 0 && gf_series_last(lock->run_dir, GF_HOLDERS) <= number) {
        /* Otherwise the number was free only because a later holder had tidied it away. */
        lock->number = number;
        lock->inode = status.st_ino;
        gf_series_remove_before(lock->run_dir, GF_HOLDERS, number, unlink);
        result = 1;
    }
    if (result != 1 && lock->fd >= 0) {
        close(lock->fd);
        unlink(path);
    }
    free(path);
    return result;
}

static int take(struct gf_lock *lock, struct gf_error *err)
{
    for (;;) {
        struct sighting seen;
        enum verdict verdict = await_verdict(lock, &seen);

        if (verdict == UNREADABLE)
            return gf_fail_errno(err, "cannot use %s as a run directory: cannot read %s/%s",
                                 lock->run_dir, lock->run_dir, GF_HOLDERS.folder);
        if (verdict == OCCUPIED) {
            char *whom = describe(&seen.holder);

            gf_fail(err,
                    "a farm is already running in %s, %s: wait for it, give it more tasks with "
                    "gpufarm-ctl, or choose another --run-dir",
                    lock->run_dir, whom);
            free(whom);
            return -1;
        }

        int claimed = verdict == VACANT ? claim(lock, seen.number + 1, err) : 0;

        if (claimed)
            return claimed;
    }
}

static void destroy(struct gf_lock *lock)
{
    gf_arena_free(&lock->arena);
    free(lock->run_dir);
    free(lock);
}

struct gf_lock *gf_lock_acquire(const char *run_dir, const struct gf_lock_terms *terms,
                                struct gf_error *err)
{
    struct gf_lock *lock = gf_alloc(1, sizeof *lock);

    lock->run_dir = gf_strdup(run_dir);
    lock->self = gf_holder_self(&lock->arena);
    lock->self.lease_us = terms->lease_us;
    lock->self.spans_hosts = terms->spans_hosts;
    if (take(lock, err) > 0)
        return lock;
    destroy(lock);
    return NULL;
}

bool gf_lock_refresh(struct gf_lock *lock)
{
    struct gf_arena arena = {0};
    struct sighting seen;

    futimens(lock->fd, NULL);

    /* Neither an error nor a folder that someone has removed is another farm. */
    bool is_ours = look(lock->run_dir, &arena, &seen) < 0 || !seen.number ||
                   (seen.number == lock->number && seen.inode == lock->inode);

    gf_arena_free(&arena);
    return is_ours;
}

/* The file stays, since its number must not be used twice. */
void gf_lock_release(struct gf_lock *lock)
{
    if (!lock)
        return;
    lock->self.state = GF_HOLDING_FREE;
    write_holder(lock);
    close(lock->fd);
    destroy(lock);
}

static enum gf_life glance(const char *run_dir, int64_t *beat_us)
{
    struct gf_arena arena = {0};
    struct gf_holder self = gf_holder_self(&arena);
    struct sighting seen;
    enum gf_life life = GF_LIFE_GONE;

    if (look(run_dir, &arena, &seen) == 0 && seen.holder.state == GF_HOLDING_HELD)
        life = gf_holder_process(&seen.holder, &self);
    if (life == GF_LIFE_UNKNOWN && imaxabs(gf_unix_us() - seen.beat_us) < FEW_BEATS_US)
        life = GF_LIFE_ALIVE;
    *beat_us = seen.beat_us;
    gf_arena_free(&arena);
    return life;
}

enum gf_life gf_lock_glance(const char *run_dir)
{
    int64_t beat_us;

    return glance(run_dir, &beat_us);
}

bool gf_lock_is_live(const char *run_dir)
{
    int64_t first_beat_us, beat_us, deadline_us = gf_monotonic_us() + BEAT_US + 2 * LOOK_US;
    enum gf_life life = glance(run_dir, &first_beat_us);

    if (imaxabs(gf_unix_us() - first_beat_us) > MOST_CLOCK_SKEW_US)
        return life == GF_LIFE_ALIVE;
    while (life == GF_LIFE_UNKNOWN && gf_monotonic_us() < deadline_us) {
        gf_sleep_us(LOOK_US);
        life = glance(run_dir, &beat_us);
        if (life == GF_LIFE_UNKNOWN && beat_us != first_beat_us)
            return true;
    }
    return life == GF_LIFE_ALIVE;
}
