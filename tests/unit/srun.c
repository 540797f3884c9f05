#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/batch/syntax.h"
#include "unit.h"

static void expect(const char *word, enum gf_srun_option option, const char *value)
{
    struct gf_srun_word read = gf_srun_read_option(word);

    ck_assert_msg(read.option == option, "%s is option %d", word, read.option);
    ck_assert_pstr_eq(read.value, value);
}

START_TEST(options_are_read_as_getopt_reads_them)
{
    expect("-n", GF_SRUN_RANKS, NULL);
    expect("-n4", GF_SRUN_RANKS, "4");
    expect("-lun4", GF_SRUN_RANKS, "4");
    expect("-lun", GF_SRUN_RANKS, NULL);
    expect("--ntasks", GF_SRUN_RANKS, NULL);
    expect("--ntasks=4", GF_SRUN_RANKS, "4");
    expect("--export=", GF_SRUN_EXPORT, "");
    expect("--cpus-per-t", GF_SRUN_CPUS_PER_RANK, NULL);
    expect("--overlap", GF_SRUN_OVERLAP, "");
    expect("--exclusive", GF_SRUN_IGNORED, "");
    expect("-K1", GF_SRUN_IGNORED, "1");
    expect("--ntasks-per", GF_SRUN_REFUSED, "");
    expect("--overlap=no", GF_SRUN_REFUSED, "no");
    expect("--pty", GF_SRUN_REFUSED, "");
    expect("-lZ", GF_SRUN_REFUSED, "");
    expect("--relative", GF_SRUN_REFUSED, NULL);
}
END_TEST

START_TEST(times_have_slurms_units)
{
    static const struct {
        const char *text;
        int64_t seconds;
    } times[] = {{"30", 1800},     {"2:03", 123},     {"1:02:03", 3723},
                 {"1-12", 129600}, {"1-0:02", 86520}, {"1-0:0:3", 86403}};

    for (size_t i = 0; i < GF_COUNT(times); i++)
        ck_assert_int_eq(gf_srun_time_us(times[i].text), times[i].seconds * GF_SECOND);
    ck_assert_int_eq(gf_srun_time_us("UNLIMITED"), -1);
    ck_assert_int_eq(gf_srun_time_us("1:2:3:4"), -1);
    ck_assert_int_eq(gf_srun_time_us("999999999999"), -1);
}
END_TEST

START_TEST(gpus_are_summed_over_a_list)
{
    ck_assert_int_eq(gf_srun_count_gpus("gpu"), 1);
    ck_assert_int_eq(gf_srun_count_gpus("gpu:a100"), 1);
    ck_assert_int_eq(gf_srun_count_gpus("tmp:9,gpu:2"), 2);
    ck_assert_int_eq(gf_srun_count_gpus("gpu:a100:2(IDX:0,2),gpu:1(IDX:3),nic:1 gpu:7"), 3);
    ck_assert_int_eq(gf_srun_count_gpus("cpu=2,gres/gpu:a100=4"), 4);
    ck_assert_int_eq(gf_srun_count_gpus("none"), 0);
}
END_TEST

UNIT_MAIN("srun", options_are_read_as_getopt_reads_them, times_have_slurms_units,
          gpus_are_summed_over_a_list)
