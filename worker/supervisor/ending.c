#include "ending.h"

#include <assert.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "background.h"
#include "descendants.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/system.h"
#include "gpufarm/batch/batch.h"
#include "gpufarm/worker/worker.h"
#include "stop.h"
#include "tmux.h"

/* What a failed task leaves behind gets this long to finish. Leftovers get as long after TERM. */
#define STRAGGLER_US GF_SECOND

/* If the batch system is stopping the job, its own TERM may be on the way, and one is enough. */
#define BATCH_TERM_LAG_US (300 * GF_MILLISECOND)

/* To suspend a job, it sends TSTP, which stops the task, and this much later STOP. */
#define BATCH_SUSPEND_LAG_US (2 * GF_SECOND)

#define TMUX_INTERVAL_US (250 * GF_MILLISECOND)

enum timer {
    REMIND_TMUX,
    TIMEOUT,
    SAMPLE, /* what outlives the first process */
    ASK,    /* the task to stop, or go on asking */
    END_LEFTOVERS,
    KILL,
    GIVE_UP, /* on what cannot be killed; set by the first KILL */
    TIMERS
};

struct gf_ending {
    FILE *agent;
    int64_t batch_cont_us; /* the batch system sends CONT just before it sends TERM */
    struct gf_buffer leftovers;

    struct gf_launched task;
    struct gf_verdict verdict;
    int64_t due_us[TIMERS]; /* or GF_NEVER */
    struct gf_background background;
    struct gf_stop *stop; /* once the task has been asked to */
    bool has_had_term;    /* from the batch system */
};

struct gf_ending *gf_ending_create(FILE *agent)
{
    struct gf_ending *ending = gf_alloc(1, sizeof *ending);

    ending->agent = agent;
    ending->verdict.is_over = true;
    return ending;
}

void gf_ending_begin(struct gf_ending *ending, const struct gf_launched *task)
{
    assert(ending->verdict.is_over && task->leader > 0);
    *ending =
        (struct gf_ending){ending->agent,
                           ending->batch_cont_us,
                           ending->leftovers,
                           *task,
                           .verdict.ended = GF_ENDED_UNSEEN(task->order.lease, task->start_us),
                           .background.intent = task->intent};
    ending->verdict.ended.outcome = GF_OUTCOME_RUNNING;
    for (int timer = 0; timer < TIMERS; timer++)
        ending->due_us[timer] = GF_NEVER;
    if (task->order.timeout_us)
        ending->due_us[TIMEOUT] = task->start_us + task->order.timeout_us;
    if (task->tmux_folder)
        ending->due_us[REMIND_TMUX] = task->start_us;
}

const struct gf_verdict *gf_ending_verdict(const struct gf_ending *ending)
{
    return &ending->verdict;
}

static bool is_undecided(const struct gf_ending *ending)
{
    return ending->verdict.ended.outcome == GF_OUTCOME_RUNNING;
}

static bool awaits_background(const struct gf_ending *ending)
{
    return ending->verdict.leader_ended && is_undecided(ending);
}

static void decide(struct gf_ending *ending, enum gf_outcome outcome)
{
    assert(is_undecided(ending) && outcome != GF_OUTCOME_RUNNING);
    ending->verdict.ended.outcome = outcome;
    ending->due_us[TIMEOUT] = ending->due_us[SAMPLE] = GF_NEVER;
}

/* The first failure stands. */
static void take_status(struct gf_verdict *verdict, int status)
{
    if (verdict->status)
        return;
    verdict->status = status;
    verdict->ended.exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : GF_UNKNOWN;
    verdict->ended.signal = WIFEXITED(status) ? GF_UNKNOWN : WTERMSIG(status);
}

/* Fixes the outcome of a task that was not stopped. Whatever still runs is then a leftover. */
static void judge(struct gf_ending *ending, int64_t now_us, int64_t leftovers_end_us)
{
    struct gf_verdict *verdict = &ending->verdict;

    decide(ending, verdict->status || verdict->cause ? GF_OUTCOME_FAILED : GF_OUTCOME_DONE);
    verdict->ended.doubtful =
        (ending->batch_cont_us && now_us - ending->batch_cont_us < GF_SECOND) ||
        gf_is_stop_signal(gf_fatal_signal(verdict->status));
    ending->due_us[END_LEFTOVERS] = leftovers_end_us;
    ending->due_us[KILL] = leftovers_end_us + STRAGGLER_US;
}

static void give_up_waiting(struct gf_ending *ending, int64_t now_us)
{
    if (gf_background_is_all(&ending->background))
        ending->verdict.cause = "all that it launched in the background sat idle, and was ended";
    judge(ending, now_us, now_us);
}

static int64_t add_usage(struct gf_usage *usage, const struct rusage *more)
{
    int64_t cpu_us = (more->ru_utime.tv_sec + more->ru_stime.tv_sec) * GF_SECOND +
                     more->ru_utime.tv_usec + more->ru_stime.tv_usec;

    usage->cpu_us = GF_MAX(usage->cpu_us, 0) + cpu_us;
    usage->max_rss_bytes = GF_MAX(usage->max_rss_bytes, more->ru_maxrss * 1024);
    return cpu_us;
}

static void note_exit(struct gf_ending *ending, pid_t pid, int status, int64_t cpu_us,
                      int64_t now_us)
{
    struct gf_verdict *verdict = &ending->verdict;
    int64_t age_us = now_us - ending->task.start_us;
    bool is_leader = pid == ending->task.leader && !verdict->leader_ended;
    bool counts = is_leader || (is_undecided(ending) &&
                                gf_background_note_end(&ending->background, status, cpu_us, age_us,
                                                       verdict->leader_ended));

    if (counts)
        take_status(verdict, status);
    if (counts || ending->stop)
        verdict->ended.wall_us = age_us;
    verdict->leader_ended |= is_leader;
    if (is_leader && ending->stop)
        ending->due_us[ASK] = now_us;

    /* After a failure, what still computes may be a rank that spins for ever. */
    if (awaits_background(ending) && verdict->status)
        judge(ending, now_us, now_us + STRAGGLER_US);
    else if (awaits_background(ending) && is_leader)
        ending->due_us[SAMPLE] = now_us;
}

void gf_ending_reap(struct gf_ending *ending, int64_t now_us)
{
    struct rusage usage;
    int status;
    pid_t pid;

    assert(!ending->verdict.is_over);
    while ((pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0)
        note_exit(ending, pid, status, add_usage(&ending->verdict.ended.usage, &usage), now_us);
    if (pid == 0)
        return;

    int pane_code = ending->task.tmux_folder ? gf_tmux_finish(ending->task.tmux_folder) : 0;

    if (is_undecided(ending) && ending->task.intent.ends_in_launch)
        take_status(&ending->verdict, W_EXITCODE(pane_code, 0));
    if (is_undecided(ending))
        judge(ending, now_us, now_us);
    gf_stop_destroy(ending->stop);
    ending->verdict.is_over = true;
}

void gf_ending_stop(struct gf_ending *ending, enum gf_outcome outcome, int64_t grace_us)
{
    int64_t now_us = gf_monotonic_us();

    assert(!ending->verdict.is_over);
    if (awaits_background(ending) && !gf_background_may_be_working(&ending->background))
        give_up_waiting(ending, now_us);
    if (is_undecided(ending)) {
        decide(ending, outcome);
        ending->due_us[ASK] = now_us;
        if (outcome == GF_OUTCOME_INTERRUPTED && gf_batch_is_managed())
            ending->due_us[ASK] += GF_MIN(BATCH_TERM_LAG_US, grace_us / 4);
    }
    if (ending->due_us[GIVE_UP] == GF_NEVER)
        ending->due_us[KILL] = GF_MIN(ending->due_us[KILL], now_us + grace_us);
}

void gf_ending_postpone(struct gf_ending *ending, int64_t pause_us)
{
    ending->verdict.ended.flags |= GF_FLAG_SUSPENDED;
    for (int timer = 0; timer < TIMERS; timer++)
        if (ending->due_us[timer] != GF_NEVER)
            ending->due_us[timer] += pause_us;
}

void gf_ending_note_batch_signal(struct gf_ending *ending, int signal_number, int64_t now_us)
{
    if (signal_number == SIGCONT) {
        ending->batch_cont_us = now_us;
    } else if (signal_number == SIGTSTP) {
        gf_ending_postpone(ending, BATCH_SUSPEND_LAG_US);
    } else if (signal_number == SIGTERM) {
        ending->has_had_term = true;
        if (ending->due_us[ASK] != GF_NEVER)
            ending->due_us[ASK] = now_us;
    }
}

void gf_ending_note_busy_card(struct gf_ending *ending)
{
    if (ending->verdict.leader_ended)
        gf_background_note_busy_card(&ending->background);
}

static void sample(struct gf_ending *ending, int64_t now_us)
{
    int64_t wait_us = gf_background_sample(&ending->background);

    if (gf_background_wants_card_reading(&ending->background))
        gf_message_write(ending->agent, GF_SIGNAL(GF_WORKER_ASK_CARD));
    if (wait_us == GF_NEVER)
        give_up_waiting(ending, now_us);
    else
        ending->due_us[SAMPLE] = now_us + wait_us;
}

static void ask(struct gf_ending *ending, int64_t now_us)
{
    int number = ending->task.order.stop_signal;
    bool leader_ended = ending->verdict.leader_ended;

    if (!ending->stop)
        ending->stop = gf_stop_begin(number, leader_ended ? 0 : ending->task.leader,
                                     ending->has_had_term && number == SIGTERM);
    ending->due_us[ASK] = gf_stop_tend(ending->stop, leader_ended, ending->has_had_term, now_us);
}

static void end_leftovers(struct gf_ending *ending)
{
    gf_buffer_clear(&ending->leftovers);
    gf_background_name(&ending->leftovers);
    ending->verdict.leftovers = ending->leftovers.length ? ending->leftovers.data : NULL;
    ending->verdict.ended.flags |= GF_FLAG_LEFTOVERS_KILLED;
    gf_descendants_signal(SIGTERM, 0);
    ending->due_us[END_LEFTOVERS] = GF_NEVER;
}

/* Repeats, ever more slowly, since a process may fork between being listed and being killed. */
static void kill_all(struct gf_ending *ending, int64_t now_us)
{
    if (ending->due_us[GIVE_UP] == GF_NEVER) {
        ending->due_us[GIVE_UP] = now_us + GF_UNKILLABLE_US;
        if (ending->verdict.leader_ended)
            ending->verdict.ended.flags |= GF_FLAG_LEFTOVERS_KILLED;
    }
    if (!ending->verdict.leader_ended)
        kill(-ending->task.leader, SIGKILL);
    gf_descendants_signal(SIGKILL, 0);

    int64_t tried_us = GF_UNKILLABLE_US - (ending->due_us[GIVE_UP] - now_us);

    ending->due_us[KILL] = now_us + 10 * GF_MILLISECOND + tried_us / 4;
}

int64_t gf_ending_tend(struct gf_ending *ending, int64_t now_us)
{
    int64_t next_us = GF_NEVER;

    assert(!ending->verdict.is_over);
    if (now_us >= ending->due_us[REMIND_TMUX]) {
        gf_tmux_remind();
        ending->due_us[REMIND_TMUX] = now_us + TMUX_INTERVAL_US;
    }
    if (now_us >= ending->due_us[TIMEOUT])
        gf_ending_stop(ending, GF_OUTCOME_TIMEOUT, ending->task.grace_us);
    if (now_us >= ending->due_us[SAMPLE])
        sample(ending, now_us);
    if (now_us >= ending->due_us[ASK])
        ask(ending, now_us);
    if (now_us >= ending->due_us[END_LEFTOVERS])
        end_leftovers(ending);
    if (now_us >= ending->due_us[KILL])
        kill_all(ending, now_us);
    if (now_us >= ending->due_us[GIVE_UP]) {
        ending->verdict.ended.flags |= GF_FLAG_UNKILLABLE;
        ending->verdict.is_over = true;
    }
    for (int timer = 0; timer < TIMERS; timer++)
        next_us = GF_MIN(next_us, ending->due_us[timer]);
    return next_us;
}
