#include "comparison.h"

#include <math.h>
#include <stdlib.h>

#include "gpufarm/base/mean.h"
#include "timings.h"

/* Tried in this order on the tasks that are still unmatched. */
enum identity { BY_NAME, BY_VARIANT, BY_COMMAND_AND_DIR, BY_COMMAND, IDENTITIES };

struct round {
    const struct gf_snapshot *const *runs;
    enum identity identity;
};

static uint64_t identify(const void *context, int side, size_t position)
{
    const struct round *round = context;
    const struct gf_snapshot *run = round->runs[side];
    const struct gf_snapshot_task *task = &run->tasks.items[run->order.items[position]];
    const char *dir = gf_strings_get(&run->strings, task->dir);

    if (round->identity == BY_NAME)
        return task->name ? gf_hash_text(task->name, 0) : 0;
    if (round->identity == BY_VARIANT && !task->variant)
        return 0;

    uint64_t seed = round->identity == BY_VARIANT ? task->variant : 0;

    return gf_hash_text(task->command,
                        round->identity != BY_COMMAND && dir ? gf_hash_text(dir, seed) : seed);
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
        uint32_t id = run->order.items[i], partner = comparison->pairing.partners[0][i];

        if (partner && gf_timings_gather(&ours, run, &run->tasks.items[id]) &&
            gf_timings_gather(&theirs, other,
                              &other->tasks.items[other->order.items[partner - 1]]) &&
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
    struct gf_comparison *comparison;
    GF_ARRAY(double) p_values;
    struct gf_mean log_ratio;
    struct gf_match last;
};

static bool add_to_totals(void *context, const struct gf_match *match)
{
    struct totals *totals = context;
    const struct gf_match *last = totals->last.id[0] ? &totals->last : match;

    if (!isnan(match->p_value))
        GF_PUSH(totals->p_values, match->p_value);
    gf_mean_add(&totals->log_ratio, log(gf_ratio(match)), 1);
    totals->comparison->timed += match->id[0] != totals->last.id[0];
    totals->comparison->has_several_models |=
        match->model[0] != last->model[0] || match->model[1] != last->model[1];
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
    struct totals totals = {.comparison = comparison};

    *comparison = (struct gf_comparison){
        .runs = {run, other}, .pairing = gf_pairing_create(run->order.count, other->order.count)};
    for (int identity = 0; identity < IDENTITIES; identity++)
        gf_pair_up(&comparison->pairing, identify, &(struct round){comparison->runs, identity});
    gf_each_match(comparison, add_to_totals, &totals);

    size_t pairs = comparison->pairing.pairs;

    comparison->only_in[0] = run->order.count - pairs;
    comparison->only_in[1] = other->order.count - pairs;
    comparison->untimed = pairs - comparison->timed;
    comparison->mean_ratio = exp(gf_mean_of(totals.log_ratio));
    comparison->p_threshold = gf_discovery_threshold(totals.p_values.items, totals.p_values.count);
    gf_each_match(comparison, count_verdict, comparison);
    gf_find_differences(comparison);
    free(totals.p_values.items);
}

void gf_comparison_free(struct gf_comparison *comparison)
{
    for (size_t i = 0; i < comparison->differences.count; i++) {
        free(comparison->differences.items[i].subject);
        free(comparison->differences.items[i].text[0]);
        free(comparison->differences.items[i].text[1]);
    }
    free(comparison->differences.items);
    gf_pairing_free(&comparison->pairing);
}
