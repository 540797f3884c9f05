/* Every reason to end a run early, and the exit status that follows. */
#include <signal.h>
#include <stdlib.h>

#include "gpufarm/batch/batch.h"
#include "gpufarm/run/journal.h"
#include "housekeeper.h"
#include "state.h"

/* For the journal, the summary and a requeue, after the last task has gone. */
#define MAX_MARGIN_US (10 * GF_SECOND)

/* Leaves room for the grace, but never spends more than half of a short limit on stopping. */
void gf_stopping_set_deadline(struct gf_master *master)
{
    const struct gf_config *config = master->config;
    int64_t left_us = gf_batch_time_left_us(), now_us = gf_monotonic_us();

    if (config->time_limit_us)
        left_us = GF_MIN(left_us, config->start_us + config->time_limit_us - now_us);
    if (left_us == GF_NEVER)
        return;

    int64_t margin_us = GF_MIN(MAX_MARGIN_US, left_us / 10);
    int64_t lead_us = GF_MIN(config->terms.grace_us + margin_us, left_us / 2);

    master->stop_us = now_us + left_us - lead_us;
    master->last_grace_us = GF_MAX(lead_us - margin_us, 0);
}

/* Slurm does not count a suspension against the job's limit. */
void gf_stopping_suspended(struct gf_master *master, int64_t pause_us)
{
    if (master->stop_us != GF_NEVER && gf_batch_is_managed())
        master->stop_us += pause_us;
    if (master->sched)
        gf_scheduler_set_deadline(master->sched, master->now_us, master->stop_us);
}

/* Starts nothing more. Running tasks go on. */
static void halt(struct gf_master *master, const char *reason)
{
    if (master->stop_reason)
        return;
    master->stop_reason = gf_strdup(reason);
}

static void stop(struct gf_master *master, const char *reason, int64_t grace_us)
{
    size_t running = gf_scheduler_progress(master->sched).running;

    halt(master, reason);
    gf_console_clear(master);
    if (!master->stopping && running && !master->config->quiet)
        gf_say("stopping: %s. %zu running task%s %s to end", reason, running,
               running == 1 ? " has" : "s have", gf_show_duration(grace_us).text);
    master->stopping = true;
    gf_master_broadcast(master, GF_MESSAGE(GF_STOP, &grace_us, NULL));
}

void gf_stopping_signalled(struct gf_master *master, int rank, int signal_number)
{
    static const char *const names[] = {[SIGTERM] = "received SIGTERM",
                                        [SIGINT] = "received SIGINT",
                                        [SIGHUP] = "received SIGHUP",
                                        [SIGUSR1] = "received SIGUSR1",
                                        [SIGUSR2] = "received SIGUSR2"};
    bool impatient = signal_number == SIGINT && master->peers[rank].interrupted;

    master->peers[rank].interrupted |= signal_number == SIGINT;

    /* These two warn of the time limit. The others mean that someone wants the job gone. */
    master->may_requeue = (signal_number == SIGUSR1 || signal_number == SIGUSR2) &&
                          (master->may_requeue || !master->stopping);
    if (!master->signalled || impatient)
        stop(master, names[signal_number], impatient ? 0 : master->config->terms.grace_us);
    master->signalled = true;
}

void gf_stopping_trouble(struct gf_master *master, const char *text)
{
    if (master->broken)
        return;
    master->broken = true;
    gf_console_clear(master);
    gf_say("%s; no more tasks will start", text);
    halt(master, text);
}

void gf_stopping_review(struct gf_master *master)
{
    struct gf_progress progress = gf_scheduler_progress(master->sched);
    struct gf_error err;
    const char *lost_lock = gf_housekeeper_lost_lock(master->housekeeper);
    bool is_lost = lost_lock || gf_journal_is_gone(master->journal);

    if (lost_lock || (!master->broken && gf_journal_check(master->journal, &err) < 0))
        gf_stopping_trouble(master, lost_lock ? lost_lock : err.text);

    /* No result can be kept, and another farm may start the same tasks: there is no grace. */
    if (is_lost && !master->lost_run_dir)
        stop(master, master->stop_reason, 0);
    master->lost_run_dir = is_lost;
    if (master->stopping)
        return;
    if (master->config->fail_fast && gf_run_counts(master->plan.run)[GF_TASK_FAILED] &&
        !progress.checks) {
        stop(master, "a task failed, with --fail-fast", master->config->terms.grace_us);
    } else if (master->now_us >= master->stop_us) {
        master->may_requeue = true;
        stop(master, "the time limit is near", master->last_grace_us);
    }
}

int gf_stopping_exit_status(struct gf_master *master)
{
    const size_t *tasks = gf_run_counts(master->plan.run);

    if (tasks[GF_TASK_PENDING] && !master->stop_reason)
        gf_stopping_trouble(master, "no card is left that the remaining tasks can use");
    if (master->broken)
        return GF_EXIT_BROKEN;
    if (tasks[GF_TASK_PENDING] || master->keep_alive)
        return GF_EXIT_UNFINISHED;
    if (tasks[GF_TASK_STALE] && !master->plan.runs)
        return GF_EXIT_USAGE;
    return tasks[GF_TASK_FAILED] || tasks[GF_TASK_BLOCKED] || tasks[GF_TASK_CANCELLED] ||
                   tasks[GF_TASK_STALE]
               ? GF_EXIT_TASKS_FAILED
               : GF_EXIT_DONE;
}

void gf_stopping_requeue(struct gf_master *master)
{
    int used = gf_batch_restarts(), allowed = master->config->requeues;
    struct gf_error err;

    if (!allowed || !master->may_requeue || master->exit_status != GF_EXIT_UNFINISHED)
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
