/* A worker's loop: orders from the agent, signals, and its task's deadlines. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/process.h"
#include "gpufarm/batch/batch.h"
#include "gpufarm/batch/job.h"
#include "gpufarm/node/topology.h"
#include "gpufarm/tasks/scripts.h"
#include "gpufarm/worker/spawn.h"
#include "port.h"
#include "state.h"

#define GUARD_DIED SIGRTMIN

/* To suspend a job, Slurm sends TSTP, which stops the task, and this much later STOP. */
#define SLURM_SUSPEND_LAG_US (2 * GF_SECOND)

/* A worker that oversleeps by this much, and wakes to CONT, was stopped. */
#define STOPPED_US (100 * GF_MILLISECOND)

void gf_worker_tell(struct worker *worker, const struct gf_message *message)
{
    gf_buffer_clear(&worker->out);
    gf_message_put(&worker->out, message);
    gf_write_all(GF_WORKER_SOCKET, worker->out.data, worker->out.length);
}

void gf_worker_complain(struct worker *worker, const struct gf_error *err)
{
    gf_worker_tell(worker, &(struct gf_message){GF_WORKER_TROUBLE, .texts = {err->text}});
}

static void set_environment(struct worker *worker, const struct gf_message *message)
{
    gf_env_free(&worker->env);
    gf_env_unpack(&worker->env, message->body, message->body_size);
    if (worker->port > 0)
        gf_job_export_port(&worker->env, worker->port);
}

static void set_place(struct worker *worker, const struct gf_message *message)
{
    struct gf_error err;

    worker->place = *(const struct gf_worker_place *)message->body;
    if (!worker->run_dir) {
        worker->run_dir = gf_strdup(message->texts[GF_PLACE_RUN_DIR]);
        worker->host = gf_strdup(message->texts[GF_PLACE_HOST]);
    }
    if (gf_bind(&worker->place.cpus, &worker->place.numa_nodes, &err) < 0)
        gf_worker_complain(worker, &err);
}

static void give_back(struct worker *worker, uint64_t lease)
{
    struct gf_message next;

    if (gf_message_next(&worker->next, &(size_t){0}, &next) &&
        ((const struct gf_order *)next.body)->lease == lease) {
        gf_buffer_clear(&worker->next);
        gf_worker_tell(worker, GF_MESSAGE(GF_WORKER_RETURNED, &lease, NULL));
    }
}

static void obey(struct worker *worker, const struct gf_message *message)
{
    const struct gf_worker_stop *stop = message->body;

    if (message->type == GF_WORKER_ENVIRONMENT)
        set_environment(worker, message);
    else if (message->type == GF_WORKER_PLACE)
        set_place(worker, message);
    else if (message->type == GF_WORKER_RUN)
        gf_task_begin(worker, message);
    else if (message->type == GF_WORKER_NEXT && worker->task.leader)
        gf_message_put(&worker->next, message);
    else if (message->type == GF_WORKER_RECALL)
        give_back(worker, *(const uint64_t *)message->body);
    else if (message->type == GF_WORKER_STOP && worker->task.leader &&
             (!stop->lease || stop->lease == worker->task.order.lease))
        gf_task_stop(worker, stop->outcome, stop->grace_us);
    else if (message->type == GF_WORKER_CARD_BUSY && worker->task.leader_ended)
        gf_background_note_busy_card(&worker->task.background);
    else if (message->type == GF_WORKER_EXPIRY)
        worker->expiry_us = *(const int64_t *)message->body;
}

/* A task that is already stopping keeps its grace: launchers kill a rank within a second of TERM,
 * and that must not cut a checkpoint short. */
static void leave(struct worker *worker)
{
    worker->leaving = true;
    if (worker->task.leader && worker->task.result.outcome != GF_OUTCOME_INTERRUPTED)
        gf_task_stop(worker, GF_OUTCOME_INTERRUPTED, 0);
}

static void read_orders(struct worker *worker)
{
    struct gf_message message;
    size_t offset = 0;

    if (gf_read_some(GF_WORKER_SOCKET, &worker->in) <= 0)
        leave(worker);
    while (gf_message_next(&worker->in, &offset, &message))
        obey(worker, &message);
    gf_buffer_drop(&worker->in, offset);
}

/* Returns whether CONT was among them. */
static bool read_signals(struct worker *worker, int fd, int64_t now_us)
{
    struct signalfd_siginfo infos[16];
    ssize_t size = read(fd, infos, sizeof infos);
    bool continued = false;

    for (ssize_t i = 0; i < size / (ssize_t)sizeof *infos; i++) {
        int number = (int)infos[i].ssi_signo;

        if (number == SIGCONT && gf_batch_is_daemon((pid_t)infos[i].ssi_pid))
            worker->slurm_continued_us = now_us;
        if (number == SIGTSTP && worker->task.leader && gf_batch_is_daemon((pid_t)infos[i].ssi_pid))
            gf_task_postpone(worker, SLURM_SUSPEND_LAG_US);
        continued |= number == SIGCONT;
        if (number == GUARD_DIED)
            leave(worker);
        if (gf_is_stop_signal(number) && worker->task.leader) {
            gf_task_stop(worker, GF_OUTCOME_INTERRUPTED, worker->place.grace_us);

            /* When Slurm signals a worker, it signals everything below it too. */
            if (number == SIGTERM && gf_batch_is_daemon((pid_t)infos[i].ssi_pid))
                gf_task_note_term(worker);
        }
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

/* Returns how long the next wait may be. */
static int64_t tend(struct worker *worker, int64_t now_us)
{
    if (now_us >= worker->expiry_us && worker->task.result.outcome == GF_OUTCOME_RUNNING)
        gf_task_stop(worker, GF_OUTCOME_INTERRUPTED, 0);

    int64_t due_us = gf_task_tend(worker, now_us);

    return (worker->expiry_us > now_us ? GF_MIN(due_us, worker->expiry_us) : due_us) - now_us;
}

static void serve_once(struct worker *worker, int signal_fd)
{
    int64_t before_us = gf_monotonic_us();
    int64_t timeout_us = worker->task.leader ? tend(worker, before_us) : GF_NEVER;
    bool silent = worker->task.leader && !worker->task.result.has_output;
    struct pollfd fds[] = {{signal_fd, POLLIN, 0},
                           {silent ? worker->output.read_fd : -1, POLLIN, 0},
                           {worker->leaving ? -1 : GF_WORKER_SOCKET, POLLIN, 0}};

    gf_poll(fds, GF_COUNT(fds), timeout_us);

    int64_t now_us = gf_monotonic_us();
    bool continued = fds[0].revents && read_signals(worker, signal_fd, now_us);

    /* The whole job was suspended, the master with it: allow time to hear from it again. A frozen
     * control group gets no signal. */
    if (now_us - before_us - (continued ? STOPPED_US : GF_FROZEN_US) > GF_MAX(timeout_us, 0)) {
        worker->expiry_us = GF_MAX(worker->expiry_us, now_us + GF_FROZEN_US);
        gf_task_postpone(worker, now_us - before_us);
    }

    /* In this order, a task that ended before it was told to stop keeps its own outcome. */
    if (fds[1].revents)
        gf_task_take_output(worker);
    if (fds[0].revents && worker->task.leader)
        gf_task_reap(worker, now_us);
    if (fds[2].revents)
        read_orders(worker);
}

void gf_worker_serve(pid_t sleeper)
{
    struct worker worker = {.port = gf_claim_port(),
                            .expiry_us = GF_NEVER,
                            .spawner = gf_spawner_create(),
                            .sleeper = sleeper,
                            .output = GF_OUTPUT_INIT,
                            .hasher.cache = gf_script_cache_create()};
    int signal_fd = listen_for_signals();
    struct gf_error err;

    prctl(PR_SET_CHILD_SUBREAPER, 1);
    gf_symptoms_init(&worker.symptoms);
    while (!worker.leaving || worker.task.leader)
        serve_once(&worker, signal_fd);
    if (gf_output_collect(&worker.output, true, &err) < 0)
        gf_worker_complain(&worker, &err);
    _exit(0);
}
