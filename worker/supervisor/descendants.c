#include "descendants.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/worker/worker.h"

static const struct gf_process *find(const struct gf_descendants *all, pid_t pid)
{
    for (size_t i = 0; i < all->processes.count; i++)
        if (all->processes.items[i].pid == pid)
            return &all->processes.items[i];
    return NULL;
}

static void add_children(struct gf_descendants *all, pid_t pid, pid_t thread)
{
    GF_AUTO_BUFFER(children);
    struct gf_process child;
    char name[32];

    snprintf(name, sizeof name, "task/%d/children", thread);
    if (gf_process_read(pid, name, &children))
        for (char *at = children.data; (pid = (pid_t)strtol(at, &at, 10)) > 0;)
            if (!find(all, pid) && gf_process_describe(pid, &child))
                GF_PUSH(all->processes, child);
}

static void add_threads(struct gf_descendants *all, pid_t pid)
{
    size_t first = all->threads.count;
    char path[32];

    snprintf(path, sizeof path, "/proc/%d/task", pid);
    gf_list_pids(path, &all->threads);
    for (size_t i = first; i < all->threads.count; i++)
        add_children(all, pid, all->threads.items[i]);
}

/* Goes round again for the orphans of processes that ended during the walk. */
struct gf_descendants gf_descendants_list(void)
{
    struct gf_descendants all = {0};
    size_t walked = 0;

    for (int round = 0; round < 2 && gf_proc_is_ours(); round++)
        for (add_children(&all, getpid(), getpid()); walked < all.processes.count; walked++)
            add_threads(&all, all.processes.items[walked].pid);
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
    const struct gf_process *parent = find(all, process->parent);

    return parent && parent < process ? parent : NULL;
}

void gf_descendants_signal(int signal_number, pid_t spared_group)
{
    GF_AUTO_DESCENDANTS(all);

    for (size_t i = 0; i < all.processes.count; i++)
        if (!spared_group || all.processes.items[i].group != spared_group)
            kill(all.processes.items[i].pid, signal_number);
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

int gf_fatal_signal(int status)
{
    if (WIFSIGNALED(status))
        return WTERMSIG(status);
    return WEXITSTATUS(status) > 128 ? WEXITSTATUS(status) - 128 : 0;
}
