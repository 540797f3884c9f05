#include "checks.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/units.h"

/* A link that has lost lanes or a generation has half the speed or less. */
#define SLOW_SHARE 0.7

/* Power is read at moments and smoothed by the driver, so it bounds the mean only loosely. */
#define POWER_TOLERANCE 1.5

#define SLOW_READING_US (50 * GF_MILLISECOND)

#define SHOW(finding, ...) snprintf((finding)->value, sizeof(finding)->value, __VA_ARGS__)
#define FAIL(finding, ...) explain(finding, GF_FAILED, __VA_ARGS__)
#define NOTE(finding, ...) explain(finding, GF_NOTED, __VA_ARGS__)

const char *const gf_check_names[GF_CHECKS] = {"UUID",    "CPUS",   "NUMA",    "MODE",
                                               "WORK",    "MEMORY", "BUSY",    "ENERGY",
                                               "READING", "FREED",  "TO_CARD", "FROM_CARD"};

__attribute__((format(printf, 3, 4))) static void
explain(struct gf_finding *finding, enum gf_grade grade, const char *format, ...)
{
    va_list arguments;

    finding->grade = grade;
    va_start(arguments, format);
    vsnprintf(finding->explanation, sizeof finding->explanation, format, arguments);
    va_end(arguments);
}

static const struct gf_device *device_of(const struct gf_evidence *card)
{
    return &card->host->cards[card->slot].device;
}

static int64_t fact(const struct gf_evidence *card, enum gf_fact which)
{
    return card->work.said.facts[which];
}

static bool has_worked(const struct gf_evidence *card)
{
    return fact(card, GF_FACT_WRONG_WORDS) >= 0;
}

/* A partition has no counters of its own, and those of a card in company are not recorded. */
static bool has_counters(const struct gf_evidence *card)
{
    return has_worked(card) && !device_of(card)->partition &&
           !(card->work.flags & GF_FLAG_FOREIGN_PROCESS);
}

static const char *readings_remedy(const struct gf_evidence *card)
{
    return device_of(card)->vendor == GF_VENDOR_AMD
               ? "Tasks will run, but without this reading. See that /sys shows the card's amdgpu "
                 "files inside the job."
               : "Tasks will run, but without this reading. See that nvidia-smi shows it inside "
                 "the job, and that libnvidia-ml.so.1 is the driver's own.";
}

static void check_uuid(const struct gf_evidence *card, struct gf_finding *finding)
{
    const struct gf_exercise *said = &card->work.said;

    if (!card->work.ran || (!said->device_count && *said->problem))
        return;
    SHOW(finding, "%.12s", *said->device.uuid ? said->device.uuid : said->device.pci);
    if (said->device_count != 1 || gf_device_compare(&said->device, device_of(card)) != 0)
        FAIL(finding,
             "its task saw %d cards, the first of them '%s' at '%s', instead of just this one. "
             "Look for a task prolog, BASH_ENV, a preloaded library or an MPS daemon that changes "
             "which cards are visible.",
             said->device_count, said->device.uuid, said->device.pci);
}

static void check_binding(const struct gf_evidence *card, struct gf_finding *cores,
                          struct gf_finding *memory)
{
    struct gf_set cpus = {0}, numa_nodes = {0};
    GF_AUTO_BUFFER(given);
    GF_AUTO_BUFFER(used);
    int64_t node = fact(card, GF_FACT_NUMA_NODE);

    gf_layout_locate(card->host, &card->host->cards[card->slot].home, &cpus, &numa_nodes);
    gf_set_print(&cpus, &given);
    gf_set_print(&card->work.said.cpus, &used);
    SHOW(cores, "%s", gf_buffer_text(&used));
    if (!gf_set_includes(&cpus, &card->work.said.cpus) || card->work.flags & GF_FLAG_WRONG_CORES)
        FAIL(cores,
             "its task was given CPUs %s, but did not stay on them. Look for a preloaded library, "
             "or a daemon such as numad, that moves processes.",
             gf_buffer_text(&given));
    if (node >= 0)
        SHOW(memory, "%d", (int)node);
    if (node >= 0 && node < GF_SET_SIZE && !gf_set_has(&numa_nodes, (int)node))
        FAIL(memory,
             "its task got memory from a NUMA node that is not its cores'. See with numactl -H "
             "that theirs has free memory, and that the job's cpuset.mems includes it.");
}

static void check_mode(const struct gf_evidence *card, struct gf_finding *finding)
{
    SHOW(finding, device_of(card)->exclusive ? "exclusive" : "default");
    if (device_of(card)->exclusive)
        NOTE(finding,
             "in exclusive-process mode it takes one process at a time, so it is never shared and "
             "a task cannot put two ranks on it. To change that, ask for the mode Default.");
}

static void check_work(const struct gf_evidence *card, struct gf_finding *finding)
{
    static const char remedy[] =
        "Look for the driver's messages in dmesg, and tell the site about this card.";
    const struct gf_round *work = &card->work;

    SHOW(finding, "ok");
    if (!work->ran)
        FAIL(finding, "no task ran on it. See what gpufarm printed before this table.");
    else if (work->flags & GF_FLAG_FOREIGN_PROCESS)
        FAIL(finding,
             "a process from outside the farm was on it. End that, or reserve whole nodes.");
    else if (*work->said.problem)
        FAIL(finding, "%s. %s", work->said.problem, remedy);
    else if (!has_worked(card))
        FAIL(finding, "its task ended before its work was done: %s. %s", work->cause.text, remedy);
    else if (fact(card, GF_FACT_WRONG_WORDS))
        FAIL(finding, "%lld of its results were wrong. %s",
             (long long)fact(card, GF_FACT_WRONG_WORDS), remedy);
    else if (work->flags & GF_FLAG_DRIVER_ERROR)
        FAIL(finding, "the driver reported an error. %s", remedy);
    else if (work->flags & GF_FLAG_THROTTLED)
        NOTE(finding, "it lowered its clocks under a light load, so timings will vary. Tell the "
                      "site to check its cooling and its power limit.");
}

static void check_memory(const struct gf_evidence *card, struct gf_finding *finding)
{
    int64_t taken = fact(card, GF_FACT_TAKEN_BYTES), recorded = card->work.usage.gpu_memory_bytes;

    if (!has_worked(card))
        return;
    SHOW(finding, "%s", recorded < 0 ? "none" : gf_show_size(recorded).text);
    if (recorded < taken)
        FAIL(finding, "its task took %s, but the memory recorded is %s. %s",
             gf_show_size(taken).text, finding->value, readings_remedy(card));
}

static void check_busy(const struct gf_evidence *card, struct gf_finding *finding)
{
    if (!has_counters(card))
        return;

    int least = (int)(100 * fact(card, GF_FACT_WORK_US) / GF_MAX(card->work.wall_us, 1));
    int recorded = (int)card->work.usage.gpu_busy_percent;

    SHOW(finding, recorded < 0 ? "none" : "%d%%", recorded);
    if (recorded <= least / 2)
        FAIL(finding, "its task kept it at least %d%% busy, but the utilisation recorded is %s. %s",
             least, finding->value, readings_remedy(card));
}

static void check_energy(const struct gf_evidence *card, struct gf_finding *finding)
{
    if (!has_counters(card) || fact(card, GF_FACT_SHARES_COUNTERS) > 0)
        return;

    double seconds = (double)card->work.wall_us / GF_SECOND;
    double least = (double)fact(card, GF_FACT_LEAST_POWER_MW) / 1000 * seconds;
    double most = (double)fact(card, GF_FACT_MOST_POWER_MW) / 1000 * seconds;
    double recorded = (double)card->work.usage.gpu_energy_mj / 1000;

    SHOW(finding, recorded < 0 ? "none" : "%.0fJ", recorded);
    if (recorded < 0)
        FAIL(finding, "no energy was recorded. %s", readings_remedy(card));
    else if (least > 0 && (recorded < least / POWER_TOLERANCE || recorded > most * POWER_TOLERANCE))
        FAIL(finding,
             "its power comes to between %.0fJ and %.0fJ, but its energy counter gave %s. Do not "
             "rely on its energy, and tell the site about this card.",
             least, most, finding->value);
}

static void check_reading(const struct gf_evidence *card, struct gf_finding *finding)
{
    int64_t cost_us = fact(card, GF_FACT_READING_US);

    if (cost_us >= 0)
        SHOW(finding, "%.1fms", (double)cost_us / GF_MILLISECOND);
    if (cost_us > SLOW_READING_US)
        NOTE(finding, "the driver is slow to answer, so short tasks may get no readings. Look for "
                      "a monitor that keeps it busy, and ask for persistence mode.");
}

static void check_freed(const struct gf_evidence *card, struct gf_finding *finding)
{
    static const char remedy[] =
        "Tasks that follow a killed one may fail; tell the site about this card.";
    const struct gf_round *after = &card->after;
    int64_t free_bytes = after->said.facts[GF_FACT_FREE_BYTES];
    int64_t lost_bytes = fact(card, GF_FACT_FREE_BYTES) - free_bytes;

    if (!has_worked(card))
        return;
    SHOW(finding, "ok");
    if (card->work.flags & GF_FLAG_UNKILLABLE)
        FAIL(finding, "its task could not be killed. %s", remedy);
    else if (card->work.outcome == GF_OUTCOME_TIMEOUT)
        FAIL(finding, "its task's request to be cancelled never reached the farm. Run in a folder "
                      "whose changes all nodes see promptly.");
    else if (!after->ran)
        FAIL(finding, "no second task ran on it. See what gpufarm printed before this table.");
    else if (free_bytes < 0)
        FAIL(finding, "after a task was killed, the next could not use it: %s. %s",
             *after->said.problem ? after->said.problem : after->cause.text, remedy);
    else if (lost_bytes > fact(card, GF_FACT_TAKEN_BYTES) / 2)
        FAIL(finding, "after a task was killed, %s of its memory stayed taken. %s",
             gf_show_size(lost_bytes).text, remedy);
}

static void check_copies(const struct gf_evidence *card, const struct gf_evidence *cards,
                         size_t count, enum gf_fact direction, struct gf_finding *finding)
{
    const struct gf_evidence *fastest = card;
    double rate = (double)fact(card, direction) / 1e9;

    if (rate < 0)
        return;
    for (const struct gf_evidence *other = cards; other < cards + count; other++)
        if (fact(other, direction) > fact(fastest, direction) &&
            strcmp(device_of(other)->model, device_of(card)->model) == 0 &&
            strcmp(other->host->cpu_model, card->host->cpu_model) == 0)
            fastest = other;

    double best = (double)fact(fastest, direction) / 1e9;

    SHOW(finding, "%.1fGB/s", rate);
    if (rate < best * SLOW_SHARE)
        FAIL(finding,
             "it copies at %s, while its like in %s slot %d reaches %.1fGB/s. Compare the speed "
             "and width of their PCIe links (lspci -vv, LnkSta).",
             finding->value, fastest->host->host, fastest->slot, best);
}

void gf_check_card(const struct gf_evidence *card, const struct gf_evidence *cards, size_t count,
                   struct gf_finding findings[GF_CHECKS])
{
    memset(findings, 0, GF_CHECKS * sizeof *findings);
    check_uuid(card, &findings[GF_CHECK_UUID]);
    check_binding(card, &findings[GF_CHECK_CPUS], &findings[GF_CHECK_NUMA]);
    check_mode(card, &findings[GF_CHECK_MODE]);
    check_work(card, &findings[GF_CHECK_WORK]);
    check_memory(card, &findings[GF_CHECK_MEMORY]);
    check_busy(card, &findings[GF_CHECK_BUSY]);
    check_energy(card, &findings[GF_CHECK_ENERGY]);
    check_reading(card, &findings[GF_CHECK_READING]);
    check_freed(card, &findings[GF_CHECK_FREED]);
    check_copies(card, cards, count, GF_FACT_TO_CARD_BYTES_PER_S, &findings[GF_CHECK_TO_CARD]);
    check_copies(card, cards, count, GF_FACT_FROM_CARD_BYTES_PER_S, &findings[GF_CHECK_FROM_CARD]);
}
