#include "rounds.h"

#include <stdlib.h>
#include <string.h>

#include "descendants.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/cpus.h"
#include "gpufarm/base/map.h"

#define MAX_INTERVAL_US GF_SECOND
#define MAX_COUNT_INTERVAL_US (30 * GF_SECOND)

/* Libraries visit other CPUs as they start: hwloc each for a moment, and PSM one for naps of 0.1 s.
 * So a thread has left only when it is seen in the same place in several rounds in a row: ten if it
 * sleeps, and four if it runs. */
#define RUNNING_EVIDENCE 3
#define ENOUGH_EVIDENCE 10

/* Looking takes the task's own cores. After a first 30 ms, it may take a 500th of the task's
 * time: this is the age at which a task can afford what has been spent. */
static int64_t paid_off_us(int64_t cost_us)
{
    return (cost_us - 30 * GF_MILLISECOND) * 500;
}

static int64_t add_up(const struct gf_descendants *all, const char *file, const char *label)
{
    GF_AUTO_BUFFER(text);
    int64_t bytes = 0;

    for (size_t i = 0; i < all->processes.count; i++) {
        gf_buffer_clear(&text);
        gf_process_read(all->processes.items[i].pid, file, &text);

        const char *line = strstr(gf_buffer_text(&text), label);

        bytes += line ? strtoll(line + strlen(label), NULL, 10) * 1024 : 0;
    }
    return bytes;
}

static bool could_be_peak(const struct gf_memory *memory, const struct gf_descendants *all)
{
    int64_t sum_bytes = 0, known_bytes = memory->peak_bytes;

    for (size_t i = 0; i < all->processes.count; i++) {
        sum_bytes += all->processes.items[i].rss_bytes;
        known_bytes = GF_MAX(known_bytes, all->processes.items[i].rss_bytes);
    }
    return sum_bytes - sum_bytes / 50 > known_bytes;
}

/* Counting would wait for a process that hangs in a driver with its pages locked. */
static bool may_count(const struct gf_memory *memory, const struct gf_descendants *all,
                      int64_t age_us)
{
    for (size_t i = 0; i < all->processes.count; i++)
        if (all->processes.items[i].state == 'D')
            return false;
    return age_us >= paid_off_us(memory->cost_us);
}

/* An exact count makes the kernel walk every page, so it is made rarely. In between, the growth of
 * the processes' anonymous memory is added to it: none of that is shared unless one forks. */
static void update_memory(struct gf_memory *memory, const struct gf_descendants *all,
                          int64_t age_us)
{
    uint64_t processes = 0;

    if (!could_be_peak(memory, all))
        return;
    for (size_t i = 0; i < all->processes.count; i++)
        processes += gf_hash(&all->processes.items[i].pid, sizeof(pid_t), 0);

    int64_t anonymous_bytes = add_up(all, "status", "\nRssAnon:");
    bool is_due = processes != memory->processes ||
                  age_us >= memory->counted_us + GF_MIN(memory->counted_us, MAX_COUNT_INTERVAL_US);

    if (is_due && may_count(memory, all, age_us)) {
        int64_t before_us = gf_thread_cpu_us();

        memory->counted_bytes = add_up(all, "smaps_rollup", "\nPss:");
        memory->counted_us = age_us;
        memory->anonymous_bytes = anonymous_bytes;
        memory->processes = processes;
        memory->cost_us += gf_thread_cpu_us() - before_us;
    }
    if (processes == memory->processes)
        memory->peak_bytes = GF_MAX(memory->peak_bytes, memory->counted_bytes + anonymous_bytes -
                                                            memory->anonymous_bytes);
}

static bool has_strayed(pid_t thread, const struct gf_set *cpus, struct gf_set *mask)
{
    *mask = gf_cpus_of_thread(thread);
    return !gf_set_includes(cpus, mask);
}

/* A thread keeps what it chose of the task's own CPUs. */
static void move_back(const struct gf_descendants *all, const struct gf_set *cpus)
{
    struct gf_set mask;

    for (size_t i = 0; i < all->threads.count; i++) {
        if (!has_strayed(all->threads.items[i], cpus, &mask))
            continue;
        gf_set_intersect(&mask, cpus);
        gf_bind_thread(all->threads.items[i], gf_set_is_empty(&mask) ? cpus : &mask);
    }
}

/* Watches one thread that is bound to other CPUs. If it stays there, all such are moved back. */
static void check_cores(struct gf_rounds *rounds, const struct gf_descendants *all,
                        const struct gf_set *cpus)
{
    struct gf_process thread;
    struct gf_set mask;
    size_t at = 0;

    while (at < all->threads.count && !has_strayed(all->threads.items[at], cpus, &mask))
        at++;
    if (at == all->threads.count || !gf_process_describe(all->threads.items[at], &thread)) {
        rounds->evidence = 0;
        return;
    }

    uint64_t stray = gf_hash(&mask, sizeof mask, thread.pid);

    if (stray != rounds->stray)
        rounds->evidence = 0;
    rounds->stray = stray;
    rounds->evidence += thread.state == 'R' ? RUNNING_EVIDENCE : 1;
    if (rounds->evidence >= ENOUGH_EVIDENCE) {
        move_back(all, cpus);
        rounds->left_cores = true;
        rounds->evidence = 0;
    }
}

void gf_rounds_check_ended(struct gf_rounds *rounds, const struct gf_set *cpus, pid_t pid)
{
    struct gf_set mask;

    rounds->left_cores |= has_strayed(pid, cpus, &mask);
}

int64_t gf_rounds_make(struct gf_rounds *rounds, const struct gf_set *cpus, int64_t age_us)
{
    int64_t before_us = gf_thread_cpu_us();
    GF_AUTO_DESCENDANTS(all);

    check_cores(rounds, &all, cpus);
    rounds->cost_us += gf_thread_cpu_us() - before_us;
    update_memory(&rounds->memory, &all, age_us);

    int64_t wait_us =
        GF_MAX(rounds->evidence ? 0 : GF_MIN(age_us / 8, MAX_INTERVAL_US), GF_FIRST_ROUND_US);

    return GF_MAX(wait_us, paid_off_us(rounds->cost_us) - age_us);
}
