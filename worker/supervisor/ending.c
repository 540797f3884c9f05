/* How a task ends: its first process exits or is asked to stop, what still works in the background
 * is waited for, and what is left is ended. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "descendants.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/batch/batch.h"
#include "state.h"
#include "stop.h"
#include "tmux.h"

/* What a failed task leaves behind gets this long to finish. Leftovers get as long after TERM. */
#define STRAGGLER_US GF_SECOND

/* If Slurm is stopping the job, its own TERM may be on the way to the task, and one is enough. */
#define SLURM_SIGNAL_LAG_US (300 * GF_MILLISECOND)

static bool awaits_background(const struct task *task)
{
    return task->leader_ended && task->result.outcome == GF_OUTCOME_RUNNING;
}

static bool slurm_is_signalling(const struct worker *worker, int64_t now_us)
{
    return worker->slurm_continued_us && now_us - worker->slurm_continued_us < GF_SECOND;
}

/* The first failure stands. */
static void take_status(struct task *task, int status)
{
    if (task->status)
        return;
    task->status = status;
    task->result.exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : GF_UNKNOWN;
    task->result.signal = WIFEXITED(status) ? GF_UNKNOWN : WTERMSIG(status);
}

/* Fixes the outcome of a task that was not stopped. Whatever still runs is then a leftover. */
static void judge(struct worker *worker, int64_t now_us, int64_t leftovers_end_us)
{
    struct task *task = &worker->task;

    task->result.outcome = task->status == 0 ? GF_OUTCOME_DONE : GF_OUTCOME_FAILED;
    task->result.doubtful = worker->symptoms.catches_term || slurm_is_signalling(worker, now_us) ||
                            gf_is_stop_signal(gf_fatal_signal(task->status));
    task->due_us[TIMEOUT] = task->due_us[SAMPLE] = GF_NEVER;
    task->due_us[END_LEFTOVERS] = leftovers_end_us;
    task->due_us[KILL] = leftovers_end_us + STRAGGLER_US;
}

static void give_up_waiting(struct worker *worker, int64_t now_us)
{
    struct task *task = &worker->task;

    judge(worker, now_us, now_us);
    if (gf_background_is_all(&task->background)) {
        task->result.outcome = GF_OUTCOME_FAILED;
        task->cause = "all that it launched in the background sat idle, and was ended";
    }
}

static int64_t add_usage(struct gf_usage *usage, const struct rusage *more)
{
    int64_t cpu_us = (more->ru_utime.tv_sec + more->ru_stime.tv_sec) * GF_SECOND +
                     more->ru_utime.tv_usec + more->ru_stime.tv_usec;

    usage->cpu_us = GF_MAX(usage->cpu_us, 0) + cpu_us;
    usage->max_rss_bytes = GF_MAX(usage->max_rss_bytes, more->ru_maxrss * 1024);
    return cpu_us;
}

static void note_end(struct worker *worker, pid_t pid, int status, int64_t cpu_us, int64_t now_us)
{
    struct task *task = &worker->task;
    int64_t age_us = now_us - task->result.start_us;
    bool is_leader = pid == task->leader && !task->leader_ended;

    if (is_leader ||
        (task->result.outcome == GF_OUTCOME_RUNNING &&
         gf_background_note_end(&task->background, status, cpu_us, age_us, task->leader_ended))) {
        take_status(task, status);
        task->result.wall_us = age_us;
    } else if (task->stop) {
        task->result.wall_us = age_us;
    }
    task->leader_ended |= is_leader;
    if (is_leader && task->stop)
        task->due_us[ASK] = now_us;

    /* After a failure, what still computes may be a rank that spins for ever. */
    if (awaits_background(task) && task->status)
        judge(worker, now_us, now_us + STRAGGLER_US);
    else if (awaits_background(task) && is_leader)
        task->due_us[SAMPLE] = now_us;
}

static void conclude(struct worker *worker, int64_t now_us)
{
    struct task *task = &worker->task;
    int pane_code = task->tmux_folder ? gf_tmux_finish(task->tmux_folder) : 0;

    if (task->result.outcome == GF_OUTCOME_RUNNING) {
        if (task->background.intent.ends_in_launch)
            take_status(task, W_EXITCODE(pane_code, 0));
        judge(worker, now_us, now_us);
    }
    gf_stop_destroy(task->stop);
}

bool gf_ending_reap(struct worker *worker, int64_t now_us)
{
    struct rusage usage;
    int status;
    pid_t pid;

    while ((pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0)
        note_end(worker, pid, status, add_usage(&worker->task.result.usage, &usage), now_us);
    if (pid < 0)
        conclude(worker, now_us);
    return pid < 0;
}

void gf_task_stop(struct worker *worker, enum gf_outcome outcome, int64_t grace_us)
{
    struct task *task = &worker->task;
    int64_t now_us = gf_monotonic_us();

    if (awaits_background(task) && !gf_background_may_be_working(&task->background))
        give_up_waiting(worker, now_us);
    if (task->result.outcome == GF_OUTCOME_RUNNING) {
        task->result.outcome = outcome;
        task->due_us[TIMEOUT] = task->due_us[SAMPLE] = GF_NEVER;
        task->due_us[ASK] = now_us;
        if (outcome == GF_OUTCOME_INTERRUPTED && gf_batch_is_managed())
            task->due_us[ASK] += GF_MIN(SLURM_SIGNAL_LAG_US, grace_us / 4);
    }
    if (!task->killed)
        task->due_us[KILL] = GF_MIN(task->due_us[KILL], now_us + grace_us);
}

void gf_task_note_term(struct worker *worker)
{
    struct task *task = &worker->task;

    task->has_had_term = true;
    if (task->due_us[ASK] != GF_NEVER)
        task->due_us[ASK] = 0;
}

static void sample(struct worker *worker, int64_t now_us)
{
    struct task *task = &worker->task;
    int64_t wait_us = gf_background_sample(&task->background);

    if (gf_background_wants_card_reading(&task->background))
        gf_worker_tell(worker, GF_SIGNAL(GF_WORKER_ASK_CARD));
    if (wait_us == GF_NEVER)
        give_up_waiting(worker, now_us);
    else
        task->due_us[SAMPLE] = now_us + wait_us;
}

static void ask(struct task *task, int64_t now_us)
{
    int number = task->order.stop_signal;

    if (!task->stop)
        task->stop = gf_stop_begin(number, task->leader_ended ? 0 : task->leader,
                                   task->has_had_term && number == SIGTERM);
    if (task->has_had_term)
        gf_stop_note_term(task->stop);
    task->due_us[ASK] = gf_stop_tend(task->stop, task->leader_ended, now_us);
}

static void end_leftovers(struct worker *worker)
{
    worker->task.result.flags |= GF_FLAG_LEFTOVERS_KILLED;
    gf_background_name(&worker->leftovers);
    gf_descendants_signal(SIGTERM, 0);
    worker->task.due_us[END_LEFTOVERS] = GF_NEVER;
}

/* Repeats, since a process may fork between being listed and being killed. */
static void kill_all(struct worker *worker, int64_t now_us)
{
    struct task *task = &worker->task;

    if (!task->killed)
        task->due_us[GIVE_UP] = now_us + GF_UNKILLABLE_US;
    if (task->leader_ended && !task->killed)
        task->result.flags |= GF_FLAG_LEFTOVERS_KILLED;
    if (!task->leader_ended)
        kill(-task->leader, SIGKILL);
    gf_descendants_signal(SIGKILL, 0);
    task->killed = true;
    task->due_us[KILL] =
        now_us + 10 * GF_MILLISECOND + (GF_UNKILLABLE_US - (task->due_us[GIVE_UP] - now_us)) / 4;
}

void gf_ending_tend(struct worker *worker, int64_t now_us)
{
    struct task *task = &worker->task;

    if (now_us >= task->due_us[TIMEOUT])
        gf_task_stop(worker, GF_OUTCOME_TIMEOUT, worker->place.grace_us);
    if (now_us >= task->due_us[SAMPLE])
        sample(worker, now_us);
    if (now_us >= task->due_us[ASK])
        ask(task, now_us);
    if (now_us >= task->due_us[END_LEFTOVERS])
        end_leftovers(worker);
    if (now_us >= task->due_us[KILL])
        kill_all(worker, now_us);
}
