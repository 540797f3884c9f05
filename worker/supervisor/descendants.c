#include "descendants.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/process.h"
#include "gpufarm/base/system.h"
#include "gpufarm/transport/message.h"
#include "gpufarm/worker/worker.h"

static void add_children(struct gf_descendants *all, pid_t pid, pid_t thread)
{
    struct gf_buffer children = {0};
    struct gf_process child;
    char name[32];

    snprintf(name, sizeof name, "task/%d/children", thread);
    if (gf_process_read(pid, name, &children))
        for (char *at = children.data; (pid = (pid_t)strtol(at, &at, 10)) > 0;)
            if (gf_process_describe(pid, &child))
                GF_PUSH(all->processes, child);
    gf_buffer_free(&children);
}

static void add_threads(struct gf_descendants *all, pid_t pid)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/%d/task", pid);

    DIR *folder = opendir(path);

    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);

        if (thread > 0) {
            GF_PUSH(all->threads, thread);
            add_children(all, pid, thread);
        }
    }
    closedir(folder);
}

struct gf_descendants gf_descendants_list(void)
{
    struct gf_descendants all = {0};

    if (gf_proc_is_ours())
        add_children(&all, getpid(), getpid());
    for (size_t i = 0; i < all.processes.count; i++)
        add_threads(&all, all.processes.items[i].pid);
    return all;
}

void gf_descendants_free(struct gf_descendants *all)
{
    free(all->processes.items);
    free(all->threads.items);
}

const struct gf_process *gf_descendants_parent(const struct gf_descendants *all,
                                               const struct gf_process *process)
{
    for (const struct gf_process *earlier = all->processes.items; earlier < process; earlier++)
        if (earlier->pid == process->parent)
            return earlier;
    return NULL;
}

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
