#include "comparison.h"

#include <math.h>
#include <stdlib.h>

#include "timings.h"

/* Tried in this order on the tasks that are still unmatched. */
enum identity { BY_NAME, BY_COMMAND_AND_DIR, BY_COMMAND, IDENTITIES };

/* 0 for a task that has no such identity. */
static uint64_t identify(const struct gf_snapshot *run, uint32_t id, enum identity identity)
{
    const struct gf_snapshot_task *task = &run->tasks.items[id];
    const char *dir = gf_strings_get(&run->strings, task->dir);

    if (identity == BY_NAME)
        return task->name ? gf_hash_text(task->name, 0) : 0;
    return gf_hash_text(task->command,
                        identity == BY_COMMAND_AND_DIR && dir ? gf_hash_text(dir, 0) : 0);
}

/* Tasks of equal identity pair up in file order. Returns how many pairs it made. */
static size_t match_by(struct gf_comparison *comparison, enum identity identity, bool *taken)
{
    const struct gf_snapshot *run = comparison->runs[0], *other = comparison->runs[1];
    uint32_t *next_alike = gf_alloc(other->tasks.count, sizeof *next_alike);
    struct gf_map first_alike = {0};
    size_t pairs = 0;

    for (size_t i = other->order.count; i-- > 0;) {
        uint32_t id = other->order.items[i];
        uint64_t key = taken[id] ? 0 : identify(other, id, identity);

        if (key) {
            next_alike[id] = gf_map_get(&first_alike, key);
            gf_map_put(&first_alike, key, id);
        }
    }
    for (size_t i = 0; first_alike.count && i < run->order.count; i++) {
        uint32_t id = run->order.items[i];
        uint64_t key = comparison->partners[id] ? 0 : identify(run, id, identity);
        uint32_t partner = gf_map_get(&first_alike, key);

        if (!partner || taken[partner])
            continue;
        comparison->partners[id] = partner;
        taken[partner] = true;
        pairs++;
        if (next_alike[partner])
            gf_map_put(&first_alike, key, next_alike[partner]);
    }
    gf_map_free(&first_alike);
    free(next_alike);
    return pairs;
}

static struct gf_match match_of(const struct gf_timing_group *a, const struct gf_timing_group *b)
{
    return (struct gf_match){.id = {a->latest->task_id, b->latest->task_id},
                             .count = {a->statistics.count, b->statistics.count},
                             .model = {a->model, b->model},
                             .seconds = {a->statistics.median, b->statistics.median},
                             .p_value = gf_difference_p(a->seconds, a->statistics.count, b->seconds,
                                                        b->statistics.count),
                             .flags = a->flags | b->flags};
}

/* The group of the latest version on a model. */
static const struct gf_timing_group *group_on(const struct gf_timings *timings, const char *model)
{
    for (size_t i = 0; i < timings->groups.count; i++) {
        const struct gf_timing_group *group = &timings->groups.items[i];

        if (group->scripts == timings->groups.items[0].scripts &&
            gf_order_texts(group->model, model) == 0)
            return group;
    }
    return NULL;
}

/* Like is compared with like where possible; otherwise the hardware is what is being compared. */
static bool visit_task(const struct gf_timings *ours, const struct gf_timings *theirs,
                       bool (*visit)(void *, const struct gf_match *), void *context)
{
    struct gf_match match;
    bool alike = false;

    for (size_t i = 0; i < ours->groups.count; i++) {
        const struct gf_timing_group *group = &ours->groups.items[i];
        const struct gf_timing_group *twin = group_on(theirs, group->model);

        if (!twin || group->scripts != ours->groups.items[0].scripts)
            continue;
        alike = true;
        match = match_of(group, twin);
        if (!visit(context, &match))
            return false;
    }
    if (alike)
        return true;
    match = match_of(ours->groups.items, theirs->groups.items);
    return visit(context, &match);
}

void gf_each_match(const struct gf_comparison *comparison,
                   bool (*visit)(void *context, const struct gf_match *match), void *context)
{
    const struct gf_snapshot *run = comparison->runs[0], *other = comparison->runs[1];
    struct gf_timings ours = {0}, theirs = {0};

    for (size_t i = 0; i < run->order.count; i++) {
        uint32_t id = run->order.items[i], partner = comparison->partners[id];

        if (partner && gf_timings_gather(&ours, run, &run->tasks.items[id]) &&
            gf_timings_gather(&theirs, other, &other->tasks.items[partner]) &&
            !visit_task(&ours, &theirs, visit, context))
            break;
    }
    gf_timings_free(&ours);
    gf_timings_free(&theirs);
}

double gf_ratio(const struct gf_match *match)
{
    return fmax(match->seconds[0], 1e-6) / fmax(match->seconds[1], 1e-6);
}

enum gf_verdict gf_verdict(const struct gf_comparison *comparison, const struct gf_match *match)
{
    if (isnan(match->p_value))
        return GF_VERDICT_UNKNOWN;
    if (match->p_value > comparison->p_threshold ||
        !gf_is_resolvable(match->seconds[0], match->seconds[1]))
        return GF_VERDICT_WITHIN_NOISE;
    return match->seconds[0] < match->seconds[1] ? GF_VERDICT_FASTER : GF_VERDICT_SLOWER;
}

struct totals {
    GF_ARRAY(double) p_values;
    double log_ratios;
    size_t matches;
    size_t tasks;
    struct gf_match last;
    bool has_several_models;
};

static bool add_to_totals(void *context, const struct gf_match *match)
{
    struct totals *totals = context;

    if (!isnan(match->p_value))
        GF_PUSH(totals->p_values, match->p_value);
    totals->log_ratios += log(gf_ratio(match));
    totals->tasks += match->id[0] != totals->last.id[0];
    if (totals->matches++)
        totals->has_several_models |=
            match->model[0] != totals->last.model[0] || match->model[1] != totals->last.model[1];
    totals->last = *match;
    return true;
}

static bool count_verdict(void *context, const struct gf_match *match)
{
    struct gf_comparison *comparison = context;

    comparison->verdicts[gf_verdict(comparison, match)]++;
    return true;
}

void gf_compare(struct gf_comparison *comparison, const struct gf_snapshot *run,
                const struct gf_snapshot *other)
{
    bool *taken = gf_alloc(other->tasks.count, sizeof *taken);
    struct totals totals = {0};
    size_t pairs = 0;

    *comparison = (struct gf_comparison){.runs = {run, other},
                                         .partners = gf_alloc(run->tasks.count, sizeof(uint32_t))};
    for (int identity = 0; identity < IDENTITIES; identity++)
        pairs += match_by(comparison, identity, taken);
    gf_each_match(comparison, add_to_totals, &totals);
    comparison->only_in[0] = run->order.count - pairs;
    comparison->only_in[1] = other->order.count - pairs;
    comparison->has_several_models = totals.has_several_models;
    comparison->timed = totals.tasks;
    comparison->untimed = pairs - totals.tasks;
    comparison->mean_ratio = totals.matches ? exp(totals.log_ratios / (double)totals.matches) : NAN;
    comparison->p_threshold = gf_discovery_threshold(totals.p_values.items, totals.p_values.count);
    gf_each_match(comparison, count_verdict, comparison);
    gf_find_differences(comparison);
    free(totals.p_values.items);
    free(taken);
}

void gf_comparison_free(struct gf_comparison *comparison)
{
    for (size_t i = 0; i < comparison->differences.count; i++) {
        free(comparison->differences.items[i].subject);
        free(comparison->differences.items[i].text[0]);
        free(comparison->differences.items[i].text[1]);
    }
    free(comparison->differences.items);
    free(comparison->partners);
}
