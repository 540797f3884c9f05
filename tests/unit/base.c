#include <stdlib.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/set.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"
#include "unit.h"

static struct gf_error err;

static int64_t milliseconds(const char *text)
{
    int64_t duration_us;

    return gf_parse_duration(text, &duration_us, &err) < 0 ? -1 : duration_us / 1000;
}

START_TEST(times_are_read_in_every_documented_form)
{
    ck_assert_int_eq(milliseconds("0.5s"), 500);
    ck_assert_int_eq(milliseconds("250ms"), 250);
    ck_assert_int_eq(milliseconds("15m"), 900000);
    ck_assert_int_eq(milliseconds("1h30m"), 5400000);
    ck_assert_int_eq(milliseconds("1:30:00"), 5400000);
    ck_assert_int_eq(milliseconds("1-12:00:00"), 129600000);
}
END_TEST

START_TEST(ambiguous_and_malformed_times_are_refused)
{
    static const char *const malformed[] = {"", "s", "-1s", "1e3s", "1m1h", "1h30", "99999d"};

    ck_assert_int_eq(milliseconds("90"), -1);
    ck_assert_str_eq(err.text, "'90' is ambiguous: write 90s for seconds or 90m for minutes");
    ck_assert_int_eq(milliseconds("15:00"), -1);
    ck_assert_str_eq(err.text, "'15:00' is ambiguous: write 15m0s or 15h0m");
    for (size_t i = 0; i < GF_COUNT(malformed); i++)
        ck_assert_int_eq(milliseconds(malformed[i]), -1);
}
END_TEST

START_TEST(sizes_are_binary_and_need_a_unit)
{
    static const char *const same[] = {"10G", "10GB", "10GiB", "10240m"};
    int64_t bytes;

    for (size_t i = 0; i < GF_COUNT(same); i++) {
        ck_assert_int_eq(gf_parse_size(same[i], &bytes, &err), 0);
        ck_assert_int_eq(bytes, INT64_C(10) << 30);
    }
    ck_assert_int_eq(gf_parse_size("10", &bytes, &err), -1);
}
END_TEST

START_TEST(terminal_text_cannot_carry_escapes)
{
    struct gf_buffer out = {0};

    gf_add_printable(&out, "\033[2J\xc2\x9b caf\xe9 \xc3\xa9\n", 15);
    ck_assert_str_eq(out.data, "\\x1b[2J\\xc2\\x9b caf\\xe9 \xc3\xa9\n");
    gf_buffer_clear(&out);
    gf_add_excerpt(&out, "one\ntwo three", 10);
    gf_add_quoted(&out, "it's");
    ck_assert_str_eq(out.data, "one two...'it'\\''s'");
    gf_buffer_free(&out);
}
END_TEST

START_TEST(sets_round_trip_through_lists)
{
    struct gf_buffer out = {0};
    struct gf_set set;

    ck_assert(gf_set_parse("0-8,36,63-64,1023", &set));
    ck_assert_int_eq(gf_set_count(&set), 13);
    gf_set_print(&set, &out);
    ck_assert_str_eq(out.data, "0-8,36,63-64,1023");
    ck_assert(!gf_set_parse("1024", &set));
    gf_buffer_free(&out);
}
END_TEST

START_TEST(maps_keep_every_key_as_they_grow)
{
    struct gf_map map = {0};

    for (uint32_t i = 0; i < 1000; i++)
        gf_map_put(&map, i, i + 1);
    for (uint32_t i = 0; i < 1000; i++)
        ck_assert_uint_eq(gf_map_get(&map, i), i + 1);
    ck_assert_uint_eq(gf_map_get(&map, 1000), 0);
    gf_map_free(&map);
}
END_TEST

START_TEST(exports_replace_stale_container_copies)
{
    struct gf_env env;

    gf_env_init(&env, (char *[]){"APPTAINERENV_A=old", "SINGULARITYENV_B=old", "AB=kept", NULL});
    gf_env_export(&env, "A", "new");
    gf_env_export(&env, "B", NULL);
    ck_assert_str_eq(gf_env_get(&env, "APPTAINERENV_A"), "new");
    ck_assert_str_eq(gf_env_get(&env, "AB"), "kept");
    ck_assert_uint_eq(env.entries.count, 4);
    gf_env_free(&env);
}
END_TEST

START_TEST(a_hanging_program_is_given_up_on)
{
    struct gf_buffer out = {0};
    const char *argv[] = {"sleep", "100", NULL};

    ck_assert_int_eq(gf_run_program(argv, NULL, 50 * GF_MILLISECOND, &out, &err), -1);
    ck_assert_str_eq(err.text, "sleep did not finish within 50ms");
    gf_buffer_free(&out);
}
END_TEST

UNIT_MAIN("base", times_are_read_in_every_documented_form,
          ambiguous_and_malformed_times_are_refused, sizes_are_binary_and_need_a_unit,
          terminal_text_cannot_carry_escapes, sets_round_trip_through_lists,
          maps_keep_every_key_as_they_grow, exports_replace_stale_container_copies,
          a_hanging_program_is_given_up_on)
