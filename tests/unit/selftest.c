#include "../../runtime/selftest/checks.h"

#include "gpufarm/base/clock.h"
#include "unit.h"

#define MIB (1 << 20)

/* Check runs each test in a process of its own, so these start as they are here. */
static struct gf_core core = {.cpus = {4}, .cpu_count = 1, .numa = 1};
static struct gf_card spec = {.device = {GF_VENDOR_NVIDIA, .pci = "0000:01:00.0"}, .home = {{1}}};
static struct gf_layout host = {.core_count = 1, .card_count = 1, .cores = &core, .cards = &spec};
static struct gf_finding findings[GF_CHECKS];

/* Four seconds at 100 to 200 W, three of them at work. */
static struct gf_evidence sound_card(void)
{
    struct gf_round round = {
        .ran = true,
        .outcome = GF_OUTCOME_CANCELLED,
        .wall_us = 4 * GF_SECOND,
        .usage = {.gpu_memory_bytes = 300 * MIB, .gpu_energy_mj = 700000, .gpu_busy_percent = 80},
        .said = {.device_count = 1,
                 .device = spec.device,
                 .cpus = {{1 << 4}},
                 .facts = {[GF_FACT_FREE_BYTES] = 1000 * MIB,
                           [GF_FACT_TAKEN_BYTES] = 256 * MIB,
                           [GF_FACT_WORK_US] = 3 * GF_SECOND,
                           [GF_FACT_LEAST_POWER_MW] = 100000,
                           [GF_FACT_MOST_POWER_MW] = 200000,
                           [GF_FACT_NUMA_NODE] = 1}}};

    return (struct gf_evidence){&host, 0, round, round};
}

/* A bit for each check that fails. */
static int failures(const struct gf_evidence *card)
{
    int bits = 0;

    gf_check_card(card, card, 1, findings);
    for (int check = 0; check < GF_CHECKS; check++)
        bits |= (findings[check].grade == GF_FAILED) << check;
    return bits;
}

START_TEST(memory_from_another_numa_node_fails)
{
    struct gf_evidence card = sound_card();

    ck_assert_int_eq(failures(&card), 0);
    card.work.said.facts[GF_FACT_NUMA_NODE] = 0;
    ck_assert_int_eq(failures(&card), 1 << GF_CHECK_NUMA);
    card.work.said.facts[GF_FACT_NUMA_NODE] = GF_UNKNOWN;
    ck_assert_int_eq(failures(&card), 0);
}
END_TEST

START_TEST(energy_must_agree_with_power)
{
    struct gf_evidence card = sound_card();

    card.work.usage.gpu_energy_mj = 2000000;
    ck_assert_int_eq(failures(&card), 1 << GF_CHECK_ENERGY);
    card.work.usage.gpu_energy_mj = 200000;
    ck_assert_int_eq(failures(&card), 1 << GF_CHECK_ENERGY);
}
END_TEST

START_TEST(counters_that_a_device_does_not_own_are_not_expected)
{
    struct gf_evidence card = sound_card();

    card.work.usage.gpu_energy_mj = GF_UNKNOWN;
    card.work.said.facts[GF_FACT_SHARES_COUNTERS] = 1;
    ck_assert_int_eq(failures(&card), 0);
    card.work.usage.gpu_busy_percent = GF_UNKNOWN;
    ck_assert_int_eq(failures(&card), 1 << GF_CHECK_BUSY);
    spec.device.partition = true;
    ck_assert_int_eq(failures(&card), 0);
}
END_TEST

START_TEST(a_task_that_outlives_its_kill_fails)
{
    struct gf_evidence card = sound_card();

    card.work.flags = GF_FLAG_UNKILLABLE;
    ck_assert_int_eq(failures(&card), 1 << GF_CHECK_FREED);
}
END_TEST

UNIT_MAIN("selftest", memory_from_another_numa_node_fails, energy_must_agree_with_power,
          counters_that_a_device_does_not_own_are_not_expected, a_task_that_outlives_its_kill_fails)
