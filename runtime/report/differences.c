/* differences.c - what two runs did not have in common: hardware, drivers, software, code and data.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "comparison.h"
#include "gpufarm/base/set.h"
#include "output.h"

#define VALUES_SHOWN 4
#define VALUE_WIDTH 200

/* A run is described by facts such as ("driver", "550.54"). A subject may have several values. */
struct fact {
    uint32_t subject; /* subjects are numbered in the order in which they are listed */
    const char *value;
    unsigned sides; /* bit 0 for the run, bit 1 for the other */
};

struct facts {
    GF_ARRAY(struct fact) list;
    struct gf_map positions; /* in the list, from 1 */
    struct gf_strings *subjects;
    struct gf_strings values;
    unsigned side;
};

static void add_fact(struct facts *facts, const char *subject, const char *value)
{
    uint32_t number = gf_strings_add(facts->subjects, subject);

    if (!value || !*value)
        return;

    uint64_t key = gf_key_of(value, number);
    uint32_t position = gf_map_get(&facts->positions, key);

    if (position) {
        assert(facts->list.items);
        facts->list.items[position - 1].sides |= facts->side;
    } else {
        GF_PUSH(facts->list,
                (struct fact){number, gf_strings_keep(&facts->values, value), facts->side});
        gf_map_put(&facts->positions, key, facts->list.count);
    }
}

static void describe_slot(struct facts *facts, const struct gf_slot_record *slot)
{
    struct gf_set cpus;

    add_fact(facts, "GPU", slot->model);
    add_fact(facts, "CPU", slot->cpu_model);
    if (slot->cpus && gf_set_parse(slot->cpus, &cpus))
        add_fact(facts, "CPUs per slot", gf_show_count(gf_set_count(&cpus)).text);
    add_fact(facts, "hosts", slot->host);
    add_fact(facts, "driver", slot->driver_version);
    add_fact(facts, "GPU runtime", slot->runtime_version);
}

static void describe_session(struct facts *facts, const struct gf_snapshot_session *session)
{
    const struct gf_context_record *context = &session->context;
    GF_AUTO_FREE char *modules = gf_strdup_or_null(context->modules);
    GF_AUTO_BUFFER(storage);
    struct gf_pair pair;

    add_fact(facts, "gpufarm", session->record.version);
    add_fact(facts, "MPI", session->record.mpi_version);
    add_fact(facts, "--per-gpu", session->record.per_gpu);
    add_fact(facts, "--preload", session->record.preload);
    if (context->git_commit)
        add_fact(facts, "git commit",
                 gf_label("%.12s%s", context->git_commit, context->git_dirty > 0 ? " (dirty)" : "")
                     .text);
    for (char *rest = modules; rest && *rest;)
        add_fact(facts, "modules", strsep(&rest, ":"));
    for (const char *lines = context->variables; gf_next_pair(&lines, '=', &storage, &pair);)
        add_fact(facts, pair.key, pair.value);
}

static void describe_versions(struct facts *facts, const struct gf_snapshot *run,
                              enum gf_attempt_text text, const char *noun)
{
    struct gf_versions versions = {0};

    gf_list_versions(&versions, run, text);
    for (size_t i = 0; i < versions.list.count; i++) {
        GF_AUTO_FREE char *subject = gf_format("%s %s", noun, versions.list.items[i].path);

        add_fact(facts, subject, versions.list.items[i].hash);
    }
    free(versions.list.items);
    gf_strings_free(&versions.strings);
}

static void describe_run(struct facts *facts, const struct gf_snapshot *run)
{
    add_fact(facts, "slots", gf_show_count(run->lanes.count).text);
    for (size_t i = 0; i < run->slots.count; i++)
        if (run->slots.items[i].in_pass)
            describe_slot(facts, &run->slots.items[i].record);
    for (size_t i = 0; i < run->sessions.count; i++)
        if (run->sessions.items[i].in_pass)
            describe_session(facts, &run->sessions.items[i]);
    describe_versions(facts, run, GF_TEXT_SCRIPTS, "script");
    describe_versions(facts, run, GF_TEXT_PACKAGES, "package");
    describe_versions(facts, run, GF_TEXT_INPUTS, "input");
}

static int by_subject_and_value(const void *left, const void *right)
{
    const struct fact *a = left, *b = right;

    return a->subject != b->subject ? GF_ORDER(a->subject, b->subject)
                                    : strverscmp(a->value, b->value);
}

/* The values that only one side has, and a count of those in common. */
static char *list_values(const struct fact *first, const struct fact *end, unsigned side)
{
    struct gf_buffer text = {0};
    size_t own = 0, common = 0;

    for (const struct fact *fact = first; fact < end; fact++) {
        common += fact->sides != side && (fact->sides & side);
        if (fact->sides == side && own++ < VALUES_SHOWN)
            gf_buffer_printf(&text, "%s%s", own > 1 ? ", " : "",
                             gf_excerpt(fact->value, VALUE_WIDTH).text);
    }
    if (own > VALUES_SHOWN)
        gf_buffer_printf(&text, " and %zu more", own - VALUES_SHOWN);
    if (common)
        gf_buffer_printf(&text, own ? ", besides %zu in common" : "only the %zu in common", common);
    else if (!own)
        gf_buffer_add_text(&text, "none");
    return text.data;
}

/* A file or package that only one run used says less than one that changed. */
static bool is_minor(const char *subject, unsigned sides)
{
    return sides != 3 && (gf_starts_with(subject, "input ") || gf_starts_with(subject, "package "));
}

static void add_differences(struct gf_comparison *comparison, const struct facts *facts, bool minor)
{
    const struct fact *last = facts->list.items + facts->list.count;

    for (const struct fact *first = facts->list.items, *end = first; first < last; first = end) {
        const char *subject = gf_strings_get(facts->subjects, first->subject);
        unsigned sides = 0;
        bool differs = false;

        for (; end < last && end->subject == first->subject; end++) {
            differs |= end->sides != 3;
            sides |= end->sides;
        }
        if (differs && is_minor(subject, sides) == minor)
            GF_PUSH(comparison->differences,
                    (struct gf_difference){
                        subject, {list_values(first, end, 1), list_values(first, end, 2)}});
    }
}

void gf_find_differences(struct gf_comparison *comparison)
{
    struct facts facts = {.subjects = &comparison->subjects};

    for (int side = 0; side < 2; side++) {
        facts.side = 1U << side;
        describe_run(&facts, comparison->runs[side]);
    }
    assert(facts.list.items); /* "slots" always has a value */
    qsort(facts.list.items, facts.list.count, sizeof(struct fact), by_subject_and_value);
    add_differences(comparison, &facts, false);
    add_differences(comparison, &facts, true);
    free(facts.list.items);
    gf_map_free(&facts.positions);
    gf_strings_free(&facts.values);
}
