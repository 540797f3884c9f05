#include "stop.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "descendants.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/text.h"

/* Well within the quarter of a second that Open MPI 5 leaves between its signals. */
#define POLL_US (10 * GF_MILLISECOND)

/* For launchers and readers to pass on the last output and end by themselves. */
#define DRAIN_US (3 * GF_SECOND)

/* When a process gets the stop signal. */
enum role {
    OUTSIDE,  /* it is not in the task's process group: once the first process has ended */
    WRITER,   /* as OUTSIDE, and it handles the signal and feeds a READER, which waits for it */
    ASKED,    /* at once */
    SAVER,    /* at once; it handles the signal, and the roles below wait until it has gone */
    PEER,     /* an MPI rank with no handler, whose death would end the others: after the savers */
    WRAPPER,  /* a rank's shell above a saver: as PEER, and paused so that it starts nothing more */
    PARENT,   /* above a launcher: paused as well, and signalled once the launcher has gone */
    LAUNCHER, /* only if it outlives the ranks */
    READER,   /* at the end of a pipe: only if it outlives its writer */
};

/* Who is awaited: the savers, then the launchers, then the readers. */
enum phase { SAVING, FORWARDING, DRAINING, OVER };

struct gf_stop {
    int signal_number;
    pid_t group; /* 0 once no process is left to ask outside it */
    struct gf_descendants all;
    enum role *roles; /* for each of those processes */
    bool has_ranks;
    bool launchers_aborting;
    enum phase phase;
    int64_t drained_us;
};

#define EACH_PROCESS(process, stop)                                                                \
    for (const struct gf_process *(process) = (stop)->all.processes.items;                         \
         (size_t)((process) - (stop)->all.processes.items) < (stop)->all.processes.count;          \
         (process)++)

static enum role *role_of(const struct gf_stop *stop, const struct gf_process *process)
{
    return &stop->roles[process - stop->all.processes.items];
}

static const struct gf_process *parent_of(const struct gf_stop *stop,
                                          const struct gf_process *process)
{
    return gf_descendants_parent(&stop->all, process);
}

/* Open MPI's, and Hydra as in MPICH, MVAPICH and Intel MPI. The terminal multiplexers also take
 * their programs with them. */
static bool is_launcher(const struct gf_process *process)
{
    return fnmatch("@(mpirun|mpiexec|orterun|orted|prterun|prte|prted|hydra_*_p*|"
                   "tmux: server|screen)?(.*)",
                   process->name, FNM_EXTMATCH) == 0;
}

static bool is_in_rank(const struct gf_stop *stop, const struct gf_process *process)
{
    for (const struct gf_process *above = process; (above = parent_of(stop, above));)
        if (is_launcher(above))
            return !is_launcher(process);
    return false;
}

/* NULL unless this is the first process of a rank. */
static const struct gf_process *launcher_of(const struct gf_stop *stop,
                                            const struct gf_process *process)
{
    const struct gf_process *parent = parent_of(stop, process);

    return parent && is_launcher(parent) && !is_launcher(process) ? parent : NULL;
}

static bool survives(const struct gf_stop *stop, const struct gf_process *process)
{
    return (process->caught_signals | process->held_signals) >> (stop->signal_number - 1) & 1;
}

/* Parents are listed before their children. */
static void find_ranks(struct gf_stop *stop)
{
    EACH_PROCESS (process, stop) {
        if (is_launcher(process)) {
            *role_of(stop, process) = LAUNCHER;
        } else if (is_in_rank(stop, process)) {
            enum role above = *role_of(stop, parent_of(stop, process));
            bool below_saver = above == SAVER || above == ASKED;

            *role_of(stop, process) = survives(stop, process) ? SAVER : below_saver ? ASKED : PEER;
        }
    }
    EACH_PROCESS (process, stop) {
        if (*role_of(stop, process) != SAVER)
            continue;
        for (const struct gf_process *above = process; (above = parent_of(stop, above));) {
            if (*role_of(stop, above) == PEER)
                *role_of(stop, above) = WRAPPER;
            else if (!is_in_rank(stop, above) && !is_launcher(above))
                *role_of(stop, above) = PARENT;
        }
    }
}

/* The pipe behind a descriptor, or 0. */
static ino_t pipe_of(const struct gf_process *process, int fd)
{
    char path[48], target[32] = "";
    const char *number = target + sizeof "pipe:";

    snprintf(path, sizeof path, "/proc/%d/fd/%d", process->pid, fd);
    return readlink(path, target, sizeof target - 1) > 0 && gf_starts_with(target, "pipe:[")
               ? strtoull(number, NULL, 10)
               : 0;
}

static bool feeds(const struct gf_process *writer, ino_t pipe)
{
    return pipe_of(writer, STDOUT_FILENO) == pipe || pipe_of(writer, STDERR_FILENO) == pipe;
}

/* Marks one more reader of a process that outlives the signal. Returns false if there is none. */
static bool find_reader(struct gf_stop *stop)
{
    EACH_PROCESS (reader, stop) {
        ino_t input = *role_of(stop, reader) == ASKED && !survives(stop, reader)
                          ? pipe_of(reader, STDIN_FILENO)
                          : 0;

        if (!input)
            continue;
        EACH_PROCESS (writer, stop) {
            enum role *role = role_of(stop, writer);

            if ((*role >= LAUNCHER || survives(stop, writer)) && feeds(writer, input)) {
                *role_of(stop, reader) = READER;
                *role = *role == ASKED ? SAVER : *role == OUTSIDE ? WRITER : *role;
                return true;
            }
        }
    }
    return false;
}

/* Returns false if signalling the task's process group is all that is needed. */
static bool assign_roles(struct gf_stop *stop)
{
    bool has_readers = false;

    EACH_PROCESS (process, stop) {
        *role_of(stop, process) = !stop->group || process->group == stop->group ? ASKED : OUTSIDE;
        stop->has_ranks |= is_in_rank(stop, process) && survives(stop, process);
    }
    if (stop->has_ranks)
        find_ranks(stop);
    while (find_reader(stop))
        has_readers = true;
    return stop->has_ranks || has_readers;
}

static bool is_alive(const struct gf_process *process)
{
    struct gf_process now;

    return gf_process_describe(process->pid, &now) && now.start_ticks == process->start_ticks &&
           !now.is_ending;
}

static void send(const struct gf_stop *stop, enum role role, int signal_number)
{
    EACH_PROCESS (process, stop)
        if (*role_of(stop, process) == role && is_alive(process))
            kill(process->pid, signal_number);
}

static bool any_alive(const struct gf_stop *stop, enum role role)
{
    EACH_PROCESS (process, stop)
        if (*role_of(stop, process) == role && is_alive(process))
            return true;
    return false;
}

static void ask(const struct gf_stop *stop, enum role role)
{
    send(stop, role, stop->signal_number);
    send(stop, role, SIGCONT);
}

struct gf_stop *gf_stop_begin(int signal_number, pid_t group, bool delivered)
{
    struct gf_stop *stop = gf_alloc(1, sizeof *stop);

    *stop = (struct gf_stop){
        .signal_number = signal_number, .group = group, .all = gf_descendants_list()};
    stop->roles = gf_alloc(stop->all.processes.count + 1, sizeof *stop->roles);
    stop->phase = assign_roles(stop) ? SAVING : OVER;
    if (delivered)
        return stop;
    if (stop->phase == SAVING) {
        send(stop, PARENT, SIGSTOP);
        send(stop, WRAPPER, SIGSTOP);
        ask(stop, SAVER);
        ask(stop, ASKED);
    } else if (group) {
        kill(-group, signal_number);
        kill(-group, SIGCONT);
    } else {
        gf_descendants_signal(signal_number, 0);
    }
    return stop;
}

void gf_stop_destroy(struct gf_stop *stop)
{
    if (!stop)
        return;
    gf_descendants_free(&stop->all);
    free(stop->roles);
    free(stop);
}

static bool waits_to_print(const struct gf_process *process)
{
    GF_AUTO_BUFFER(call);

    if (process->state != 'S' || !gf_process_read(process->pid, "syscall", &call))
        return false;

    char *rest;
    long number = strtol(call.data, &rest, 10), fd = strtol(rest, NULL, 16);

    return (number == SYS_write || number == SYS_writev) &&
           (fd == STDOUT_FILENO || fd == STDERR_FILENO);
}

/* Then nothing may stay paused, since that could be the process that has to read the output. */
static bool output_is_blocked(void)
{
    GF_AUTO_DESCENDANTS(all);

    for (size_t i = 0; i < all.processes.count; i++)
        if (waits_to_print(&all.processes.items[i]))
            return true;
    return false;
}

/* Once one rank has gone, Open MPI may be about to kill the rest, and is paused. Until then it must
 * run, since MPI_Finalize needs it. Hydra acts at once or not at all, so it always runs. */
static void hold_others(struct gf_stop *stop)
{
    int number = output_is_blocked() ? SIGCONT : SIGSTOP;

    EACH_PROCESS (process, stop)
        stop->launchers_aborting |= launcher_of(stop, process) && !is_alive(process);
    EACH_PROCESS (process, stop) {
        const struct gf_process *launcher = launcher_of(stop, process);

        if (stop->launchers_aborting && launcher && !gf_starts_with(launcher->name, "hydra") &&
            is_alive(launcher))
            kill(launcher->pid, number);
    }
    send(stop, WRAPPER, number);
    send(stop, PARENT, number);
}

static void advance(struct gf_stop *stop, int64_t now_us)
{
    if (stop->phase == SAVING && !any_alive(stop, SAVER) && !any_alive(stop, WRITER)) {
        ask(stop, PEER);
        ask(stop, WRAPPER);
        if (stop->launchers_aborting)
            send(stop, LAUNCHER, SIGCONT);
        stop->phase = FORWARDING;
        stop->drained_us = now_us + DRAIN_US;
    }
    if (stop->phase == FORWARDING && (now_us >= stop->drained_us || !any_alive(stop, LAUNCHER))) {
        ask(stop, LAUNCHER);
        ask(stop, PARENT);
        stop->phase = DRAINING;
        stop->drained_us = now_us + DRAIN_US;
    }
    if (stop->phase == DRAINING && (now_us >= stop->drained_us || !any_alive(stop, READER))) {
        ask(stop, READER);
        stop->phase = OVER;
    }
}

int64_t gf_stop_tend(struct gf_stop *stop, bool leader_ended, bool all_had_term, int64_t now_us)
{
    stop->launchers_aborting |= all_had_term;
    advance(stop, now_us);
    if (stop->phase == SAVING && stop->has_ranks)
        hold_others(stop);

    /* Nothing is left to pass the signal on to the other groups. */
    if (leader_ended && stop->group && (stop->phase == OVER || !stop->has_ranks)) {
        gf_descendants_signal(stop->signal_number, stop->group);
        stop->group = 0;
    }
    return stop->phase == OVER ? GF_NEVER : now_us + POLL_US;
}
