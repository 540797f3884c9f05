#include "gpufarm/base/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "gpufarm/base/exit.h"
#include "gpufarm/base/system.h"

static int ends[2] = {-1, -1};
static volatile sig_atomic_t deferred;

static void handle(int number)
{
    int saved = errno;

    if (!deferred || write(ends[1], &(char){(char)number}, 1) < 0)
        _exit(GF_EXIT_UNFINISHED);
    errno = saved;
}

int gf_signals_install(void)
{
    struct sigaction action = {.sa_handler = handle, .sa_flags = SA_RESTART}, before;
    sigset_t none;

    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return -1;
    for (int number = 1; number < SIGSYS; number++) {
        bool under_nohup = number == SIGHUP && sigaction(number, NULL, &before) == 0 &&
                           before.sa_handler == SIG_IGN;

        if (gf_is_stop_signal(number) && !under_nohup)
            sigaction(number, &action, NULL);
    }

    /* A closed pipe or a file size limit is an error to handle, not a reason to die. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return ends[0];
}

void gf_signals_defer(void)
{
    deferred = 1;
}

int gf_signals_next(void)
{
    char number;

    return read(ends[0], &number, 1) == 1 ? number : 0;
}
