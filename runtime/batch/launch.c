/* Where srun provides no PMIx, or only some of the job's cards or cores, rank 0 starts the farm
 * again in a step that has them all.
 *
 * That srun must never get SIGTERM, which it answers by killing its step at once, with no grace.
 * Since Slurm may signal everything below a rank, srun is run by an orphaned monitor process.
 * With SignalChildrenProcesses it is found even so, and only --ignore-signals (26.05) helps. */
#include "gpufarm/batch/launch.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/process.h"
#include "gpufarm/base/signals.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/batch/binding.h"
#include "slurm.h"

/* Set in the step that repairs a launch, to the pid of the rank that started it. */
#define RELAUNCH_VARIABLE "GPUFARM_RELAUNCHED_BY"

/* Tells a rank that the farm is over, and harms no other process. */
#define DONE_SIGNAL SIGURG

/* srun reads these as options, which would narrow or contradict a request for every card. */
#define GPU_REQUESTS "SLURM_@(GPUS|GPUS_PER_*|?(STEP_)GRES|@(NTASKS|CPUS)_PER_GPU|GPU_BIND|TRES_*)"

/* A shell from 'srun --pty' or salloc has a step's variables too, but only it was started. */
static bool is_srun_rank(void)
{
    return gf_getenv_int("SLURM_STEP_ID", -1) >= 0 && getenv("SLURM_STEP_NUM_TASKS") &&
           !getenv("SLURM_PTY_PORT");
}

static struct gf_launch read_rank(const char *command, const char *rank, const char *ranks)
{
    return (struct gf_launch){.rank = (int)gf_getenv_int(rank, 0),
                              .ranks = (int)gf_getenv_int(ranks, 1),
                              .command = command};
}

struct gf_launch gf_launch_detect(void)
{
    struct gf_launch launch = {.ranks = 1, .command = ""};

    if (getenv("OMPI_COMM_WORLD_SIZE")) {
        launch = read_rank("mpirun ", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
        launch.one_host = gf_getenv_int("OMPI_COMM_WORLD_LOCAL_SIZE", 0) == launch.ranks;
    } else if (getenv("MPI_LOCALNRANKS")) {
        /* MPICH's and Intel's launcher, which Open MPI cannot talk to. */
        launch = read_rank("mpirun ", "PMI_RANK", "PMI_SIZE");
        launch.unusable = launch.ranks > 1;
    } else if (is_srun_rank()) {
        launch = read_rank("srun ", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
        launch.one_host = gf_getenv_int("SLURM_STEP_NUM_NODES", 0) == 1;
        launch.is_step = true;
        launch.is_repairable = !getenv(RELAUNCH_VARIABLE);
        launch.unusable = launch.ranks > 1 && !getenv("PMIX_RANK");
    }
    return launch;
}

bool gf_launch_is_first(const struct gf_launch *launch)
{
    return !launch->rank && !(getenv("SLURM_PTY_PORT") && gf_getenv_int("SLURM_PROCID", 0) > 0);
}

static bool srun_mentions(const char *question, const char *word)
{
    GF_AUTO_BUFFER(answer);

    gf_slurm_ask((const char *[]){"srun", question, NULL}, GF_SLURM_PATIENT_US, &answer);
    return strstr(answer.data, word);
}

/* A lone rank needs no PMIx, but in a container it may lack srun itself. */
static bool can_relaunch(const struct gf_launch *launch)
{
    return srun_mentions("--mpi=list", launch->ranks > 1 ? "pmix" : "none");
}

/* With WaitTime set, Slurm kills a step some seconds after any of its ranks exits. */
static bool ranks_must_stay(void)
{
    GF_AUTO_FREE char *seconds = gf_slurm_ask_word(
        (const char *[]){"scontrol", "show", "config", NULL}, GF_SLURM_PATIENT_US, "\nWaitTime ");

    return strtol(seconds, NULL, 10) > 0;
}

static sigset_t only(int signal_number)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, signal_number);
    return set;
}

/* What the other ranks of the first step do while the new one runs. */
static int stand_by(void)
{
    sigset_t all, done = only(DONE_SIGNAL);

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (ranks_must_stay())
        TEMP_FAILURE_RETRY(sigwaitinfo(&done, NULL));
    return GF_EXIT_DONE;
}

static void signal_step(int number)
{
    GF_AUTO_FREE char *step = gf_slurm_step_name();
    GF_AUTO_FREE char *option = gf_format("--signal=%d", number);
    GF_AUTO_BUFFER(answer);

    gf_slurm_ask((const char *[]){"scancel", option, step, NULL}, GF_SLURM_PATIENT_US, &answer);
}

static pid_t start_srun(char **argv, struct gf_env *env, struct gf_error *err)
{
    char self[PATH_MAX];
    GF_AUTO_FREE char *cards = gf_slurm_gpu_option();
    GF_AUTO_FREE GF_ARRAY(const char *) words = {0};
    bool is_lone = gf_getenv_int("SLURM_STEP_NUM_TASKS", 1) == 1;
    const char *const options[] = {
        "srun",
        "--overlap",
        is_lone ? "--mpi=none" : "--mpi=pmix",
        "--no-kill",
        "--wait=0",
        "--export=ALL",
        "--nodes",
        getenv("SLURM_STEP_NUM_NODES"),
        "--ntasks",
        getenv("SLURM_STEP_NUM_TASKS"),
        "--nodelist",
        getenv("SLURM_STEP_NODELIST"),
        cards,
        srun_mentions("--help", "--ignore-signals") ? "--ignore-signals=TERM" : NULL,
        realpath("/proc/self/exe", self)};

    if (cards)
        gf_env_unset_matching(env, GPU_REQUESTS);
    for (size_t i = 0; i < GF_COUNT(options); i++)
        if (options[i])
            GF_PUSH(words, options[i]);
    do
        GF_PUSH(words, *++argv);
    while (*argv);
    return gf_start_program(words.items, env->entries.items, NULL, 0, err);
}

/* Sends srun's exit status back. If the rank is killed first, so is the farm. */
static _Noreturn void monitor(int socket, char **argv, struct gf_env *env)
{
    struct gf_error err;
    sigset_t all, child = only(SIGCHLD);
    int status = 0;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);

    struct pollfd fds[] = {{socket, POLLIN, 0}, {signalfd(-1, &child, SFD_CLOEXEC), POLLIN, 0}};
    pid_t srun = start_srun(argv, env, &err);

    if (srun < 0) {
        gf_say("%s", err.text);
        _exit(0);
    }
    while (waitpid(srun, &status, WNOHANG) == 0) {
        gf_poll(fds, GF_COUNT(fds), GF_NEVER);
        sigtimedwait(&child, NULL, &(struct timespec){0});
        if (fds[0].revents) {
            kill(srun, SIGHUP);
            fds[0].fd = -1;
        }
    }
    status = WIFEXITED(status) ? WEXITSTATUS(status) : GF_EXIT_BROKEN;
    gf_write_all(socket, &status, sizeof status);
    _exit(0);
}

/* Straight to the new ranks on this host, since srun would pass it to the tasks as well.
 * INT becomes TERM: they may have had an INT already, and a second one cuts the grace short. */
static void forward(int number, const char *marker)
{
    struct gf_processes processes = {0};

    gf_processes_read(&processes);
    for (size_t i = 0; i < processes.all.count; i++) {
        const struct gf_process *process = &processes.all.items[i];

        if (strcmp(process->name, PACKAGE_NAME) == 0 &&
            gf_process_has_variable(process->pid, marker))
            kill(process->pid, number == SIGINT ? SIGTERM : number);
    }
    free(processes.all.items);
}

static int await_monitor(int socket, const char *marker)
{
    struct pollfd fds[] = {{socket, POLLIN, 0}, {gf_signals_install(), POLLIN, 0}};
    sigset_t done = only(DONE_SIGNAL);
    siginfo_t told;
    int status;

    sigprocmask(SIG_BLOCK, &done, NULL);
    gf_signals_defer();
    while (!fds[0].revents) {
        gf_poll(fds, GF_COUNT(fds), GF_NEVER);
        for (int number; (number = gf_signals_next());)
            forward(number, marker);
    }
    if (sigtimedwait(&done, &told, &(struct timespec){0}) > 0 && told.si_code == SI_QUEUE)
        return told.si_value.sival_int;
    return read(socket, &status, sizeof status) == sizeof status ? status : GF_EXIT_BROKEN;
}

static int relaunch(const struct gf_binding *binding, char **argv, const struct gf_env *inherited)
{
    GF_AUTO_FREE char *marker = gf_format(RELAUNCH_VARIABLE "=%d", getpid());
    GF_AUTO_ENV(env, inherited->entries.items);
    int ends[2];
    pid_t parent;

    gf_env_set(&env, RELAUNCH_VARIABLE, strchr(marker, '=') + 1);
    gf_env_unset_matching(&env, "@(SLURM_DISTRIBUTION|PMI_*)");
    gf_binding_pass_on(binding, &env);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 || (parent = fork()) < 0) {
        gf_say("cannot start srun: %m");
        return GF_EXIT_BROKEN;
    }
    if (parent == 0) {
        close(ends[0]);
        if (setsid() > 0 && fork() == 0)
            monitor(ends[1], argv, &env);
        _exit(0);
    }
    close(ends[1]);
    waitpid(parent, NULL, 0);
    return await_monitor(ends[0], marker);
}

bool gf_launch_is_partial(const struct gf_launch *launch, const struct gf_binding *binding)
{
    assert(launch->is_repairable && launch->rank == 0);
    return !launch->unusable && (gf_binding_is_too_narrow(binding) || gf_slurm_has_idle_gpus()) &&
           can_relaunch(launch);
}

static void advise(const struct gf_launch *launch, char **argv)
{
    GF_AUTO_BUFFER(command);

    for (; *argv; argv++) {
        gf_buffer_add_char(&command, ' ');
        gf_add_quoted(&command, *argv);
    }
    gf_say("%s, so the ranks cannot reach each other. Use Open MPI's own launcher: "
           "mpirun --map-by ppr:1:node%s",
           launch->is_step ? "this Slurm has no PMIx plugin" : "this mpirun is not Open MPI's",
           command.data);
}

int gf_launch_repair(const struct gf_launch *launch, const struct gf_binding *binding, char **argv,
                     const struct gf_env *inherited)
{
    int status = GF_EXIT_USAGE;

    if (launch->rank)
        return launch->is_step ? stand_by() : GF_EXIT_DONE;
    if (launch->is_repairable && can_relaunch(launch))
        status = relaunch(binding, argv, inherited);
    else
        advise(launch, argv);
    if (launch->is_step && ranks_must_stay())
        signal_step(DONE_SIGNAL);
    return status;
}

static void leave_quietly(int signal_number)
{
    (void)signal_number;
    _exit(GF_EXIT_DONE);
}

void gf_launch_begin(const struct gf_launch *launch)
{
    if (launch->is_step && launch->rank)
        signal(DONE_SIGNAL, leave_quietly);
}

/* srun's own status is 1 once anything in its step was killed for memory, whatever we return. */
static void tell_first_step(int status)
{
    pid_t pid = (pid_t)gf_getenv_int(RELAUNCH_VARIABLE, 0);
    GF_AUTO_FREE char *job = gf_format("SLURM_JOB_ID=%lld", gf_getenv_int("SLURM_JOB_ID", 0));
    struct gf_process first;

    if (pid > 0 && gf_process_describe(pid, &first) && strcmp(first.name, PACKAGE_NAME) == 0 &&
        gf_process_has_variable(pid, job))
        sigqueue(pid, DONE_SIGNAL, (union sigval){.sival_int = status});
}

void gf_launch_end(const struct gf_launch *launch, bool together, int status)
{
    if (!launch->is_step || launch->rank)
        return;
    tell_first_step(status);

    /* srun waits for a lost rank, which may hang or be stopped. KILL would cost us our status. */
    if (!together) {
        signal_step(DONE_SIGNAL);
        signal_step(SIGCONT);
    }
}
