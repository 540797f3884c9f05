#include "comparison.h"

#include "gpufarm/tasks/pairing.h"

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
    const struct gf_snapshot_task *task = run->order.items[position];
    const char *dir = gf_strings_get(&run->strings, task->dir);

    if (round->identity == BY_NAME)
        return task->name ? gf_hash_text(task->name, 0) : 0;
    if (round->identity == BY_VARIANT && !task->variant)
        return 0;

    uint64_t seed = round->identity == BY_VARIANT ? task->variant : 0;

    return gf_hash_text(task->command,
                        round->identity != BY_COMMAND && dir ? gf_hash_text(dir, seed) : seed);
}

static void add_match(struct gf_comparison *comparison, const struct gf_timing_group *a,
                      const struct gf_timing_group *b)
{
    size_t a_count = a->statistics.count, b_count = b->statistics.count;
    struct gf_match match = {.latest = {a->latest - comparison->runs[0]->attempts.items,
                                        b->latest - comparison->runs[1]->attempts.items},
                             .seconds = {a->statistics.median, b->statistics.median},
                             .p_value = gf_difference_p(a->seconds, a_count, b->seconds, b_count),
                             .count = {a_count, b_count},
                             .flags = a->flags | b->flags};

    GF_PUSH(comparison->matches, match);
    comparison->has_several_models |=
        a->model != gf_matched_model(comparison, comparison->matches.items, 0) ||
        b->model != gf_matched_model(comparison, comparison->matches.items, 1);
}

/* The latest versions are compared on each model that both ran on. If there is none, the hardware
 * is what is being compared. */
static void match_task(struct gf_comparison *comparison, const struct gf_snapshot_task *task,
                       const struct gf_snapshot_task *partner)
{
    struct gf_timings *timings = comparison->timings;
    const struct gf_timing_group *ours = gf_timings_gather(&timings[0], comparison->runs[0], task);
    const struct gf_timing_group *theirs =
        gf_timings_gather(&timings[1], comparison->runs[1], partner);
    size_t before = comparison->matches.count;

    if (!ours || !theirs)
        return;
    for (size_t a = 0; a < timings[0].groups.count; a++)
        for (size_t b = 0; b < timings[1].groups.count; b++)
            if (ours[a].scripts == ours->scripts && theirs[b].scripts == theirs->scripts &&
                gf_order_texts(ours[a].model, theirs[b].model) == 0)
                add_match(comparison, &ours[a], &theirs[b]);
    if (comparison->matches.count == before)
        add_match(comparison, ours, theirs);
    comparison->timed++;
}

double gf_ratio(const struct gf_match *match)
{
    return fmax(match->seconds[0], 1e-6) / fmax(match->seconds[1], 1e-6);
}

static enum gf_verdict verdict_of(const struct gf_match *match, double p_threshold)
{
    if (isnan(match->p_value))
        return GF_VERDICT_UNKNOWN;
    if (match->p_value > p_threshold || !gf_is_resolvable(match->seconds[0], match->seconds[1]))
        return GF_VERDICT_WITHIN_NOISE;
    return match->seconds[0] < match->seconds[1] ? GF_VERDICT_FASTER : GF_VERDICT_SLOWER;
}

static void judge(struct gf_comparison *comparison)
{
    struct gf_match *matches = comparison->matches.items;
    GF_AUTO_FREE double *p_values = gf_alloc(comparison->matches.count, sizeof *p_values);
    struct gf_mean log_ratio = {0};
    size_t tested = 0;

    for (size_t i = 0; i < comparison->matches.count; i++)
        if (!isnan(matches[i].p_value))
            p_values[tested++] = matches[i].p_value;

    double p_threshold = gf_discovery_threshold(p_values, tested);

    for (size_t i = 0; i < comparison->matches.count; i++) {
        matches[i].verdict = verdict_of(&matches[i], p_threshold);
        comparison->verdicts[matches[i].verdict]++;
        gf_mean_add(&log_ratio, log(gf_ratio(&matches[i])), 1);
    }
    comparison->mean_ratio = exp(gf_mean_of(log_ratio));
}

void gf_compare(struct gf_comparison *comparison, const struct gf_snapshot *run,
                const struct gf_snapshot *other)
{
    struct gf_pairing pairing = gf_pairing_create(run->order.count, other->order.count);

    *comparison = (struct gf_comparison){.runs = {run, other}};
    for (int identity = 0; identity < IDENTITIES; identity++)
        gf_pair_up(&pairing, identify, &(struct round){comparison->runs, identity});
    GF_RESERVE(comparison->matches, pairing.pairs);
    for (size_t i = 0; i < run->order.count; i++)
        if (pairing.partners[0][i])
            match_task(comparison, run->order.items[i],
                       other->order.items[pairing.partners[0][i] - 1]);
    comparison->only_in[0] = run->order.count - pairing.pairs;
    comparison->only_in[1] = other->order.count - pairing.pairs;
    comparison->untimed = pairing.pairs - comparison->timed;
    gf_pairing_free(&pairing);
    judge(comparison);
    gf_find_differences(comparison);
}
