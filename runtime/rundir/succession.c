#include "succession.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/units.h"
#include "gpufarm/run/layout.h"

#define STALL_US GF_BEAT_US /* a look that takes longer means a stalled file system */
#define ENDING_STEP_US (8 * GF_SECOND)

/* What a would-be successor has learnt about one holder. */
struct watchdog {
    const char *run_dir;
    const struct gf_holder *self;
    struct gf_holder_file first;
    int64_t earlier_silence_us; /* before the watch began, by the file server's clock */
    int64_t watched_us;         /* without the time in which file operations stalled */
    int64_t steady_us;          /* since the latest stall */
    bool may_ask_about_job;
    int64_t next_question_us; /* of watched time */
    enum gf_life job;
    bool announced;
};

/* Touching the folder stamps it with the same clock as the heartbeat. */
static int64_t silence_so_far_us(const char *run_dir, const struct gf_holder_file *seen)
{
    GF_AUTO_FREE char *path = gf_format("%s/%s", run_dir, GF_HOLDERS.folder);
    struct stat status;
    bool stamped = utimensat(AT_FDCWD, path, NULL, 0) == 0 && stat(path, &status) == 0;

    return stamped ? GF_MAX(gf_timespec_us(status.st_mtim) - seen->beat_us, 0) : 0;
}

static int64_t silence_us(const struct watchdog *watchdog)
{
    return watchdog->earlier_silence_us + watchdog->watched_us;
}

static enum gf_succession judge_by_job(struct watchdog *watchdog, enum gf_life process)
{
    const struct gf_holder *holder = &watchdog->first.holder;

    if (watchdog->job != GF_LIFE_GONE && watchdog->watched_us >= watchdog->next_question_us) {
        watchdog->job = gf_batch_step_life(&holder->batch);
        watchdog->next_question_us = watchdog->watched_us + GF_BEAT_US + watchdog->watched_us / 8;
    }
    if (watchdog->job == GF_LIFE_ALIVE && process != GF_LIFE_GONE)
        return watchdog->watched_us >= ENDING_STEP_US ? GF_LOCK_OCCUPIED : GF_LOCK_UNDECIDED;

    /* Two clusters may share a name, and a shell may keep the variables of a job that is over. */
    bool is_certain = process == GF_LIFE_GONE || holder->batch.job == watchdog->self->batch.job ||
                      silence_us(watchdog) >= GF_FEW_BEATS_US;

    return watchdog->job == GF_LIFE_GONE && is_certain ? GF_LOCK_VACANT : GF_LOCK_UNDECIDED;
}

static enum gf_succession judge(struct watchdog *watchdog)
{
    const struct gf_holder *holder = &watchdog->first.holder;
    enum gf_life process = gf_holder_process(holder, watchdog->self);

    if (process == GF_LIFE_ALIVE)
        return GF_LOCK_OCCUPIED;
    if (process == GF_LIFE_GONE && !holder->spans_hosts)
        return GF_LOCK_VACANT;
    if (!watchdog->watched_us) {
        watchdog->earlier_silence_us = silence_so_far_us(watchdog->run_dir, &watchdog->first);
        /* Sites may hide other users' jobs, and a hidden job looks like one that has ended. */
        watchdog->may_ask_about_job =
            holder->uid == watchdog->self->uid && gf_batch_reaches(&holder->batch);
    }

    enum gf_succession verdict =
        watchdog->may_ask_about_job ? judge_by_job(watchdog, process) : GF_LOCK_UNDECIDED;
    bool may_beat = process != GF_LIFE_GONE &&
                    (watchdog->steady_us < GF_FEW_BEATS_US || watchdog->job == GF_LIFE_ALIVE);

    if (verdict == GF_LOCK_UNDECIDED && !may_beat && silence_us(watchdog) >= holder->lease_us)
        return GF_LOCK_VACANT;
    return verdict;
}

/* Waits a moment, and sees whether the lock has been touched or has changed hands. */
static enum gf_succession look_again(struct watchdog *watchdog)
{
    GF_AUTO_ARENA(arena);
    struct gf_holder_file now;
    int64_t start_us = gf_monotonic_us();

    gf_sleep_us(GF_LOOK_US);
    if (gf_holder_read(watchdog->run_dir, &arena, &now) < 0)
        return GF_LOCK_UNREADABLE;
    if (now.number != watchdog->first.number || now.legible != watchdog->first.legible ||
        now.holder.state == GF_HOLDING_FREE)
        return GF_LOCK_CHANGED_HANDS;

    int64_t took_us = gf_monotonic_us() - start_us;

    watchdog->watched_us += took_us < STALL_US ? took_us : GF_LOOK_US;
    watchdog->steady_us = took_us < STALL_US ? watchdog->steady_us + took_us : 0;
    return now.beat_us == watchdog->first.beat_us ? GF_LOCK_UNDECIDED : GF_LOCK_OCCUPIED;
}

static void announce_wait(struct watchdog *watchdog)
{
    int64_t left_us = watchdog->first.holder.lease_us - silence_us(watchdog);

    if (watchdog->announced || watchdog->watched_us < GF_FEW_BEATS_US || left_us < GF_BEAT_US ||
        watchdog->job == GF_LIFE_ALIVE)
        return;
    gf_say("the farm %s that held %s has fallen silent; waiting up to %s, until its tasks must "
           "have ended",
           gf_holder_describe(&watchdog->first.holder).text, watchdog->run_dir,
           gf_show_duration(left_us - left_us % GF_SECOND + GF_SECOND).text);
    watchdog->announced = true;
}

enum gf_succession gf_succession_judge(const char *run_dir, const struct gf_holder *self,
                                       struct gf_arena *arena, struct gf_holder_file *seen)
{
    if (gf_holder_read(run_dir, arena, seen) < 0)
        return GF_LOCK_UNREADABLE;

    struct watchdog watchdog = {.run_dir = run_dir, .self = self, .first = *seen};
    enum gf_succession verdict =
        seen->holder.state == GF_HOLDING_FREE ? GF_LOCK_VACANT : judge(&watchdog);

    while (verdict == GF_LOCK_UNDECIDED) {
        verdict = look_again(&watchdog);
        if (verdict == GF_LOCK_UNDECIDED)
            verdict = judge(&watchdog);
        if (verdict == GF_LOCK_UNDECIDED)
            announce_wait(&watchdog);
    }
    return verdict;
}
