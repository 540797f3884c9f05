/* A worker's loop: it takes orders and signals, starts each task, and reports its end. */
#include <assert.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/batch/batch.h"
#include "gpufarm/batch/job.h"
#include "gpufarm/node/topology.h"
#include "gpufarm/worker/spawn.h"
#include "gpufarm/worker/warm.h"
#include "gpufarm/worker/worker.h"
#include "inventory.h"
#include "observer.h"
#include "tmux.h"

#define GUARD_DIED SIGRTMIN

/* A worker that oversleeps by this much, and wakes to CONT, was stopped. */
#define STOPPED_US (100 * GF_MILLISECOND)

struct worker {
    FILE *agent;
    struct gf_buffer orders;
    struct gf_buffer next; /* a GF_WORKER_NEXT message, or empty */
    bool leaving;
    int64_t expiry_us;

    struct gf_worker_place place;
    char *run_dir;
    char *host;
    struct gf_env env;
    int port;
    pid_t sleeper; /* a preloaded interpreter that awaits the one task of a warm worker, or 0 */

    struct gf_spawner *spawner;
    struct gf_output *output;
    struct gf_observer *observer;
    struct gf_inventory *inventory;
    struct gf_ending *ending;
    const struct gf_verdict *verdict;

    /* The current task. */
    struct gf_order order;
    bool is_warm;
    struct gf_buffer scripts, cold_reason, log_path;
};

static bool is_busy(const struct worker *worker)
{
    return !worker->verdict->is_over;
}

static void complain(struct worker *worker, const struct gf_error *err)
{
    gf_message_write(worker->agent, &(struct gf_message){GF_TROUBLE, .texts = {err->text}});
}

static void launch(struct worker *worker, struct gf_spawn spawn, struct gf_launched *task,
                   struct gf_error *err)
{
    struct gf_env own_env = {0};

    task->leader = worker->sleeper;
    task->start_us = gf_monotonic_us();
    worker->is_warm = worker->sleeper && gf_warm_release(worker->spawner, &spawn, worker->sleeper,
                                                         &worker->cold_reason);
    worker->sleeper = 0;
    if (worker->is_warm)
        return;
    if (task->intent.uses_tmux) {
        gf_env_init(&own_env, worker->env.entries.items);
        task->tmux_folder = gf_tmux_prepare(&own_env);
        spawn.env = &own_env;
    }
    task->start_us = gf_monotonic_us();
    task->leader = gf_spawn(worker->spawner, &spawn, err);
    gf_env_free(&own_env);
}

static void begin(struct worker *worker, const struct gf_message *message)
{
    const char *command = message->texts[GF_ORDER_COMMAND], *dir = message->texts[GF_ORDER_DIR];
    struct gf_launched task = {*(const struct gf_order *)message->body, .leader = -1,
                               .grace_us = worker->place.grace_us};
    struct gf_error err;
    int output_fd = gf_output_begin(worker->output, &err);

    assert(!is_busy(worker));
    worker->order = task.order;
    gf_buffer_clear(&worker->cold_reason);
    if (message->texts[GF_ORDER_COLD_REASON])
        gf_buffer_add_text(&worker->cold_reason, message->texts[GF_ORDER_COLD_REASON]);
    task.intent = gf_intent_read(worker->spawner, command, dir, &worker->scripts);
    gf_export_task(&worker->env, message);

    struct gf_trace *trace = gf_inventory_begin(worker->inventory, message, &worker->env,
                                                gf_buffer_text(&worker->scripts));

    if (output_fd >= 0)
        launch(worker,
               (struct gf_spawn){command, dir, &worker->env, output_fd, &task.intent, trace}, &task,
               &err);
    if (task.leader < 0) {
        complain(worker, &err);
        gf_inventory_end(worker->inventory, 0);
        gf_message_write(
            worker->agent,
            GF_MESSAGE(GF_ENDED, &GF_ENDED_UNSEEN(task.order.lease, gf_monotonic_us()), NULL));
        return;
    }
    gf_ending_begin(worker->ending, &task);
    gf_observer_begin(worker->observer, task.leader);
}

static void take_output(struct worker *worker)
{
    const struct gf_order *order = &worker->order;

    gf_buffer_clear(&worker->log_path);
    gf_log_path(&worker->log_path, worker->place.logs, worker->place.session, order->serial,
                worker->host, order->task_id, order->attempt);
    gf_output_copy(
        worker->output, worker->run_dir,
        &(struct gf_log_name){gf_buffer_text(&worker->log_path), order->task_id, order->attempt});
}

static void report(struct worker *worker, uint64_t successor)
{
    const struct gf_verdict *verdict = worker->verdict;
    struct gf_ended ended = verdict->ended;
    struct gf_message *message = GF_MESSAGE(GF_ENDED, &ended, NULL);
    int unread_fd = gf_output_unread_fd(worker->output), unread = 0;

    if (unread_fd >= 0 && ioctl(unread_fd, FIONREAD, &unread) == 0 && unread)
        take_output(worker);
    ended.successor = successor;
    ended.flags |= worker->is_warm ? GF_FLAG_WARM : 0;
    ended.has_output = gf_output_unread_fd(worker->output) < 0;
    gf_observer_finish(worker->observer, worker->output, &ended);

    bool is_done = ended.outcome == GF_OUTCOME_DONE && !(ended.flags & GF_FLAG_UNKILLABLE);
    bool owes_log = is_done && ended.has_output && worker->place.logs != GF_LOGS_NONE;
    bool owes_files = is_done && gf_inventory_has_files(worker->inventory);

    ended.pending = owes_log + owes_files;
    message->texts[GF_TEXT_SCRIPTS] = is_done ? NULL : gf_inventory_scripts(worker->inventory);
    message->texts[GF_TEXT_COLD_REASON] =
        worker->cold_reason.length ? worker->cold_reason.data : NULL;
    message->texts[GF_TEXT_CAUSE] =
        verdict->cause ? verdict->cause : gf_spawner_failure(worker->spawner);
    message->texts[GF_ENDED_LEFTOVERS] = verdict->leftovers;

    /* The agent would send a leaving worker another task. It learns of this one from the exit. */
    if (!worker->leaving || ended.outcome != GF_OUTCOME_INTERRUPTED)
        gf_message_write(worker->agent, message);
    gf_output_end(worker->output, owes_log ? ended.lease : 0);
    gf_inventory_end(worker->inventory, owes_files ? ended.lease : 0);
}

/* Points 'message' at the prefetched order, and returns its lease; or 0. */
static uint64_t peek_next(const struct worker *worker, struct gf_message *message)
{
    return gf_message_next(&worker->next, &(size_t){0}, message)
               ? ((const struct gf_order *)message->body)->lease
               : 0;
}

static void finish(struct worker *worker)
{
    struct gf_message next;
    bool goes_on = worker->verdict->ended.outcome == GF_OUTCOME_DONE && !worker->leaving &&
                   gf_monotonic_us() < worker->expiry_us;
    uint64_t successor = goes_on ? peek_next(worker, &next) : 0;

    report(worker, successor);
    if (successor)
        begin(worker, &next);
    gf_buffer_clear(&worker->next);
}

static void set_place(struct worker *worker, const struct gf_message *message)
{
    struct gf_error err;
    struct rlimit mark;

    worker->place = *(const struct gf_worker_place *)message->body;
    if (!worker->run_dir) {
        worker->run_dir = gf_strdup(message->texts[0]);
        worker->host = gf_strdup(message->texts[1]);
        gf_inventory_place(worker->inventory, worker->run_dir, message->texts[2]);
    }
    gf_env_free(&worker->env);
    gf_env_unpack(&worker->env, (const char *)message->body + sizeof worker->place,
                  message->body_size - sizeof worker->place);
    if (worker->port > 0)
        gf_job_export_port(&worker->env, worker->port);
    getrlimit(GF_MARK_LIMIT, &mark);
    mark.rlim_cur = worker->place.mark;
    setrlimit(GF_MARK_LIMIT, &mark);
    if (worker->sleeper)
        prlimit(worker->sleeper, GF_MARK_LIMIT, &mark, NULL);
    if (gf_bind(&worker->place.cpus, &worker->place.numa_nodes, &err) < 0)
        complain(worker, &err);
}

/* These concern the current task, and are late if there is none. */
static void obey_while_busy(struct worker *worker, const struct gf_message *message)
{
    const struct gf_worker_stop *stop = message->body;
    const uint64_t *lease = message->body;
    struct gf_message next;

    if (message->type == GF_WORKER_NEXT) {
        assert(!worker->next.length);
        gf_message_put(&worker->next, message);
    } else if (message->type == GF_WORKER_RECALL && *lease == peek_next(worker, &next)) {
        gf_buffer_clear(&worker->next);
        gf_message_write(worker->agent, GF_MESSAGE(GF_RETURNED, lease, NULL));
    } else if (message->type == GF_WORKER_STOP &&
               (!stop->lease || stop->lease == worker->order.lease)) {
        gf_ending_stop(worker->ending, stop->outcome, stop->grace_us);
    } else if (message->type == GF_WORKER_CARD_BUSY) {
        gf_ending_note_busy_card(worker->ending);
    }
}

static void obey(struct worker *worker, const struct gf_message *message)
{
    if (message->type == GF_WORKER_PLACE)
        set_place(worker, message);
    else if (message->type == GF_WORKER_EXPIRY)
        worker->expiry_us = *(const int64_t *)message->body;
    else if (message->type == GF_WORKER_RUN)
        begin(worker, message);
    else if (is_busy(worker))
        obey_while_busy(worker, message);
}

/* A task that is already stopping keeps its grace: launchers kill a rank within a second of TERM,
 * and that must not cut a checkpoint short. */
static void leave(struct worker *worker)
{
    worker->leaving = true;
    if (is_busy(worker) && worker->verdict->ended.outcome != GF_OUTCOME_INTERRUPTED)
        gf_ending_stop(worker->ending, GF_OUTCOME_INTERRUPTED, 0);
}

static void read_orders(struct worker *worker)
{
    struct gf_message message;
    size_t offset = 0;

    if (gf_read_some(GF_WORKER_SOCKET, &worker->orders) <= 0)
        leave(worker);
    while (gf_message_next(&worker->orders, &offset, &message))
        obey(worker, &message);
    gf_buffer_drop(&worker->orders, offset);
}

/* Returns whether CONT was among them. */
static bool read_signals(struct worker *worker, int fd, int64_t now_us)
{
    struct signalfd_siginfo infos[16];
    ssize_t size = read(fd, infos, sizeof infos);
    bool continued = false;

    for (ssize_t i = 0; i < size / (ssize_t)sizeof *infos; i++) {
        int number = (int)infos[i].ssi_signo;

        continued |= number == SIGCONT;
        if (number == GUARD_DIED)
            leave(worker);
        if (gf_is_stop_signal(number) && is_busy(worker))
            gf_ending_stop(worker->ending, GF_OUTCOME_INTERRUPTED, worker->place.grace_us);
        if (number != SIGCHLD && gf_batch_is_daemon((pid_t)infos[i].ssi_pid))
            gf_ending_note_batch_signal(worker->ending, number, now_us);
    }
    return continued;
}

static int listen_for_signals(void)
{
    sigset_t wanted;

    sigemptyset(&wanted);
    for (int number = 1; number <= GUARD_DIED; number++)
        if (gf_is_stop_signal(number) || number == SIGCHLD || number == SIGCONT ||
            number == SIGTSTP || number == GUARD_DIED)
            sigaddset(&wanted, number);
    prctl(PR_SET_PDEATHSIG, GUARD_DIED);
    return signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK);
}

static bool can_expire(const struct worker *worker)
{
    return is_busy(worker) && worker->verdict->ended.outcome == GF_OUTCOME_RUNNING;
}

/* Does what is due for the current task, and returns when the next thing is. */
static int64_t tend(struct worker *worker, int64_t now_us)
{
    int64_t look_us = gf_observer_tend(worker->observer, now_us);
    int64_t files_us = gf_inventory_tend(worker->inventory, now_us);
    int64_t due_us = gf_ending_tend(worker->ending, now_us);

    if (!is_busy(worker)) {
        report(worker, 0);
        _exit(0); /* an unkillable process has the pipe, so its log would never end */
    }
    look_us = GF_MIN(look_us, files_us);
    return GF_MIN(GF_MIN(look_us, due_us), can_expire(worker) ? worker->expiry_us : GF_NEVER);
}

static void serve_once(struct worker *worker, int signal_fd)
{
    int64_t before_us = gf_monotonic_us();
    int64_t timeout_us = is_busy(worker) ? tend(worker, before_us) - before_us : GF_NEVER;
    struct pollfd fds[] = {{signal_fd, POLLIN, 0},
                           {is_busy(worker) ? gf_output_unread_fd(worker->output) : -1, POLLIN, 0},
                           {worker->leaving ? -1 : GF_WORKER_SOCKET, POLLIN, 0}};

    gf_poll(fds, GF_COUNT(fds), timeout_us);

    int64_t now_us = gf_monotonic_us();
    bool continued = fds[0].revents && read_signals(worker, signal_fd, now_us);

    /* The whole job was suspended, the master with it: allow time to hear from it again. A frozen
     * control group gets no signal. */
    if (now_us - before_us - (continued ? STOPPED_US : GF_FROZEN_US) > GF_MAX(timeout_us, 0)) {
        worker->expiry_us = GF_MAX(worker->expiry_us, now_us + GF_FROZEN_US);
        gf_ending_postpone(worker->ending, now_us - before_us);
    }

    /* In this order, a task that ended before it was told to stop keeps its own outcome, and a
     * renewal that came while this worker waited for a file is not missed. */
    if (fds[1].revents)
        take_output(worker);
    if (fds[0].revents && is_busy(worker)) {
        gf_observer_note_exit(worker->observer, now_us);
        gf_ending_reap(worker->ending, now_us);
        if (!is_busy(worker))
            finish(worker);
    }
    if (fds[2].revents)
        read_orders(worker);
    if (now_us >= worker->expiry_us && can_expire(worker))
        gf_ending_stop(worker->ending, GF_OUTCOME_INTERRUPTED, 0);
}

void gf_worker_serve(FILE *agent, pid_t sleeper)
{
    struct worker worker = {.agent = agent,
                            .expiry_us = GF_NEVER,
                            .port = gf_claim_port(),
                            .sleeper = sleeper,
                            .spawner = gf_spawner_create(),
                            .inventory = gf_inventory_create(agent),
                            .output = gf_output_create(agent),
                            .ending = gf_ending_create(agent)};
    int signal_fd = listen_for_signals();

    worker.verdict = gf_ending_verdict(worker.ending);
    worker.observer = gf_observer_create(worker.verdict, &worker.place.cpus);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    while (!worker.leaving || is_busy(&worker))
        serve_once(&worker, signal_fd);
    gf_output_finish(worker.output);
    gf_inventory_finish(worker.inventory);
    _exit(0);
}
