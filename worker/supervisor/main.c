/* gf-worker: a guard, and below it the worker. Both adopt orphans, so that whichever of the two is
 * killed, the other is left to end the task. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "gpufarm/error.h"
#include "gpufarm/exit.h"
#include "gpufarm/worker.h"

/* MPI and launchers leave descriptors open across exec. */
static void close_inherited(void)
{
    DIR *folder = opendir("/proc/self/fd");

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (fd > GF_WORKER_SOCKET && fd != dirfd(folder))
            close(fd);
    }
    if (folder)
        closedir(folder);
}

int main(void)
{
    sigset_t all;

    if (fcntl(GF_WORKER_SOCKET, F_SETFD, FD_CLOEXEC) < 0) {
        gf_say("this program is started by gpufarm");
        return GF_EXIT_USAGE;
    }
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    close_inherited();
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    pid_t worker = fork();

    if (worker == 0)
        gf_worker_serve();
    else
        gf_worker_guard(worker);
    return 0;
}
