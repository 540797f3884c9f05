#include "stopping.h"

#include <signal.h>
#include <stdlib.h>

#include "gpufarm/base/map.h"
#include "gpufarm/base/units.h"
#include "gpufarm/batch/batch.h"
#include "gpufarm/run/journal.h"
#include "housekeeper.h"
#include "peers.h"

/* For the journal, the summary and a requeue, after the last task has gone. */
#define MAX_MARGIN_US (10 * GF_SECOND)

struct gf_stopping {
    const struct gf_farm *farm;
    struct gf_course course;
    int64_t last_grace_us; /* what remains of the grace at the time limit */
    bool told_tasks;       /* to end */
    bool lost_run_dir;
    bool may_requeue;
    struct gf_map interrupted; /* the ranks that have had a first Ctrl-C */
};

struct gf_stopping *gf_stopping_create(const struct gf_farm *farm)
{
    struct gf_stopping *stopping = gf_alloc(1, sizeof *stopping);

    stopping->farm = farm;
    stopping->course = (struct gf_course){GF_NEVER, .keep_alive = farm->config->keep_alive};
    return stopping;
}

void gf_stopping_destroy(struct gf_stopping *stopping)
{
    gf_map_free(&stopping->interrupted);
    free(stopping->course.reason);
    free(stopping);
}

const struct gf_course *gf_stopping_course(const struct gf_stopping *stopping)
{
    return &stopping->course;
}

/* Leaves room for the grace, but never spends more than half of a short limit on stopping. */
void gf_stopping_set_deadline(struct gf_stopping *stopping)
{
    const struct gf_config *config = stopping->farm->config;
    int64_t left_us = gf_batch_time_left_us(), now_us = gf_monotonic_us();

    if (config->time_limit_us)
        left_us = GF_MIN(left_us, config->start_us + config->time_limit_us - now_us);
    if (left_us == GF_NEVER)
        return;

    int64_t margin_us = GF_MIN(MAX_MARGIN_US, left_us / 10);
    int64_t lead_us = GF_MIN(config->terms.grace_us + margin_us, left_us / 2);

    stopping->course.stop_us = now_us + left_us - lead_us;
    stopping->last_grace_us = GF_MAX(lead_us - margin_us, 0);
    gf_scheduler_set_deadline(stopping->farm->sched, now_us, stopping->course.stop_us);
}

/* The batch system does not count a suspension against the job's limit. */
void gf_stopping_suspended(struct gf_stopping *stopping, int64_t now_us, int64_t pause_us)
{
    if (stopping->course.stop_us == GF_NEVER || !gf_batch_is_managed())
        return;
    stopping->course.stop_us += pause_us;
    gf_scheduler_set_deadline(stopping->farm->sched, now_us, stopping->course.stop_us);
}

static void stop(struct gf_stopping *stopping, const char *reason, int64_t grace_us)
{
    const struct gf_farm *farm = stopping->farm;
    size_t running = gf_scheduler_progress(farm->sched).running;

    if (!stopping->course.reason)
        stopping->course.reason = gf_strdup(reason);
    if (!stopping->told_tasks && running && !farm->config->quiet)
        gf_say("stopping: %s. %zu running task%s %s to end", reason, running,
               running == 1 ? " has" : "s have",
               grace_us ? gf_show_duration(grace_us).text : "no time");
    stopping->told_tasks = true;
    gf_peers_broadcast(farm->peers, GF_MESSAGE(GF_STOP, &grace_us, NULL));
}

void gf_stopping_signalled(struct gf_stopping *stopping, int rank, int signal_number)
{
    static const char *const names[] = {[SIGTERM] = "received SIGTERM",
                                        [SIGINT] = "received SIGINT",
                                        [SIGHUP] = "received SIGHUP",
                                        [SIGUSR1] = "received SIGUSR1",
                                        [SIGUSR2] = "received SIGUSR2"};
    bool second_ctrl_c = signal_number == SIGINT && gf_map_get(&stopping->interrupted, rank);

    if (signal_number == SIGINT)
        gf_map_put(&stopping->interrupted, rank, true);

    /* These two warn of the time limit. The others mean that someone wants the job gone. */
    stopping->may_requeue = (signal_number == SIGUSR1 || signal_number == SIGUSR2) &&
                            (stopping->may_requeue || !stopping->told_tasks);
    if (!stopping->course.signalled || second_ctrl_c)
        stop(stopping, names[signal_number],
             second_ctrl_c ? 0 : stopping->farm->config->terms.grace_us);
    stopping->course.signalled = true;
}

void gf_stopping_steer(struct gf_stopping *stopping, bool paused, bool drain)
{
    stopping->course.paused = paused;
    stopping->course.keep_alive &= !drain;
}

void gf_stopping_trouble(struct gf_stopping *stopping, const char *text)
{
    if (!stopping->course.broken)
        gf_say("%s; no more tasks will start", text);
    stopping->course.broken = true;
    if (!stopping->course.reason)
        stopping->course.reason = gf_strdup(text);
}

void gf_stopping_review(struct gf_stopping *stopping, int64_t now_us)
{
    const struct gf_farm *farm = stopping->farm;
    bool failing = farm->config->fail_fast && gf_run_chosen_counts(farm->work->run)[GF_TASK_FAILED];
    const char *lost_lock = gf_housekeeper_lost_lock(farm->housekeeper);
    bool is_lost = lost_lock || gf_journal_is_gone(farm->journal);
    struct gf_error err;

    if (lost_lock || gf_journal_check(farm->journal, &err) < 0)
        gf_stopping_trouble(stopping, lost_lock ? lost_lock : err.text);

    /* No result can be kept, and another farm may start the same tasks: there is no grace. */
    if (is_lost && !stopping->lost_run_dir && stopping->course.reason) {
        stopping->lost_run_dir = true;
        stop(stopping, stopping->course.reason, 0);
    }

    /* With --fail-fast, nothing starts while the health check decides whose fault a failure is. */
    if (!stopping->told_tasks && failing && !gf_scheduler_progress(farm->sched).checks)
        stop(stopping, "a task failed, with --fail-fast", farm->config->terms.grace_us);
    if (!stopping->told_tasks && now_us >= stopping->course.stop_us) {
        stopping->may_requeue = true;
        stop(stopping, "the time limit is near", stopping->last_grace_us);
    }
    GF_APPLY(farm, now_us,
             stopping->course.reason || stopping->course.paused || failing ? GF_EVENT_PAUSED
                                                                           : GF_EVENT_RESUMED);
}

int gf_stopping_exit_status(struct gf_stopping *stopping)
{
    const struct gf_work *work = stopping->farm->work;
    const size_t *tasks = gf_run_chosen_counts(work->run);
    size_t unfinished = tasks[GF_TASK_PENDING] + tasks[GF_TASK_RUNNING];

    if (unfinished && !stopping->course.reason)
        gf_stopping_trouble(stopping, "no card is left that the remaining tasks can use");
    if (stopping->course.broken)
        return GF_EXIT_BROKEN;
    if (unfinished || stopping->course.keep_alive)
        return GF_EXIT_UNFINISHED;
    if (tasks[GF_TASK_STALE] && !work->runs)
        return GF_EXIT_USAGE;
    return tasks[GF_TASK_FAILED] || tasks[GF_TASK_BLOCKED] || tasks[GF_TASK_CANCELLED] ||
                   tasks[GF_TASK_STALE]
               ? GF_EXIT_TASKS_FAILED
               : GF_EXIT_DONE;
}

void gf_stopping_requeue(const struct gf_stopping *stopping)
{
    int used = gf_batch_restarts(), allowed = stopping->farm->config->requeues;
    struct gf_error err;

    if (!allowed || !stopping->may_requeue)
        return;
    if (!gf_batch_is_managed()) {
        gf_say("cannot requeue: this is not a Slurm job");
    } else if (used >= allowed) {
        gf_say("not requeued again: --requeue %d is used up", allowed);
    } else {
        gf_say("requeueing this job (%d of %d)", used + 1, allowed);
        if (gf_batch_requeue(&err) < 0)
            gf_say("%s", err.text);
    }
}
