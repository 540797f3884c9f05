#include "descendants.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/buffer.h"
#include "gpufarm/clock.h"
#include "gpufarm/message.h"
#include "gpufarm/process.h"
#include "gpufarm/system.h"
#include "gpufarm/worker.h"

void gf_descendants_signal(int signal_number, pid_t spared_group)
{
    struct gf_processes processes = {0};
    pid_t self = getpid();

    gf_processes_read(&processes);
    for (size_t i = 0; i < processes.all.count; i++) {
        const struct gf_process *process = &processes.all.items[i];

        if ((!spared_group || process->group != spared_group) &&
            gf_processes_descends(&processes, process, self))
            kill(process->pid, signal_number);
    }
    free(processes.all.items);
}

bool gf_descendants_end(void)
{
    int64_t start_us = gf_monotonic_us();

    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG | __WALL)) >= 0;) {
        int64_t waited_us = gf_monotonic_us() - start_us;

        if (waited_us > GF_UNKILLABLE_US)
            return false;
        if (!reaped) {
            gf_descendants_signal(SIGKILL, 0);
            gf_sleep_us(GF_MILLISECOND + waited_us / 8);
        }
    }
    return true;
}

void gf_worker_guard(pid_t worker_pid)
{
    struct gf_buffer out = {0};
    int status = -1;

    if (worker_pid > 0)
        waitpid(worker_pid, &status, 0);

    /* A worker that left in good order has already given up on whatever remains. */
    bool clean = status == 0 ? waitpid(-1, NULL, WNOHANG) < 0 : gf_descendants_end();

    gf_message_put(&out, GF_MESSAGE(GF_WORKER_GONE, &clean, NULL));
    gf_write_all(GF_WORKER_SOCKET, out.data, out.length);
    gf_buffer_free(&out);
}
