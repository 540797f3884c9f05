#include "codec.h"

#include <cJSON.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/map.h"
#include "gpufarm/run/fields.h"
#include "gpufarm/run/json.h"

/* A line's last member holds a hash of what precedes it, since damage can leave valid JSON.
 * The space in its closing shows that a line had one, even when damage has taken the rest. */
#define SUM_OPENING ",\"sum\":\""
#define SUM_DIGITS 8
#define SUM_CLOSING "\" }"
#define SUM_TEMPLATE SUM_OPENING "00000000" SUM_CLOSING
#define SUM_LENGTH (sizeof SUM_TEMPLATE - 1)

#define FIELD(label, how, member)                                                                  \
    .name = (label), .kind = GF_FIELD_##how, .offset = offsetof(struct gf_record, member)

static const char *outcome_name(int outcome)
{
    return gf_outcome_name(outcome);
}

static const char *mark_name(int mark)
{
    static const char *const names[] = {
        [GF_MARK_DROPPED] = "dropped",     [GF_MARK_REDO] = "redo",
        [GF_MARK_KEPT] = "kept",           [GF_MARK_EXCUSED] = "excused",
        [GF_MARK_CANCELLED] = "cancelled", [GF_MARK_BLOCKED] = "blocked",
        [GF_MARK_STALE] = "stale",
    };

    return mark < (int)GF_COUNT(names) ? names[mark] : NULL;
}

static const struct gf_field session_fields[] = {
    {FIELD("number", COUNT, session.number)},
    {FIELD("pass", COUNT, session.pass)},
    {FIELD("repeats", COUNT, session.repeats), .usual = 1},
    {FIELD("start_us", INT64, session.start_unix_us)},
    {FIELD("token", TEXT, session.token)},
    {FIELD("task_file", TEXT, session.task_file)},
    {FIELD("directory", TEXT, session.directory)},
    {FIELD("directory_from_run", TEXT, session.directory_from_run)},
    {FIELD("origin", TEXT, session.origin)},
    {FIELD("job_id", TEXT, session.job_id)},
    {FIELD("command_line", TEXT, session.command_line)},
    {FIELD("version", TEXT, session.version)},
    {FIELD("mpi_version", TEXT, session.mpi_version)},
    {FIELD("per_gpu", TEXT, session.per_gpu)},
    {FIELD("preload", TEXT, session.preload)},
    {FIELD("only", TEXT, session.only)},
    {FIELD("redo", TEXT, session.redo)},
    {0},
};

static const struct gf_field context_fields[] = {
    {FIELD("git_commit", TEXT, context.git_commit)},
    {FIELD("git_dirty", INT, context.git_dirty)},
    {FIELD("modules", TEXT, context.modules)},
    {FIELD("variables", TEXT, context.variables)},
    {0},
};

static const struct gf_field slot_fields[] = {
    {FIELD("host", TEXT, slot.host)},
    {FIELD("slot", INT, slot.slot)},
    {FIELD("cpus", TEXT, slot.cpus)},
    {FIELD("numa", TEXT, slot.numa)},
    {FIELD("cpu_model", TEXT, slot.cpu_model)},
    {FIELD("vendor", TEXT, slot.vendor)},
    {FIELD("model", TEXT, slot.model)},
    {FIELD("uuid", TEXT, slot.uuid)},
    {FIELD("pci", TEXT, slot.pci)},
    {FIELD("driver_version", TEXT, slot.driver_version)},
    {FIELD("runtime_version", TEXT, slot.runtime_version)},
    {FIELD("memory_bytes", INT64, slot.memory_bytes)},
    {0},
};

static const struct gf_field task_fields[] = {
    {FIELD("id", COUNT, task.id)},
    {FIELD("key", KEY, task.key)},
    {FIELD("source", COUNT, task.source)},
    {FIELD("line", COUNT, task.line)},
    {FIELD("command", TEXT, task.command)},
    {FIELD("name", TEXT, task.name)},
    {FIELD("dir", TEXT, task.dir)},
    {FIELD("tags", TEXT, task.tags)},
    {FIELD("dependent", BOOL, task.dependent)},
    {FIELD("resources", COUNT, task.traits.resources)},
    {FIELD("options", COUNT, task.traits.options)},
    {FIELD("variables", COUNT, task.traits.variables)},
    {0},
};

static const struct gf_field mark_fields[] = {
    {FIELD("id", COUNT, mark.id)},
    {FIELD("mark", ENUM, mark.mark), .name_of = mark_name},
    {FIELD("scripts", TEXT, mark.scripts)},
    {FIELD("new_job", BOOL, mark.new_job)},
    {FIELD("revives", BOOL, mark.revives)},
    {FIELD("inputs", TEXT, mark.inputs)},
    {FIELD("outputs", TEXT, mark.outputs)},
    {FIELD("reason", TEXT, mark.reason)},
    {0},
};

static const struct gf_field addition_fields[] = {
    {FIELD("source", COUNT, addition.source)},   {FIELD("name", TEXT, addition.name)},
    {FIELD("text", TEXT, addition.text)},        {FIELD("parent", COUNT, addition.parent)},
    {FIELD("attempt", COUNT, addition.attempt)}, {0},
};

const struct gf_field gf_attempt_fields[] = {
    {FIELD("id", COUNT, attempt.task_id)},
    {FIELD("key", KEY, attempt.task_key)},
    {FIELD("number", COUNT, attempt.number), .usual = 1},
    {FIELD("pass", COUNT, attempt.pass), .usual = 1},
    {FIELD("repeat", COUNT, attempt.repeat), .usual = 1},
    {FIELD("outcome", ENUM, attempt.outcome), .name_of = outcome_name},
    {FIELD("host", TEXT, attempt.host)},
    {FIELD("slot", INT, attempt.slot)},
    {FIELD("slots", TEXT, attempt.slots)},
    {FIELD("cpus", TEXT, attempt.cpus)},
    {FIELD("start_us", INT64, attempt.start_unix_us), .column = {1, "start", GF_SECOND}},
    {FIELD("log", TEXT, attempt.log)},
    {FIELD("wall_us", INT64, attempt.wall_us), .column = {2, "seconds", GF_SECOND}},
    {FIELD("exit_code", INT, attempt.exit_code), .column = {3, "exit_code"}},
    {FIELD("signal", INT, attempt.signal), .column = {4, "signal"}},
    {FIELD("cpu_us", INT64, attempt.usage.cpu_us), .column = {5, "cpu_seconds", GF_SECOND}},
    {FIELD("max_rss_bytes", INT64, attempt.usage.max_rss_bytes), .column = {6, "max_rss_bytes"}},
    {FIELD("gpu_memory_bytes", INT64, attempt.usage.gpu_memory_bytes),
     .column = {8, "gpu_memory_bytes"}},
    {FIELD("gpu_energy_mj", INT64, attempt.usage.gpu_energy_mj),
     .column = {9, "gpu_energy_joules", 1000}},
    {FIELD("gpu_busy_percent", INT64, attempt.usage.gpu_busy_percent),
     .column = {7, "gpu_busy_percent"}},
    {FIELD("flags", FLAGS, attempt.flags), .column = {10, "flags"}, .name_of = gf_flag_name},
    {FIELD("cold_reason", TEXT, attempt.texts[GF_TEXT_COLD_REASON]), .column = {11, "cold_reason"}},
    {FIELD("scripts", TEXT, attempt.texts[GF_TEXT_SCRIPTS]), .column = {12, "scripts"}},
    {FIELD("inputs", TEXT, attempt.texts[GF_TEXT_INPUTS])},
    {FIELD("packages", TEXT, attempt.texts[GF_TEXT_PACKAGES])},
    {FIELD("outputs", TEXT, attempt.texts[GF_TEXT_OUTPUTS])},
    {FIELD("failures", COUNT, attempt.failures)},
    {FIELD("will_retry", BOOL, attempt.will_retry)},
    {FIELD("cause", TEXT, attempt.texts[GF_TEXT_CAUSE])},
    {0},
};

_Static_assert(GF_COUNT(gf_attempt_fields) <= GF_MOST_FIELDS, "the longest table must fit");

static const struct gf_field sample_fields[] = {
    {FIELD("host", TEXT, sample.host)},
    {FIELD("slot", INT, sample.slot)},
    {FIELD("time_us", INT64, sample.unix_us)},
    {FIELD("busy_percent", INT64, sample.busy_percent)},
    {FIELD("memory_bytes", INT64, sample.memory_bytes)},
    {FIELD("power_mw", INT64, sample.power_mw)},
    {0},
};

static const struct gf_field retirement_fields[] = {
    {FIELD("host", TEXT, retirement.host)},
    {FIELD("slot", INT, retirement.slot)},
    {FIELD("time_us", INT64, retirement.unix_us)},
    {FIELD("reason", TEXT, retirement.reason)},
    {0},
};

static const struct gf_field finish_fields[] = {
    {FIELD("time_us", INT64, finish.unix_us)},
    {FIELD("exit_status", INT, finish.exit_status)},
    {FIELD("reason", TEXT, finish.reason)},
    {0},
};

static const struct gf_field set_fields[] = {
    {FIELD("lines", TEXT, set.lines)},
    {0},
};

static const struct {
    const char *name;
    const struct gf_field *fields;
} types[] = {
    [GF_RECORD_SESSION] = {"session", session_fields},
    [GF_RECORD_CONTEXT] = {"context", context_fields},
    [GF_RECORD_SLOT] = {"slot", slot_fields},
    [GF_RECORD_TASK] = {"task", task_fields},
    [GF_RECORD_MARK] = {"mark", mark_fields},
    [GF_RECORD_ADDITION] = {"addition", addition_fields},
    [GF_RECORD_ATTEMPT] = {"attempt", gf_attempt_fields},
    [GF_RECORD_SAMPLE] = {"sample", sample_fields},
    [GF_RECORD_RETIREMENT] = {"retirement", retirement_fields},
    [GF_RECORD_FINISH] = {"finish", finish_fields},
    [GF_RECORD_SET] = {"set", set_fields},
};

static void make_sum(const char *body, size_t size, char sum[SUM_LENGTH])
{
    memcpy(sum, SUM_TEMPLATE, SUM_LENGTH);
    gf_put_hex(sum + strlen(SUM_OPENING), gf_hash(body, size, 0), SUM_DIGITS);
}

void gf_record_encode(const struct gf_record *record, struct gf_buffer *out)
{
    size_t start = out->length;
    char ending[SUM_LENGTH + 1];

    gf_json_open_object(out, NULL);
    gf_json_text(out, "type", types[record->type].name);
    if (record->type == GF_RECORD_SESSION)
        gf_json_int(out, "format", GF_JOURNAL_FORMAT);
    gf_fields_write(types[record->type].fields, record, out);
    make_sum(out->data + start, out->length - start, ending);
    ending[SUM_LENGTH] = '\n';
    gf_buffer_add(out, ending, sizeof ending);
}

/* A line without a sum, as a person or a script may write it, is taken on trust. */
static bool is_altered(const char *line, size_t size)
{
    char sum[SUM_LENGTH];
    size_t closing = strlen(SUM_CLOSING);

    if (size < SUM_LENGTH || memcmp(line + size - closing, SUM_CLOSING, closing) != 0)
        return false;
    make_sum(line, size - SUM_LENGTH, sum);
    return memcmp(line + size - SUM_LENGTH, sum, SUM_LENGTH) != 0;
}

static bool is_newer(const cJSON *session)
{
    const cJSON *format = cJSON_GetObjectItemCaseSensitive(session, "format");

    return cJSON_IsNumber(format) && format->valuedouble > GF_JOURNAL_FORMAT;
}

enum gf_decoding gf_record_decode(const char *line, size_t size, struct gf_arena *arena,
                                  struct gf_record *record)
{
    const cJSON *json = gf_fields_parse(line, size, arena);
    const char *name = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(json, "type"));
    size_t type = 0;

    if (!name)
        return GF_LINE_DAMAGED;
    while (type < GF_COUNT(types) &&
           (name[0] != types[type].name[0] || strcmp(name, types[type].name) != 0))
        type++;
    /* A later format may compute its sums differently. */
    if (type == GF_RECORD_SESSION && is_newer(json))
        return GF_LINE_NEWER;
    if (is_altered(line, size))
        return GF_LINE_DAMAGED;
    if (type == GF_COUNT(types))
        return GF_LINE_UNKNOWN;
    record->type = type;
    return gf_fields_read(types[type].fields, json, record) ? GF_LINE_RECORD : GF_LINE_DAMAGED;
}

void gf_record_keep(struct gf_record *record, struct gf_strings *strings)
{
    for (const struct gf_field *field = types[record->type].fields; field->name; field++) {
        const char **text = (void *)((char *)record + field->offset);

        if (field->kind == GF_FIELD_TEXT)
            *text = gf_strings_keep(strings, *text);
    }
}
