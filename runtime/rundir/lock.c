/* The lock belongs to whoever made the highest-numbered file in lock/. Taking it means creating the
 * next number exclusively, so of several successors exactly one wins, and nobody ever has to remove
 * or replace a file that may have just changed hands. The file's time is the holder's heartbeat.
 *
 * Deleting the run directory deletes that lock with it. The holder soon notices and ends its tasks.
 * Until it has, a second lock, which is in its host's kernel, keeps the directory's name taken. */
#include "gpufarm/run/lock.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/map.h"
#include "gpufarm/run/layout.h"
#include "succession.h"

#define MOST_CLOCK_SKEW_US (300 * GF_SECOND)
#define NAME_PATIENCE_US (10 * GF_SECOND)
#define MOUNT_ROOT 0x2000 /* STATX_ATTR_MOUNT_ROOT, which headers before Linux 5.8 lack */

struct gf_lock {
    char *run_dir;
    char real_path[PATH_MAX]; /* where 'run_dir' led when the lock was taken */
    int name_fd;              /* holds the lock on that path, or is -1 */
    struct gf_arena arena;
    struct gf_holder self;
    uint32_t number;
    int fd;
    ino_t inode;
};

/* The nearest folder above 'path' that this user cannot remove, where a lock outlasts any rm -r.
 * It is never "/" or beyond a mount, since jobs may have private folders of the same name. */
static int open_lasting_folder(char *path, size_t *length)
{
    struct statx status = {0};

    do
        statx(AT_FDCWD, path = dirname(path), 0, 0, &status);
    while (!(status.stx_attributes & MOUNT_ROOT) && strrchr(path, '/') != path &&
           access(strndupa(path, strrchr(path, '/') - path), W_OK) == 0);
    *length = strlen(path);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* Locks one byte of that folder, chosen by the rest of the path. A folder takes only shared locks,
 * so each farm sets its own and then looks for another's. Returns false if there is one. */
static bool take_name(struct gf_lock *lock)
{
    size_t length;

    assert(lock->name_fd < 0);
    lock->name_fd = open_lasting_folder(strdupa(lock->real_path), &length);

    struct flock byte = {.l_type = F_RDLCK,
                         .l_len = 1,
                         .l_start = (off_t)(gf_hash_text(lock->real_path + length, 0) >> 2)};

    fcntl(lock->name_fd, F_OFD_SETLK, &byte);
    byte.l_type = F_WRLCK;
    return fcntl(lock->name_fd, F_OFD_GETLK, &byte) < 0 || byte.l_type == F_UNLCK;
}

static void release_name(struct gf_lock *lock)
{
    if (lock->name_fd >= 0)
        close(lock->name_fd);
    lock->name_fd = -1;
}

static int fail_to_write(const struct gf_lock *lock, struct gf_error *err)
{
    return gf_fail(err, "cannot write to the run directory %s: %m; --run-dir chooses another",
                   lock->run_dir);
}

/* Returns 1 with the lock taken, 0 when another farm was quicker, or -1 with 'err' filled. */
static int claim(struct gf_lock *lock, uint32_t number, struct gf_error *err)
{
    GF_AUTO_FREE char *path = gf_series_path(lock->run_dir, GF_HOLDERS, number);
    struct stat status;

    lock->fd = gf_create_file(lock->run_dir, path, O_WRONLY | O_EXCL);
    if (lock->fd < 0)
        return errno == EEXIST ? 0 : fail_to_write(lock, err);

    bool written = gf_holder_write(lock->fd, &lock->self) == 0 && fstat(lock->fd, &status) == 0;
    int result = written ? 0 : fail_to_write(lock, err);

    /* If there is a higher number, this one was free only because that holder had removed it. */
    if (!written || gf_series_last(lock->run_dir, GF_HOLDERS) > number) {
        close(lock->fd);
        unlink(path);
        return result;
    }
    lock->number = number;
    lock->inode = status.st_ino;
    gf_series_remove_before(lock->run_dir, GF_HOLDERS, number, unlink);
    return 1;
}

/* Returns as claim does. A holder that was still named in the directory has been judged already. */
static int claim_vacancy(struct gf_lock *lock, const struct gf_holder_file *seen, bool may_wait,
                         struct gf_error *err)
{
    GF_AUTO_FREE char *folder = gf_format("%s/%s", lock->run_dir, GF_HOLDERS.folder);

    if (gf_make_folder(folder, 0777) < 0 || !realpath(lock->run_dir, lock->real_path))
        return fail_to_write(lock, err);
    if (take_name(lock) || (!may_wait && seen->holder.state == GF_HOLDING_HELD))
        return claim(lock, seen->number + 1, err);
    if (may_wait)
        return 0;
    return gf_fail(err,
                   "a farm on this host is still running in an earlier %s, which was "
                   "removed or replaced under it: end that farm first",
                   lock->run_dir);
}

static int take(struct gf_lock *lock, struct gf_error *err)
{
    int64_t deadline_us = gf_monotonic_us() + NAME_PATIENCE_US;

    for (;;) {
        struct gf_holder_file seen;
        enum gf_succession verdict =
            gf_succession_judge(lock->run_dir, &lock->self, &lock->arena, &seen);
        bool may_wait = gf_monotonic_us() < deadline_us;

        if (verdict == GF_LOCK_UNREADABLE)
            return gf_fail_errno(err, "cannot use %s as a run directory: cannot read %s/%s",
                                 lock->run_dir, lock->run_dir, GF_HOLDERS.folder);
        if (verdict == GF_LOCK_OCCUPIED)
            return gf_fail(
                err,
                "a farm is already running in %s, %s: wait for it, give it more tasks with "
                "gpufarm-ctl, or choose another --run-dir",
                lock->run_dir, gf_holder_describe(&seen.holder).text);

        int result = verdict == GF_LOCK_VACANT ? claim_vacancy(lock, &seen, may_wait, err) : 0;

        if (result)
            return result;
        release_name(lock);
        gf_sleep_us(GF_LOOK_US / 10);
    }
}

static void destroy(struct gf_lock *lock)
{
    release_name(lock);
    gf_arena_free(&lock->arena);
    free(lock->run_dir);
    free(lock);
}

struct gf_lock *gf_lock_acquire(const char *run_dir, const struct gf_lock_terms *terms,
                                struct gf_error *err)
{
    struct gf_lock *lock = gf_alloc(1, sizeof *lock);

    lock->run_dir = gf_strdup(run_dir);
    lock->name_fd = -1;
    lock->self = gf_holder_self(&lock->arena);
    lock->self.lease_us = terms->lease_us;
    lock->self.spans_hosts = terms->spans_hosts;
    if (take(lock, err) > 0)
        return lock;
    destroy(lock);
    return NULL;
}

int gf_lock_refresh(struct gf_lock *lock, struct gf_error *err)
{
    GF_AUTO_ARENA(arena);
    struct gf_holder_file seen;

    futimens(lock->fd, NULL);

    GF_AUTO_FREE char *path = realpath(lock->run_dir, NULL);
    int result = path ? gf_holder_read(lock->run_dir, &arena, &seen) : -1;

    /* Any other error is the file system's own trouble, which may pass. */
    bool is_gone = result < 0 ? errno == ENOENT || errno == ENOTDIR
                              : seen.number != lock->number || seen.inode != lock->inode ||
                                    strcmp(path, lock->real_path) != 0;

    if (result == 0 && seen.number > lock->number)
        return gf_fail(err, "another farm has taken this run over");
    return is_gone ? gf_fail(err, GF_GONE_FORMAT, lock->run_dir) : 0;
}

/* The file stays, since its number must not be used twice. */
void gf_lock_release(struct gf_lock *lock)
{
    if (!lock)
        return;
    lock->self.state = GF_HOLDING_FREE;
    gf_holder_write(lock->fd, &lock->self);
    close(lock->fd);
    destroy(lock);
}

static enum gf_life glance(const char *run_dir, int64_t *beat_us)
{
    GF_AUTO_ARENA(arena);
    struct gf_holder self = gf_holder_self(&arena);
    struct gf_holder_file seen;
    enum gf_life life = GF_LIFE_GONE;

    if (gf_holder_read(run_dir, &arena, &seen) < 0)
        life = errno == EACCES ? GF_LIFE_UNKNOWN : GF_LIFE_GONE;
    else if (seen.holder.state == GF_HOLDING_HELD)
        life = gf_holder_process(&seen.holder, &self);
    if (life == GF_LIFE_UNKNOWN && imaxabs(gf_unix_us() - seen.beat_us) < GF_FEW_BEATS_US)
        life = GF_LIFE_ALIVE;
    *beat_us = seen.beat_us;
    return life;
}

enum gf_life gf_lock_glance(const char *run_dir)
{
    int64_t beat_us;

    return glance(run_dir, &beat_us);
}

bool gf_lock_is_live(const char *run_dir)
{
    int64_t first_beat_us, beat_us, deadline_us = gf_monotonic_us() + GF_BEAT_US + 2 * GF_LOOK_US;
    enum gf_life life = glance(run_dir, &first_beat_us);

    if (imaxabs(gf_unix_us() - first_beat_us) > MOST_CLOCK_SKEW_US)
        return life == GF_LIFE_ALIVE;
    while (life == GF_LIFE_UNKNOWN && gf_monotonic_us() < deadline_us) {
        gf_sleep_us(GF_LOOK_US);
        life = glance(run_dir, &beat_us);
        if (life == GF_LIFE_UNKNOWN && beat_us != first_beat_us)
            return true;
    }
    return life == GF_LIFE_ALIVE;
}
