#include "rounds.h"

#include <sched.h>

#include "descendants.h"
#include "gpufarm/base/map.h"

#define MAX_INTERVAL_US GF_SECOND

/* Libraries visit other CPUs as they start: hwloc each for a moment, and PSM one for naps of 0.1 s.
 * So a thread has left only when it is seen in the same place in several rounds in a row: ten if it
 * sleeps, and four if it runs. */
#define RUNNING_EVIDENCE 3
#define ENOUGH_EVIDENCE 10

static bool has_strayed(pid_t thread, const struct gf_set *cpus, struct gf_set *mask)
{
    return sched_getaffinity(thread, sizeof *mask, (cpu_set_t *)mask) == 0 &&
           !gf_set_includes(cpus, mask);
}

/* A thread keeps what it chose of the task's own CPUs. */
static void move_back(const struct gf_descendants *all, const struct gf_set *cpus)
{
    struct gf_set mask;

    for (size_t i = 0; i < all->threads.count; i++) {
        if (!has_strayed(all->threads.items[i], cpus, &mask))
            continue;
        gf_set_intersect(&mask, cpus);
        sched_setaffinity(all->threads.items[i], sizeof mask,
                          (const cpu_set_t *)(gf_set_is_empty(&mask) ? cpus : &mask));
    }
}

/* Follows the first stray thread, and then moves them all. */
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
    struct gf_descendants all = gf_descendants_list();

    check_cores(rounds, &all, cpus);
    rounds->cost_us += gf_thread_cpu_us() - before_us;
    gf_memory_update(&rounds->memory, &all, age_us);
    gf_descendants_free(&all);

    int64_t wait_us =
        GF_MAX(rounds->evidence ? 0 : GF_MIN(age_us / 8, MAX_INTERVAL_US), GF_FIRST_ROUND_US);

    return GF_MAX(wait_us, gf_rounds_paid_off_us(rounds->cost_us) - age_us);
}
