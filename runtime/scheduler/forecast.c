/* Commands that run one script with equally many words form a family. A command's duration is the
 * family's, times the effect that each of its words has had so far: in a sweep, "--steps 900"
 * turns out to matter and "--seed 3" does not. Times are averaged as logarithms. */
#include "forecast.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/buffer.h"
#include "gpufarm/map.h"
#include "gpufarm/scripts.h"

#define MAX_WORDS 64
#define MAX_ENTRIES 200000
#define NEGLIGIBLE_SECONDS 0.02F
#define NOISE 0.15 /* smaller effects reorder nothing */

#define MEMORY_MARGIN 1.2F
#define FULL_CARD_PERCENT 90
#define TARGET_LOAD_PERCENT 150 /* past 100, because sharing tasks do not take perfect turns */
#define USEFUL_GAIN 0.05

struct mean {
    double count;
    double sum;
    double squares;
};

struct family {
    struct mean time;
    double shortest, longest;
    struct gf_profile peak;
    struct mean busy_percent;
    struct mean pace[GF_MAX_WAYS + 1]; /* a card's throughput with that many tasks on it */
    int max_ways;
};

struct gf_forecast {
    struct mean time;
    struct gf_map family_numbers, word_numbers;
    GF_ARRAY(struct family) families;
    GF_ARRAY(struct mean) words;
    struct gf_buffer scripts;
};

struct features {
    uint64_t family;
    uint64_t words[MAX_WORDS];
    int count;
};

static void observe(struct mean *mean, double value)
{
    mean->count++;
    mean->sum += value;
    mean->squares += value * value;
}

static double average(const struct mean *mean)
{
    return mean->sum / mean->count;
}

struct gf_forecast *gf_forecast_create(void)
{
    return gf_alloc(1, sizeof(struct gf_forecast));
}

void gf_forecast_destroy(struct gf_forecast *forecast)
{
    gf_map_free(&forecast->family_numbers);
    gf_map_free(&forecast->word_numbers);
    free(forecast->families.items);
    free(forecast->words.items);
    gf_buffer_free(&forecast->scripts);
    free(forecast);
}

static void describe(struct gf_forecast *forecast, const char *command, struct features *features)
{
    struct gf_buffer *scripts = &forecast->scripts;

    gf_buffer_clear(scripts);
    gf_scripts_named(command, NULL, scripts);
    if (!scripts->length)
        gf_buffer_add(scripts, command, strcspn(command, " \t="));
    for (features->count = 0; *command && features->count < MAX_WORDS; features->count++) {
        size_t length = strcspn(command, " \t");

        features->words[features->count] = gf_hash(command, length, features->count);
        command += length + strspn(command + length, " \t");
    }
    features->family = gf_hash(scripts->data, scripts->length, features->count);
    for (int i = 0; i < features->count; i++)
        features->words[i] ^= features->family;
}

static struct family *find_family(struct gf_forecast *forecast, const char *command,
                                  struct features *features)
{
    describe(forecast, command, features);

    uint32_t number = gf_map_get(&forecast->family_numbers, features->family);

    return number ? &forecast->families.items[number - 1] : NULL;
}

static void learn_time(struct gf_forecast *forecast, struct family *family,
                       const struct features *features, double time)
{
    observe(&forecast->time, time);
    observe(&family->time, time);
    family->shortest = fmin(family->shortest, time);
    family->longest = fmax(family->longest, time);
    for (int i = 0; i < features->count; i++) {
        uint32_t number = gf_map_get(&forecast->word_numbers, features->words[i]);

        if (!number && forecast->words.count < MAX_ENTRIES) {
            GF_PUSH(forecast->words, (struct mean){0});
            number = forecast->words.count;
            gf_map_put(&forecast->word_numbers, features->words[i], number);
        }
        if (number)
            observe(&forecast->words.items[number - 1], time);
    }
}

/* Backs off once 'ways' tasks are measurably no quicker than fewer were. Uneven tasks widen the
 * error, so that one short run alone on a card is not mistaken for proof. */
static void judge_sharing(struct family *family, int ways)
{
    const struct mean *more = &family->pace[ways];

    if (more->count < GF_MAX(ways, 3))
        return;

    double variance = fmax(more->squares - more->sum * average(more), 0) / (more->count - 1);

    for (int fewer_ways = ways - 1; fewer_ways >= 1; fewer_ways--) {
        const struct mean *fewer = &family->pace[fewer_ways];

        if (fewer->count == 0)
            continue;

        double error = 2 * sqrt(variance * (1 / more->count + 1 / fewer->count));

        if (average(more) - average(fewer) + error < USEFUL_GAIN)
            family->max_ways = GF_MIN(family->max_ways, (ways + fewer_ways) / 2);
    }
}

static void learn_appetite(struct family *family, const struct gf_profile *profile, float crowding,
                           double relative_time)
{
    family->peak.gpu_memory_bytes = fmaxf(family->peak.gpu_memory_bytes, profile->gpu_memory_bytes);
    family->peak.rss_bytes = fmaxf(family->peak.rss_bytes, profile->rss_bytes);
    family->peak.cpu_cores = fmaxf(family->peak.cpu_cores, profile->cpu_cores);
    if (profile->gpu_busy_percent >= 0)
        observe(&family->busy_percent, profile->gpu_busy_percent);
    if (crowding > 0) {
        int ways = GF_MIN(GF_MAX((int)lroundf(crowding), 1), GF_MAX_WAYS);

        observe(&family->pace[ways], logf(crowding) - relative_time);
        judge_sharing(family, ways);
    }
}

bool gf_forecast_learn(struct gf_forecast *forecast, const char *command,
                       const struct gf_profile *profile, float crowding, float usual_seconds)
{
    if (profile->seconds < NEGLIGIBLE_SECONDS && forecast->time.count == 0)
        return false;

    struct features features;
    struct family *family = find_family(forecast, command, &features);
    double time = logf(fmaxf(profile->seconds, NEGLIGIBLE_SECONDS));

    if (!family) {
        if (forecast->families.count >= MAX_ENTRIES / 10)
            return false;
        GF_PUSH(forecast->families,
                (struct family){.shortest = time, .longest = time, .max_ways = GF_MAX_WAYS});
        gf_map_put(&forecast->family_numbers, features.family, forecast->families.count);
        family = &forecast->families.items[forecast->families.count - 1];
    }
    learn_time(forecast, family, &features, time);
    learn_appetite(family, profile, crowding,
                   usual_seconds > 0 ? time - logf(usual_seconds) + average(&family->time) : time);
    return true;
}

void gf_forecast_ran_out(struct gf_forecast *forecast, const char *command)
{
    struct features features;
    struct family *family = find_family(forecast, command, &features);

    if (family)
        family->peak.gpu_memory_bytes *= MEMORY_MARGIN;
}

static double above_noise(double effect)
{
    return fabs(effect) > NOISE ? effect : 0;
}

float gf_forecast_seconds(struct gf_forecast *forecast, const char *command)
{
    if (forecast->time.count == 0)
        return 0;

    struct features features;
    const struct family *family = find_family(forecast, command, &features);
    double usual = average(&forecast->time);

    if (!family)
        return (float)exp(usual);

    double typical = average(&family->time), time = typical;

    for (int i = 0; i < features.count; i++) {
        uint32_t number = gf_map_get(&forecast->word_numbers, features.words[i]);

        if (number) {
            const struct mean *word = &forecast->words.items[number - 1];

            time += above_noise(average(word) - typical) * word->count / (word->count + 0.5);
        }
    }
    time = fmin(fmax(time, family->shortest), family->longest);
    return (float)exp(usual + above_noise(time - usual));
}

struct gf_appetite gf_forecast_appetite(struct gf_forecast *forecast, const char *command,
                                        const struct gf_profile *past)
{
    struct features features;
    const struct family *family = find_family(forecast, command, &features);

    if (!family || family->peak.gpu_memory_bytes <= 0)
        return (struct gf_appetite){.ways = 1};

    const struct gf_profile *peak = past->gpu_memory_bytes > 0 ? past : &family->peak;
    double busy_percent = past->gpu_busy_percent;

    if (busy_percent < 0 && family->busy_percent.count > 0)
        busy_percent = average(&family->busy_percent);

    int ways = busy_percent < FULL_CARD_PERCENT
                   ? (int)ceil(TARGET_LOAD_PERCENT / fmax(busy_percent, 1))
                   : 1;

    return (struct gf_appetite){.ways = GF_MIN(ways, family->max_ways),
                                .gpu_memory_bytes = peak->gpu_memory_bytes * MEMORY_MARGIN,
                                .rss_bytes = fmaxf(peak->rss_bytes, 0) * MEMORY_MARGIN,
                                .cpu_cores = fmaxf(peak->cpu_cores, 0)};
}
