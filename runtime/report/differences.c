/* differences.c - what two runs did not have in common: hardware, drivers, software and code. */
#include <stdlib.h>
#include <string.h>

#include "analysis.h"
#include "comparison.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/set.h"
#include "gpufarm/base/text.h"

#define VALUES_SHOWN 4
#define VALUE_WIDTH 200

/* A run is described by facts such as ("driver", "550.54"). A subject may have several values. */
struct fact {
    const char *subject;
    const char *value;
    unsigned sides; /* bit 0 for the run, bit 1 for the other */
    uint32_t rank;  /* of its subject */
};

struct facts {
    GF_ARRAY(struct fact) list;
    struct gf_strings subjects;
    struct gf_strings values;
    unsigned side;
    struct gf_buffer scratch;
};

static void add_fact(struct facts *facts, const char *subject, const char *value)
{
    uint32_t rank = gf_strings_add(&facts->subjects, subject);
    const char *kept = gf_strings_keep(&facts->values, value);

    if (kept && *kept)
        GF_PUSH(facts->list,
                (struct fact){gf_strings_get(&facts->subjects, rank), kept, facts->side, rank});
}

static void add_count(struct facts *facts, const char *subject, size_t count)
{
    gf_buffer_clear(&facts->scratch);
    gf_buffer_add_int(&facts->scratch, (int64_t)count);
    add_fact(facts, subject, facts->scratch.data);
}

static void describe_slot(struct facts *facts, const struct gf_slot_record *slot)
{
    struct gf_set cpus;

    add_fact(facts, "GPU", slot->model);
    add_fact(facts, "CPU", slot->cpu_model);
    if (slot->cpus && gf_set_parse(slot->cpus, &cpus))
        add_count(facts, "CPUs per slot", gf_set_count(&cpus));
    add_fact(facts, "hosts", slot->host);
    add_fact(facts, "driver", slot->driver_version);
    add_fact(facts, "GPU runtime", slot->runtime_version);
}

static void describe_session(struct facts *facts, const struct gf_snapshot_session *session)
{
    const struct gf_context_record *context = &session->context;
    struct gf_pair pair;

    add_fact(facts, "gpufarm", session->record.version);
    add_fact(facts, "MPI", session->record.mpi_version);
    add_fact(facts, "--per-gpu", session->record.per_gpu);
    add_fact(facts, "--preload", session->record.preload);
    if (context->git_commit) {
        gf_buffer_clear(&facts->scratch);
        gf_buffer_printf(&facts->scratch, "%.12s%s", context->git_commit,
                         context->git_dirty > 0 ? " (dirty)" : "");
        add_fact(facts, "git commit", facts->scratch.data);
    }
    for (const char *rest = context->modules; rest && *rest; rest += *rest == ':') {
        gf_buffer_clear(&facts->scratch);
        gf_buffer_add(&facts->scratch, rest, strcspn(rest, ":"));
        add_fact(facts, "modules", facts->scratch.data);
        rest += facts->scratch.length;
    }
    for (const char *lines = context->variables; gf_next_pair(&lines, '=', &facts->scratch, &pair);)
        add_fact(facts, pair.key, pair.value);
}

/* Returns the run's wall time. */
static int64_t describe_run(struct facts *facts, const struct gf_snapshot *run)
{
    struct gf_analysis analysis;

    gf_analyse(&analysis, run);
    add_count(facts, "slots", analysis.occupancy.lanes.count);
    for (size_t i = 0; i < run->slots.count; i++)
        if (gf_in_pass(run, &run->sessions.items[run->slots.items[i].session]))
            describe_slot(facts, &run->slots.items[i].record);
    for (size_t i = 0; i < run->sessions.count; i++)
        if (gf_in_pass(run, &run->sessions.items[i]))
            describe_session(facts, &run->sessions.items[i]);
    for (size_t i = 0; i < analysis.versions.count; i++) {
        gf_buffer_clear(&facts->scratch);
        gf_buffer_printf(&facts->scratch, "script %s", analysis.versions.items[i].path);
        add_fact(facts, facts->scratch.data, analysis.versions.items[i].hash);
    }

    int64_t wall_us = analysis.occupancy.wall_us;

    gf_analysis_free(&analysis);
    return wall_us;
}

static int by_subject_and_value(const void *left, const void *right)
{
    const struct fact *a = left, *b = right;

    return a->rank != b->rank ? (a->rank > b->rank) - (a->rank < b->rank)
                              : strverscmp(a->value, b->value);
}

static void merge_facts(struct facts *facts)
{
    struct fact *list = facts->list.items;
    size_t count = 0;

    qsort(list, facts->list.count, sizeof *list, by_subject_and_value);
    for (size_t i = 0; i < facts->list.count; i++) {
        if (count && by_subject_and_value(&list[count - 1], &list[i]) == 0)
            list[count - 1].sides |= list[i].sides;
        else
            list[count++] = list[i];
    }
    facts->list.count = count;
}

/* The values that only one side has, and a count of those in common. */
static char *list_values(const struct fact *first, const struct fact *end, unsigned side)
{
    struct gf_buffer text = {0};
    size_t own = 0, common = 0;

    for (const struct fact *fact = first; fact < end; fact++) {
        common += fact->sides != side && (fact->sides & side);
        if (fact->sides == side && own++ < VALUES_SHOWN) {
            gf_buffer_add_text(&text, own > 1 ? ", " : "");
            gf_add_excerpt(&text, fact->value, VALUE_WIDTH);
        }
    }
    if (own > VALUES_SHOWN)
        gf_buffer_printf(&text, " and %zu more", own - VALUES_SHOWN);
    if (common)
        gf_buffer_printf(&text, own ? ", besides %zu in common" : "only the %zu in common", common);
    else if (!own)
        gf_buffer_add_text(&text, "none");
    return text.data;
}

void gf_find_differences(struct gf_comparison *comparison)
{
    struct facts facts = {0};

    for (int side = 0; side < 2; side++) {
        facts.side = 1U << side;
        comparison->wall_us[side] = describe_run(&facts, comparison->runs[side]);
    }
    merge_facts(&facts);

    const struct fact *last = facts.list.items + facts.list.count;

    for (const struct fact *first = facts.list.items, *end = first; first < last; first = end) {
        bool differs = false;

        for (; end < last && end->rank == first->rank; end++)
            differs |= end->sides != 3;
        if (differs)
            GF_PUSH(comparison->differences, (struct gf_difference){gf_strdup(first->subject),
                                                                    {list_values(first, end, 1),
                                                                     list_values(first, end, 2)}});
    }
    free(facts.list.items);
    gf_strings_free(&facts.subjects);
    gf_strings_free(&facts.values);
    gf_buffer_free(&facts.scratch);
}
