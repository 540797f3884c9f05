/* An exact count makes the kernel walk every page, so it is made rarely. In between, the growth of
 * the processes' anonymous memory is added to it: none of that is shared unless one forks. */
#include "memory.h"

#include <stdlib.h>
#include <string.h>

#include "descendants.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "rounds.h"

#define MAX_COUNT_INTERVAL_US (30 * GF_SECOND)

static int64_t add_up(const struct gf_descendants *all, const char *file, const char *label)
{
    struct gf_buffer text = {0};
    int64_t bytes = 0;

    for (size_t i = 0; i < all->processes.count; i++) {
        gf_buffer_clear(&text);
        gf_process_read(all->processes.items[i].pid, file, &text);

        const char *line = strstr(gf_buffer_text(&text), label);

        bytes += line ? strtoll(line + strlen(label), NULL, 10) * 1024 : 0;
    }
    gf_buffer_free(&text);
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
    return age_us >= gf_rounds_paid_off_us(memory->cost_us);
}

void gf_memory_update(struct gf_memory *memory, const struct gf_descendants *all, int64_t age_us)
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
