/* One task: its start, what is observed while it runs, and the report of its end. */
#include <sys/ioctl.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/tasks/scripts.h"
#include "gpufarm/worker/spawn.h"
#include "gpufarm/worker/warm.h"
#include "state.h"
#include "tmux.h"

/* Tasks that are shorter than this are never looked at. Looks then grow rarer. */
#define FIRST_LOOK_US (3 * GF_MILLISECOND)
#define MAX_LOOK_INTERVAL_US GF_SECOND

static void report(struct worker *worker)
{
    struct gf_error err;
    const char *scripts = worker->hasher.versions.length ? worker->hasher.versions.data : NULL;
    const char *leftovers = worker->leftovers.length ? worker->leftovers.data : NULL;

    if (gf_output_collect(&worker->output, false, &err) < 0)
        gf_worker_complain(worker, &err);

    /* The agent would send a leaving worker another task. It learns of this one from the exit. */
    if (!worker->leaving || worker->task.result.outcome != GF_OUTCOME_INTERRUPTED)
        gf_worker_tell(worker, GF_MESSAGE(GF_WORKER_ENDED, &worker->task.result, scripts,
                                          worker->cold_reason.data, worker->task.cause, leftovers));
    worker->task.leader = 0;
}

static pid_t start_with_tmux(struct worker *worker, struct gf_spawn spawn, struct gf_error *err)
{
    struct gf_env env;

    gf_env_init(&env, worker->env.entries.items);
    worker->task.tmux_folder = gf_tmux_prepare(&env);
    spawn.env = &env;

    pid_t pid = gf_spawn(worker->spawner, &spawn, err);

    gf_env_free(&env);
    return pid;
}

static pid_t launch(struct worker *worker, const struct gf_message *message, struct gf_error *err)
{
    struct task *task = &worker->task;
    const struct gf_intent *intent = &task->background.intent;
    pid_t sleeper = worker->sleeper;

    worker->sleeper = 0;
    gf_export_task(&worker->env, message);
    if (gf_output_prepare(&worker->output, err) < 0)
        return -1;

    struct gf_spawn spawn = {message->texts[GF_ORDER_COMMAND], message->texts[GF_ORDER_DIR],
                             &worker->env, worker->output.write_fd, intent};

    if (sleeper && gf_warm_release(worker->spawner, &spawn, sleeper, &worker->cold_reason)) {
        task->result.flags |= GF_FLAG_WARM;
        return sleeper;
    }
    task->result.start_us = gf_monotonic_us();
    return intent->uses_tmux ? start_with_tmux(worker, spawn, err)
                             : gf_spawn(worker->spawner, &spawn, err);
}

static void reset(struct worker *worker, const struct gf_message *message)
{
    const struct gf_order *order = message->body;
    const char *command = message->texts[GF_ORDER_COMMAND], *dir = message->texts[GF_ORDER_DIR];
    struct task *task = &worker->task;

    gf_symptoms_reset(&worker->symptoms);
    gf_buffer_clear(&worker->leftovers);
    gf_buffer_clear(&worker->hasher.paths);
    gf_buffer_clear(&worker->hasher.versions);
    gf_scripts_named(command, dir, &worker->hasher.paths);

    struct gf_intent intent = gf_intent_read(command, dir, gf_buffer_text(&worker->hasher.paths));

    *task = (struct task){.order = *order,
                          .result = GF_ENDED_UNSEEN(order->lease, gf_monotonic_us()),
                          .background.intent = intent};
    task->result.has_output = false;
    for (int step = 0; step < STEPS; step++)
        task->due_us[step] = GF_NEVER;
}

void gf_task_begin(struct worker *worker, const struct gf_message *message)
{
    struct task *task = &worker->task;
    struct gf_error err;

    reset(worker, message);
    task->leader = launch(worker, message, &err);
    if (task->leader < 0) {
        gf_worker_complain(worker, &err);
        report(worker);
        return;
    }
    task->result.outcome = GF_OUTCOME_RUNNING;
    task->cause = gf_spawner_failure(worker->spawner);
    task->due_us[LOOK] = task->result.start_us + FIRST_LOOK_US;
    task->due_us[ROUND] = task->result.start_us + GF_FIRST_ROUND_US;
    if (task->order.timeout_us)
        task->due_us[TIMEOUT] = task->result.start_us + task->order.timeout_us;
}

void gf_task_take_output(struct worker *worker)
{
    const struct gf_order *order = &worker->task.order;

    gf_buffer_clear(&worker->scratch);
    gf_log_path(&worker->scratch, worker->place.logs, worker->place.session, order->serial,
                worker->host, order->task_id, order->attempt);
    gf_output_copy(
        &worker->output, worker->run_dir,
        &(struct gf_log_name){gf_buffer_text(&worker->scratch), order->task_id, order->attempt});
    worker->task.result.has_output = true;
}

static void *hash_scripts(void *argument)
{
    struct hasher *hasher = argument;

    gf_scripts_hash(hasher->cache, hasher->paths.data, &hasher->versions);
    return NULL;
}

static void finish(struct worker *worker)
{
    struct task *task = &worker->task;
    struct hasher *hasher = &worker->hasher;
    int unread = 0;

    if (!task->result.has_output && ioctl(worker->output.read_fd, FIONREAD, &unread) == 0 && unread)
        gf_task_take_output(worker);
    if (task->rounds.left_cores)
        task->result.flags |= GF_FLAG_WRONG_CORES;
    task->result.usage.max_rss_bytes =
        GF_MAX(task->result.usage.max_rss_bytes, task->rounds.memory.peak_bytes);
    if (task->result.outcome == GF_OUTCOME_FAILED) {
        gf_buffer_clear(&worker->scratch);
        if (task->result.has_output)
            gf_output_tail(&worker->output, &worker->scratch);
        task->result.flags |=
            gf_symptoms_diagnose(&worker->symptoms, task->status, &worker->scratch);
    }
    if (hasher->started)
        pthread_join(hasher->thread, NULL);
    else if (hasher->paths.length)
        hash_scripts(hasher);
    hasher->started = false;

    struct gf_message next;
    bool chained = task->result.outcome == GF_OUTCOME_DONE && !worker->leaving &&
                   gf_monotonic_us() < worker->expiry_us &&
                   gf_message_next(&worker->next, &(size_t){0}, &next);

    if (chained)
        task->result.successor = ((const struct gf_order *)next.body)->lease;
    report(worker);
    if (chained)
        gf_task_begin(worker, &next);
    gf_buffer_clear(&worker->next);
}

void gf_task_reap(struct worker *worker, int64_t now_us)
{
    struct task *task = &worker->task;

    if (!task->leader_ended && now_us - task->result.start_us > FIRST_LOOK_US) {
        gf_symptoms_observe(&worker->symptoms, task->leader, now_us - task->result.start_us);
        if (worker->symptoms.is_ending)
            gf_rounds_check_ended(&task->rounds, &worker->place.cpus, task->leader);
    }
    if (gf_ending_reap(worker, now_us))
        finish(worker);
}

void gf_task_postpone(struct worker *worker, int64_t pause_us)
{
    struct task *task = &worker->task;

    task->result.flags |= GF_FLAG_SUSPENDED;
    for (int step = TIMEOUT; step < STEPS; step++)
        if (task->due_us[step] != GF_NEVER)
            task->due_us[step] += pause_us;
}

static void look(struct worker *worker, int64_t now_us)
{
    struct task *task = &worker->task;
    struct hasher *hasher = &worker->hasher;
    int64_t age_us = now_us - task->result.start_us;
    struct gf_error err;

    if (hasher->paths.length && !hasher->started) {
        hasher->thread = gf_start_thread(hash_scripts, hasher);
        hasher->started = true;
    }
    if (!task->leader_ended)
        gf_symptoms_observe(&worker->symptoms, task->leader, age_us);
    if (task->tmux_folder)
        gf_tmux_remind();
    if (gf_output_check(&worker->output, &err) < 0)
        gf_worker_complain(worker, &err);
    task->due_us[LOOK] = now_us + GF_MIN(age_us, MAX_LOOK_INTERVAL_US);
}

int64_t gf_task_tend(struct worker *worker, int64_t now_us)
{
    struct task *task = &worker->task;
    int64_t next_us = GF_NEVER;

    if (now_us >= task->due_us[LOOK])
        look(worker, now_us);
    if (now_us >= task->due_us[ROUND])
        task->due_us[ROUND] = now_us + gf_rounds_make(&task->rounds, &worker->place.cpus,
                                                      now_us - task->result.start_us);
    gf_ending_tend(worker, now_us);
    if (now_us >= task->due_us[GIVE_UP]) {
        task->result.flags |= GF_FLAG_UNKILLABLE;
        report(worker);
        _exit(0); /* a copier would wait for ever for that process to close the pipe */
    }
    for (int step = 0; step < STEPS; step++)
        next_us = GF_MIN(next_us, task->due_us[step]);
    return next_us;
}
