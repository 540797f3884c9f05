#include <cJSON.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "../../runtime/journal/codec.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/json.h"
#include "unit.h"

static struct gf_buffer out;
static struct gf_arena arena;
static struct gf_record decoded;

static enum gf_decoding decode(const char *line)
{
    return gf_record_decode(line, strcspn(line, "\n"), &arena, &decoded);
}

static void round_trip(const struct gf_record *record)
{
    gf_buffer_clear(&out);
    gf_record_encode(record, &out);
    ck_assert_ptr_eq(strchr(out.data, '\n'), out.data + out.length - 1);
    ck_assert_int_eq(decode(out.data), GF_LINE_RECORD);
    ck_assert_int_eq(decoded.type, record->type);
}

START_TEST(json_values_are_separated_and_unknowns_are_null)
{
    gf_json_open_object(&out, NULL);
    gf_json_open_array(&out, "a");
    gf_json_int(&out, NULL, GF_UNKNOWN);
    gf_json_real(&out, NULL, NAN);
    gf_json_real(&out, NULL, 0.25);
    gf_json_bool(&out, NULL, false);
    gf_json_text(&out, NULL, NULL);
    gf_json_close_array(&out);
    gf_json_seconds(&out, "b", 1798891234000050);
    gf_json_seconds(&out, "c", 0);
    gf_json_seconds(&out, "d", 2500000);
    gf_json_text(&out, "e", "\"\\\n\033\xc2\x9b\xff\xc3\xa9");
    gf_json_close_object(&out);
    ck_assert_str_eq(out.data,
                     "{\"a\":[null,null,0.25,false,null],\"b\":1798891234.00005,\"c\":0.0,"
                     "\"d\":2.5,\"e\":\"\\\"\\\\\\n\\u001b\\u009b\\ufffd\xc3\xa9\"}");
}
END_TEST

START_TEST(any_bytes_survive_in_valid_json)
{
    static const char awkward[] = "\xee\xbe\xbf\x80\xc3\xa9\xed\xa0\xf0\x9f\"\\\n\x01\x7fu{";
    unsigned seed = 1;

    for (int round = 0; round < 20000; round++) {
        char text[9] = "";

        for (int i = 0; i < round % 9; i++)
            text[i] = (char)(round % 2 ? awkward[rand_r(&seed) % strlen(awkward)] : rand_r(&seed));
        round_trip(&(struct gf_record){GF_RECORD_TASK, .task = {.id = 1, .command = text}});
        ck_assert_str_eq(decoded.task.command, text);
        for (size_t at = 0, length; at < out.length; at += length)
            if (!(length = gf_utf8_length(out.data + at, out.length - at)))
                ck_abort_msg("invalid UTF-8 in %s", out.data);
    }
}
END_TEST

START_TEST(an_attempt_keeps_every_member)
{
    const struct gf_attempt *read = &decoded.attempt;
    struct gf_attempt written = {7,
                                 UINT64_MAX - 1,
                                 2,
                                 3,
                                 4,
                                 GF_OUTCOME_TIMEOUT,
                                 "node",
                                 5,
                                 "5-6",
                                 "0-8",
                                 1798891234567891,
                                 "logs/x",
                                 11,
                                 12,
                                 13,
                                 {14, 15, 16, 17, 18},
                                 GF_FLAG_FOREIGN_PROCESS | GF_FLAG_OUT_OF_GPU_MEMORY,
                                 {"scripts", "inputs", "packages", "outputs", "cause", "cold"},
                                 19,
                                 true};

    round_trip(&(struct gf_record){GF_RECORD_ATTEMPT, .attempt = written});
    gf_buffer_clear(&out);
    gf_buffer_printf(&out, "%u %u %u %u %s %d %s %s %s %d %d %d %s %s %u %d", read->task_id,
                     read->number, read->pass, read->repeat, read->host, read->slot, read->slots,
                     read->cpus, read->log, (int)read->wall_us, read->exit_code, read->signal,
                     read->texts[GF_TEXT_COLD_REASON], read->texts[GF_TEXT_SCRIPTS], read->failures,
                     read->will_retry);
    ck_assert_str_eq(out.data, "7 2 3 4 node 5 5-6 0-8 logs/x 11 12 13 cold scripts 19 1");
    ck_assert_str_eq(read->texts[GF_TEXT_CAUSE], "cause");
    ck_assert_uint_eq(read->task_key, written.task_key);
    ck_assert_int_eq(read->start_unix_us, written.start_unix_us);
    ck_assert_int_eq(read->outcome, written.outcome);
    ck_assert_uint_eq(read->flags, written.flags);
    ck_assert_mem_eq(&read->usage, &written.usage, sizeof written.usage);
}
END_TEST

START_TEST(what_is_unknown_or_usual_is_left_out)
{
    const char *line = "{\"type\":\"attempt\",\"id\":3,\"key\":\"00000000000000ff\","
                       "\"outcome\":\"running\"}";

    ck_assert_int_eq(decode(line), GF_LINE_RECORD);
    ck_assert_uint_eq(decoded.attempt.number * decoded.attempt.pass * decoded.attempt.repeat, 1);
    ck_assert_int_eq(decoded.attempt.exit_code, GF_UNKNOWN);
    ck_assert_int_eq(decoded.attempt.usage.cpu_us, GF_UNKNOWN);
    ck_assert_ptr_null(decoded.attempt.log);
    gf_record_encode(&decoded, &out);
    ck_assert_mem_eq(out.data, line, strlen(line) - 1);
    ck_assert(gf_starts_with(out.data + strlen(line) - 1, ",\"sum\":"));
}
END_TEST

START_TEST(later_additions_are_ignored_and_nonsense_is_damage)
{
    static const char *const damaged[] = {
        "[]",
        "{}",
        "{\"type\":\"finish\"} x",
        "{\"type\":\"finish\",\"reason\":1}",
        "{\"type\":\"mark\",\"id\":1}",
        "{\"type\":\"mark\",\"id\":-1,\"mark\":\"redo\"}",
        "{\"type\":\"mark\",\"id\":1e99,\"mark\":\"redo\"}",
        "{\"type\":\"task\",\"id\":1,\"key\":12}",
        "{\"type\":\"finish\",\"sum\":\"00000000\" }",
    };

    ck_assert_int_eq(decode("{\"type\":\"weather\"}"), GF_LINE_UNKNOWN);
    ck_assert_int_eq(decode("{\"mark\":\"redo\",\"why\":[{}],\"id\":4,\"type\":\"mark\"}"),
                     GF_LINE_RECORD);
    ck_assert_uint_eq(decoded.mark.id, 4);
    ck_assert_int_eq(decode("{\"type\":\"session\",\"format\":2,\"pass\":[]}"), GF_LINE_NEWER);
    for (size_t i = 0; i < GF_COUNT(damaged); i++)
        ck_assert_msg(decode(damaged[i]) == GF_LINE_DAMAGED, "accepted %s", damaged[i]);
}
END_TEST

START_TEST(other_users_of_cjson_keep_their_memory)
{
    ck_assert_int_eq(decode("{\"type\":\"finish\"}"), GF_LINE_RECORD);

    cJSON *json = cJSON_Parse("[\"own\"]");

    gf_arena_free(&arena);
    ck_assert_str_eq(json->child->valuestring, "own");
    cJSON_Delete(json);
}
END_TEST

static struct gf_cause cause(enum gf_outcome outcome, int exit_code, int signal, unsigned flags)
{
    return gf_attempt_cause(&(struct gf_attempt){
        .outcome = outcome, .exit_code = exit_code, .signal = signal, .flags = flags});
}

START_TEST(causes_are_named)
{
    const struct {
        struct gf_cause cause;
        const char *text;
    } cases[] = {
        {cause(GF_OUTCOME_FAILED, 3, -1, 0), "exit 3"},
        {cause(GF_OUTCOME_FAILED, 127, -1, 0), "command not found"},
        {cause(GF_OUTCOME_FAILED, 134, -1, 0), "exit 134, as after SIGABRT (aborted)"},
        {cause(GF_OUTCOME_FAILED, -1, SIGSEGV, 0), "killed by SIGSEGV (segmentation fault)"},
        {cause(GF_OUTCOME_FAILED, -1, 40, 0), "killed by signal 40"},
        {cause(GF_OUTCOME_FAILED, -1, SIGKILL, GF_FLAG_OUT_OF_MEMORY), "out of memory"},
        {cause(GF_OUTCOME_FAILED, -1, -1, 0), "its worker was lost"},
        {cause(GF_OUTCOME_TIMEOUT, -1, SIGTERM, 0), "timed out"},
        {cause(GF_OUTCOME_INTERRUPTED, 0, -1, 0), "interrupted"},
    };

    for (size_t i = 0; i < GF_COUNT(cases); i++)
        ck_assert_str_eq(cases[i].cause.text, cases[i].text);
}
END_TEST

UNIT_MAIN("records", json_values_are_separated_and_unknowns_are_null,
          any_bytes_survive_in_valid_json, an_attempt_keeps_every_member,
          what_is_unknown_or_usual_is_left_out, later_additions_are_ignored_and_nonsense_is_damage,
          other_users_of_cjson_keep_their_memory, causes_are_named)
