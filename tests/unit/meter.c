#include "../../worker/gpu/meter.h"

#include <stdio.h>
#include <stdlib.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/node/gpu.h"
#include "unit.h"

#define WORKER 100
#define OTHER_WORKER 200
#define IDLE_BYTES 300

static const struct gf_lineage own = {GF_ORIGIN_FARM, 2, {101, WORKER}};
static const struct gf_lineage neighbour = {GF_ORIGIN_FARM, 2, {201, OTHER_WORKER}};
static const struct gf_lineage stranger = {GF_ORIGIN_FOREIGN, 2, {301, 1}};
static const struct gf_lineage untraced = {GF_ORIGIN_UNKNOWN, 1, {WORKER}};

/* Check runs each test in a process of its own, so these start as zero. */
static struct gf_meter meter;
static struct gf_tally tally;
static struct gf_usage usage;
static struct gf_reading card;

/* A second passes in which the card draws 'watts'. Process N holds N times 1000 bytes. */
static void pass_second(int watts, int busy_percent, int count, const struct gf_lineage *processes)
{
    card.time_us += GF_SECOND;
    card.energy_mj += 1000 * watts;
    card.busy_percent = busy_percent;
    card.memory_bytes = IDLE_BYTES;
    card.process_count = count;
    for (int i = 0; i < count; i++) {
        card.processes[i] = (struct gf_gpu_process){processes[i].pids[0], 1000 * (i + 1)};
        card.memory_bytes += card.processes[i].bytes;
    }
    gf_meter_add(&meter, &card, processes);
}

/* The card is read just before an attempt starts, and at its end. */
static void start(void)
{
    pass_second(50, 0, 0, NULL);
    gf_meter_open(&meter, &tally, WORKER, card.time_us);
}

static unsigned finish(void)
{
    gf_tally_end(&tally, card.time_us, false);
    return gf_tallies_close(&tally, 1, &usage);
}

static unsigned run(int seconds, int busy_percent, int count, const struct gf_lineage *processes)
{
    start();
    while (seconds--)
        pass_second(100, busy_percent, count, processes);
    return finish();
}

static void expect_usage(int64_t memory_bytes, int64_t energy_mj, int64_t busy_percent)
{
    ck_assert_int_eq(usage.gpu_memory_bytes, memory_bytes);
    ck_assert_int_eq(usage.gpu_energy_mj, energy_mj);
    ck_assert_int_eq(usage.gpu_busy_percent, busy_percent);
}

START_TEST(counters_are_read_at_an_attempts_two_ends)
{
    pass_second(900, 0, 0, NULL);
    gf_meter_open(&meter, &tally, WORKER, card.time_us + GF_SECOND - 1);
    ck_assert_int_eq(gf_meter_due_us(&meter), 0);
    pass_second(900, 0, 0, NULL);
    pass_second(100, 20, 1, &own);
    pass_second(300, 80, 2, (struct gf_lineage[]){own, own});
    ck_assert_int_gt(gf_meter_due_us(&meter), card.time_us);
    gf_tally_end(&tally, card.time_us + GF_SECOND - 1, false);
    ck_assert_int_eq(gf_meter_due_us(&meter), 0);
    pass_second(200, 0, 0, NULL);
    ck_assert(!tally.wants_reading);
    ck_assert_int_eq(gf_tallies_close(&tally, 1, &usage), 0);
    expect_usage(3000, 100000 + 300000 + 200000, (20 + 80 + 80) / 3);
}
END_TEST

START_TEST(an_attempt_gets_nothing_of_the_one_before)
{
    card.window_us = 3 * GF_SECOND / 2;
    run(3, 100, 1, &neighbour);
    gf_meter_open(&meter, &tally, WORKER, card.time_us + GF_SECOND / 2);
    pass_second(900, 100, 1, &own);
    pass_second(100, 10, 1, &own);
    finish();
    expect_usage(1000, 150000, 10);

    gf_meter_open(&meter, &tally, WORKER, card.time_us);
    pass_second(100, 10, 1, &own);
    finish();
    expect_usage(1000, 100000, GF_UNKNOWN);
}
END_TEST

START_TEST(a_stream_of_short_attempts_asks_for_no_readings)
{
    start();
    finish();
    for (int64_t now_us = card.time_us; now_us < 10 * GF_SECOND; now_us += GF_SECOND / 10) {
        gf_meter_open(&meter, &tally, WORKER, now_us);
        ck_assert_int_gt(gf_meter_due_us(&meter), now_us + GF_SECOND / 10);
        gf_tally_end(&tally, now_us + GF_SECOND / 10, false);
        ck_assert(!tally.wants_reading);
        gf_tallies_close(&tally, 1, &usage);
    }
}
END_TEST

START_TEST(power_stands_in_for_a_missing_energy_counter)
{
    card.energy_mj = -1000000000;
    card.power_mw = 70000;
    run(2, 50, 1, &own);
    expect_usage(1000, 140000, 50);
    card.power_mw = GF_UNKNOWN;
    run(2, GF_UNKNOWN, 1, &own);
    expect_usage(1000, GF_UNKNOWN, GF_UNKNOWN);
}
END_TEST

START_TEST(what_was_not_measured_is_unknown)
{
    run(0, 0, 0, NULL);
    expect_usage(GF_UNKNOWN, GF_UNKNOWN, GF_UNKNOWN);

    start();
    pass_second(100, 90, 1, &own);
    pass_second(100, 90, 1, &own);
    card.time_us += 3600 * GF_SECOND; /* the driver hangs */
    finish();
    expect_usage(1000, GF_UNKNOWN, GF_UNKNOWN);
}
END_TEST

START_TEST(attempts_that_share_a_card_get_only_their_own_memory)
{
    struct gf_tally other;

    start();
    gf_meter_open(&meter, &other, OTHER_WORKER, card.time_us);
    for (int i = 0; i < 3; i++)
        pass_second(100, 90, 2, (struct gf_lineage[]){own, neighbour});
    ck_assert_int_eq(finish(), GF_FLAG_SHARED_CARD);
    expect_usage(1000, GF_UNKNOWN, GF_UNKNOWN);
    gf_tally_end(&other, card.time_us, false);
    gf_tallies_close(&other, 1, &usage);
    expect_usage(2000, GF_UNKNOWN, GF_UNKNOWN);
}
END_TEST

START_TEST(a_stranger_is_flagged_but_an_unknown_process_is_not)
{
    ck_assert_int_eq(run(3, 90, 2, (struct gf_lineage[]){own, stranger}), GF_FLAG_FOREIGN_PROCESS);
    expect_usage(1000, GF_UNKNOWN, GF_UNKNOWN);
    ck_assert_int_eq(run(20, 0, 1, &untraced), 0);
    expect_usage(1000, 2000000, 0);
}
END_TEST

START_TEST(only_a_long_attempt_without_a_trace_left_its_card_unused)
{
    ck_assert_int_eq(run(20, 0, 0, NULL), GF_FLAG_GPU_UNUSED);
    expect_usage(0, 2000000, 0);
    ck_assert_int_eq(run(5, 0, 0, NULL), 0);
    ck_assert_int_eq(run(20, 30, 0, NULL), 0);
    ck_assert_int_eq(run(20, 0, 1, &own), 0);
    ck_assert_int_eq(run(20, 0, GF_UNKNOWN, NULL), 0);
}
END_TEST

static unsigned run_with_one_second_of(bool *condition)
{
    start();
    for (int i = 0; i < 4; i++) {
        *condition = i == 1;
        pass_second(100, 90, 1, &own);
    }
    return finish();
}

START_TEST(heat_and_errors_count_at_once_but_the_power_cap_only_if_it_lasts)
{
    ck_assert_int_eq(run_with_one_second_of(&card.slowed), GF_FLAG_THROTTLED);
    ck_assert_int_eq(run_with_one_second_of(&card.failing), GF_FLAG_DRIVER_ERROR);
    ck_assert_int_eq(run_with_one_second_of(&card.power_capped), 0);
    card.power_capped = true;
    ck_assert_int_eq(run(4, 90, 1, &own), GF_FLAG_THROTTLED);
}
END_TEST

START_TEST(a_curve_thins_out_as_the_run_ages)
{
    struct gf_sample sample = {0};
    int points = 0;

    for (int second = 0; second < 24 * 3600; second++) {
        pass_second(second % 2 ? 100 : 300, 40, 1, &own);
        points += gf_meter_take_point(&meter, &sample);
        if (second == 60)
            ck_assert_int_eq(points, 60);
    }
    ck_assert_int_lt(points, 2000);
    ck_assert_int_eq(sample.power_mw, 200000);
    ck_assert_int_eq(sample.busy_percent, 40);
    ck_assert_int_eq(sample.memory_bytes, IDLE_BYTES + 1000);
}
END_TEST

static void shell(const char *folder, const char *script)
{
    struct gf_buffer output = {0};
    struct gf_error err;
    const char *argv[] = {"env", "-C", folder, "sh", "-ec", script, NULL};

    ck_assert_int_eq(gf_run_program(argv, NULL, 60 * GF_SECOND, &output, &err), 0);
    gf_buffer_free(&output);
}

static bool read_amdgpu(const char *sysfs)
{
    struct gf_sensor *sensor = gf_amdgpu_sensor(sysfs, &(struct gf_device){.pci = "0001:c1:00.0"});
    bool shares_supply = sensor->shares_supply;

    card.power_mw = GF_UNKNOWN;
    sensor->read(sensor, &card);
    free(sensor);
    return shares_supply;
}

START_TEST(amd_cards_are_read_from_the_kernels_files)
{
    char sysfs[] = "/tmp/gpufarm-sysfs-XXXXXX";

    shell(mkdtemp(sysfs), "put() { mkdir -p \"${1%/*}\"; printf \"$2\\n\" >\"$1\"; }\n"
                          "card=bus/pci/devices/0001:c1:00.0 kfd=class/kfd/kfd\n"
                          "put $card/device 0x7408; put $card/gpu_busy_percent 37\n"
                          "put $card/mem_info_vram_used 9000\n"
                          "put $card/hwmon/hwmon4/power1_input 250000000\n"
                          "for n in 0 1; do put $kfd/topology/nodes/$n/gpu_id 5$n\n"
                          "put $kfd/topology/nodes/$n/properties "
                          "\"simd_count 4\\nlocation_id 49408\\ndomain $n\"; done\n"
                          "put $kfd/proc/77/vram_51 8000000\n"
                          "put $kfd/proc/78/vram_51 4096; put $kfd/proc/78/vram_50 5000000");
    ck_assert(read_amdgpu(sysfs));
    ck_assert_int_eq(card.busy_percent, 37);
    ck_assert_int_eq(card.memory_bytes, 9000);
    ck_assert_int_eq(card.power_mw, 250000);
    ck_assert_int_eq(card.process_count, 1);
    ck_assert_int_eq(card.processes[0].pid, 77);
    ck_assert_int_eq(card.processes[0].bytes, 8000000);

    shell(sysfs, "echo CPX >bus/pci/devices/0001:c1:00.0/current_compute_partition");
    read_amdgpu(sysfs);
    ck_assert_int_eq(card.busy_percent, GF_UNKNOWN);
    ck_assert_int_eq(card.power_mw, GF_UNKNOWN);
    ck_assert_int_eq(card.process_count, 1);
    shell(sysfs, "rm -r bus class");
    ck_assert_int_eq(remove(sysfs), 0);
}
END_TEST

UNIT_MAIN("meter", counters_are_read_at_an_attempts_two_ends,
          an_attempt_gets_nothing_of_the_one_before,
          a_stream_of_short_attempts_asks_for_no_readings,
          power_stands_in_for_a_missing_energy_counter, what_was_not_measured_is_unknown,
          attempts_that_share_a_card_get_only_their_own_memory,
          a_stranger_is_flagged_but_an_unknown_process_is_not,
          only_a_long_attempt_without_a_trace_left_its_card_unused,
          heat_and_errors_count_at_once_but_the_power_cap_only_if_it_lasts,
          a_curve_thins_out_as_the_run_ages, amd_cards_are_read_from_the_kernels_files)
