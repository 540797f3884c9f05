/* gf-worker: a guard, and below it the worker. Both adopt orphans, so that whichever of the two is
 * killed, the other is left to end the task. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "descendants.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/system.h"
#include "gpufarm/worker/warm.h"
#include "gpufarm/worker/worker.h"

/* MPI and launchers leave descriptors open across exec. */
static void close_inherited(int last_kept)
{
    GF_AUTO_FREE gf_pids fds = {0};

    gf_list_pids("/proc/self/fd", &fds);
    for (size_t i = 0; i < fds.count; i++)
        if (fds.items[i] > last_kept)
            close(fds.items[i]);
}

static void guard(FILE *agent, pid_t worker)
{
    int status = -1;

    if (worker > 0)
        waitpid(worker, &status, 0);

    /* A worker that left in good order has already given up on whatever remains. */
    bool clean = status == 0 ? waitpid(-1, NULL, WNOHANG) < 0 : gf_descendants_end();

    gf_message_write(agent, GF_MESSAGE(GF_WORKER_GONE, &clean, NULL));
}

int main(int argc, char **argv)
{
    pid_t child = argc == 3 ? (pid_t)strtol(argv[2], NULL, 10) : 0;
    bool is_warm_worker = child && strcmp(argv[1], "--warm-worker") == 0;
    sigset_t all;

    if (fcntl(GF_WORKER_SOCKET, F_SETFD, FD_CLOEXEC) < 0) {
        gf_say("this program is started by gpufarm");
        return GF_EXIT_USAGE;
    }
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    close_inherited(is_warm_worker ? GF_WARM_LINK : GF_WORKER_SOCKET);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    FILE *agent = fdopen(GF_WORKER_SOCKET, "w");

    if (is_warm_worker) {
        /* A warm-start server has made the processes, and the agent has yet to learn of them. */
        gf_write_all(GF_WORKER_SOCKET, &(pid_t){getppid()}, sizeof(pid_t));
        gf_worker_serve(agent, child);
    } else if (child || (child = fork())) {
        guard(agent, child);
    } else {
        gf_worker_serve(agent, 0);
    }
    return 0;
}
