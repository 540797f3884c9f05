/* Where srun provides no PMIx by default, rank 0 starts the farm again in a step that has it.
 *
 * That srun must never get SIGTERM, which it answers by killing its step at once, with no grace.
 * Since Slurm may signal everything below a rank, srun is run by a minder that has been orphaned.
 */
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

#include "gpufarm/buffer.h"
#include "gpufarm/clock.h"
#include "gpufarm/env.h"
#include "gpufarm/error.h"
#include "gpufarm/exit.h"
#include "gpufarm/process.h"
#include "gpufarm/system.h"
#include "gpufarm/topology.h"
#include "launch.h"
#include "options.h"
#include "signals.h"

#define SLURM_TIMEOUT_US (30 * GF_SECOND)

/* Tells the waiting ranks of the first step to go, and harms no other process. */
#define DISMISSAL SIGURG

/* Tells the new step's ranks from every other farm's on this host. */
#define MARKER "GPUFARM_RELAUNCHED_BY"

/* What the command prints, without blanks. The caller frees it. */
static char *ask_slurm(const char *const *argv)
{
    struct gf_buffer out = {0}, dense = {0};
    struct gf_error err;

    gf_run_program(argv, NULL, SLURM_TIMEOUT_US, &out, &err);
    gf_buffer_add_text(&dense, "");
    for (size_t i = 0; i < out.length; i++)
        if (out.data[i] != ' ')
            gf_buffer_add_char(&dense, out.data[i]);
    gf_buffer_free(&out);
    return dense.data;
}

static bool slurm_has_pmix(void)
{
    char *plugins = ask_slurm((const char *[]){"srun", "--mpi=list", NULL});
    bool found = strstr(plugins, "pmix");

    free(plugins);
    return found;
}

/* With WaitTime set, Slurm kills a step some seconds after any of its ranks exits. */
static bool ranks_must_stay(void)
{
    char *config = ask_slurm((const char *[]){"scontrol", "show", "config", NULL});
    const char *setting = strstr(config, "\nWaitTime=");
    bool set = setting && strtol(strchr(setting, '=') + 1, NULL, 10) > 0;

    free(config);
    return set;
}

static int stand_by(void)
{
    sigset_t all, dismissal;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    sigemptyset(&dismissal);
    sigaddset(&dismissal, DISMISSAL);
    if (ranks_must_stay())
        TEMP_FAILURE_RETRY(sigwaitinfo(&dismissal, NULL));
    return GF_EXIT_DONE;
}

static void dismiss_other_ranks(void)
{
    char *step = gf_format("%s.%s", getenv("SLURM_JOB_ID"), getenv("SLURM_STEP_ID"));
    char *option = gf_format("--signal=%d", DISMISSAL);

    if (ranks_must_stay())
        free(ask_slurm((const char *[]){"scancel", option, step, NULL}));
    free(option);
    free(step);
}

static pid_t start_srun(char **argv, const struct gf_env *env, struct gf_error *err)
{
    char self[PATH_MAX];
    GF_ARRAY(const char *) words = {0};
    const char *const options[] = {"srun",
                                   "--overlap",
                                   "--mpi=pmix",
                                   "--no-kill",
                                   "--wait=0",
                                   "--export=ALL",
                                   "--nodes",
                                   getenv("SLURM_STEP_NUM_NODES"),
                                   "--ntasks",
                                   getenv("SLURM_STEP_NUM_TASKS"),
                                   "--nodelist",
                                   getenv("SLURM_STEP_NODELIST"),
                                   realpath("/proc/self/exe", self)};

    for (size_t i = 0; i < GF_COUNT(options); i++)
        GF_PUSH(words, options[i]);
    do
        GF_PUSH(words, *++argv);
    while (*argv);

    pid_t pid = gf_start_program(words.items, env->entries.items, NULL, 0, err);

    free(words.items);
    return pid;
}

/* Sends srun's exit status back. If the rank is killed first, so is the farm. */
static _Noreturn void mind(int socket, char **argv, const struct gf_env *env)
{
    struct gf_error err;
    sigset_t all, child;
    int status = 0;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);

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
            kill(srun, SIGTERM);
            fds[0].fd = -1;
        }
    }
    status = WIFEXITED(status) ? WEXITSTATUS(status) : GF_EXIT_BROKEN;
    gf_write_all(socket, &status, sizeof status);
    _exit(0);
}

/* Straight to the new ranks on this host, since srun would pass it to the tasks as well. */
static void forward(int number, const char *marker)
{
    struct gf_processes processes = {0};

    gf_processes_read(&processes);
    for (size_t i = 0; i < processes.all.count; i++) {
        const struct gf_process *process = &processes.all.items[i];

        if (strcmp(process->name, PACKAGE_NAME) == 0 &&
            gf_process_has_variable(process->pid, marker))
            kill(process->pid,
                 number == SIGINT ? SIGTERM : number); /* it may have had one already */
    }
    free(processes.all.items);
}

static int await_minder(int socket, const char *marker)
{
    struct pollfd fds[] = {{socket, POLLIN, 0}, {gf_signals_install(), POLLIN, 0}};
    int status;

    gf_signals_defer();
    while (!fds[0].revents) {
        gf_poll(fds, GF_COUNT(fds), GF_NEVER);
        for (int number; (number = gf_signals_next());)
            forward(number, marker);
    }
    return read(socket, &status, sizeof status) == sizeof status ? status : GF_EXIT_BROKEN;
}

static int relaunch(char **argv)
{
    char *marker = gf_format(MARKER "=%d", getpid());
    int ends[2], status = GF_EXIT_BROKEN;
    struct gf_env env;
    pid_t parent = -1;

    gf_env_init(&env, environ);
    gf_env_set(&env, MARKER, strchr(marker, '=') + 1);
    gf_env_unset(&env, "SLURM_DISTRIBUTION");
    gf_env_unset_matching(&env, "PMI_*");
    gf_view_pass_on(&env);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 || (parent = fork()) < 0)
        gf_say("cannot start srun: %s", strerror(errno));
    if (parent == 0) {
        close(ends[0]);
        if (setsid() > 0 && fork() == 0)
            mind(ends[1], argv, &env);
        _exit(0);
    }
    if (parent > 0) {
        close(ends[1]);
        waitpid(parent, NULL, 0);
        status = await_minder(ends[0], marker);
    }
    gf_env_free(&env);
    free(marker);
    return status;
}

/* Several ranks would have to agree on it first. */
bool gf_launch_is_cramped(const struct gf_launch *launch)
{
    return launch->by_srun && launch->ranks == 1 && !getenv(MARKER) && gf_view_is_cramped() &&
           slurm_has_pmix();
}

int gf_launch_repair(const struct gf_launch *launch, char **argv)
{
    int status = GF_EXIT_USAGE;

    if (launch->rank)
        return launch->by_srun ? stand_by() : GF_EXIT_DONE;
    if (launch->by_srun && !getenv(MARKER) && slurm_has_pmix()) {
        status = relaunch(argv);
    } else {
        char *command = gf_options_quote("mpirun --map-by ppr:1:node ", argv, false);

        gf_say("%s, so the ranks cannot reach each other. Use Open MPI's own launcher: %s",
               launch->by_srun ? "this Slurm has no PMIx plugin" : "this mpirun is not Open MPI's",
               command);
        free(command);
    }
    if (launch->by_srun)
        dismiss_other_ranks();
    return status;
}
