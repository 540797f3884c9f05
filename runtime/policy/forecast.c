/* Commands that run one script with equally many words form a family. A command's duration is the
 * family's, times the effect that each of its words has had so far: in a sweep, "--steps 900"
 * turns out to matter and "--seed 3" does not. A number that has not been seen before is judged by
 * the trend of those that have. Times and numbers are averaged as logarithms. */
#include "gpufarm/schedule/forecast.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/mean.h"
#include "gpufarm/tasks/scripts.h"

#define MAX_WORDS 64
#define MAX_ENTRIES 200000
#define NEGLIGIBLE_SECONDS 0.02F
#define NOISE 0.15         /* smaller effects reorder nothing */
#define MAX_TREND_EFFECT 5 /* about 150 times */
#define MIN_TREND_POINTS 4
#define MIN_T_SQUARED 16

/* A straight line, fitted by least squares to points as they come. */
struct trend {
    double count, mean_x, mean_y;
    double xx, xy, yy; /* sums of products of the deviations from the means */
};

struct family {
    struct gf_mean time;
    double shortest, longest;
    size_t first_trend; /* of one for each word */
    struct gf_sharing *sharing;
};

struct gf_forecast {
    struct gf_mean time;
    struct gf_map family_numbers, word_numbers;
    GF_ARRAY(struct family) families;
    GF_ARRAY(struct gf_mean) words;
    GF_ARRAY(struct trend) trends;
    struct gf_buffer scripts;
};

struct features {
    uint64_t family;
    uint64_t words[MAX_WORDS];
    double sizes[MAX_WORDS]; /* NAN where a word is no positive number */
    int count;
};

struct gf_forecast *gf_forecast_create(void)
{
    return gf_alloc(1, sizeof(struct gf_forecast));
}

void gf_forecast_destroy(struct gf_forecast *forecast)
{
    for (size_t i = 0; i < forecast->families.count; i++)
        free(forecast->families.items[i].sharing);
    gf_map_free(&forecast->family_numbers);
    gf_map_free(&forecast->word_numbers);
    free(forecast->families.items);
    free(forecast->words.items);
    free(forecast->trends.items);
    gf_buffer_free(&forecast->scripts);
    free(forecast);
}

static void add_point(struct trend *trend, double x, double y)
{
    double dx = x - trend->mean_x, dy = y - trend->mean_y;

    trend->count++;
    trend->mean_x += dx / trend->count;
    trend->mean_y += dy / trend->count;
    trend->xx += dx * (x - trend->mean_x);
    trend->xy += dx * (y - trend->mean_y);
    trend->yy += dy * (y - trend->mean_y);
}

/* The share of y's variance that x explains, or 0 if chance could well have done that. */
static double strength_of(const struct trend *trend)
{
    if (trend->count < MIN_TREND_POINTS || trend->xy == 0)
        return 0;

    double explained = trend->xy * trend->xy / (trend->xx * trend->yy);

    return explained * (trend->count - 2) > MIN_T_SQUARED * (1 - explained) ? explained : 0;
}

/* The logarithm of the number in a word such as "900", "1e6" or "--steps=900". */
static double size_in(const char *word, size_t length)
{
    const char *equals = memrchr(word, '=', length), *start = equals ? equals + 1 : word;
    char *end = NULL;
    double number = isdigit((unsigned char)*start) ? strtod(start, &end) : 0;

    return end == word + length && isnormal(number) ? log(number) : NAN;
}

/* Fills 'features'. Returns NULL if no such command has been seen. */
static struct family *find_family(struct gf_forecast *forecast, const char *command,
                                  struct features *features)
{
    struct gf_buffer *scripts = &forecast->scripts;

    gf_buffer_clear(scripts);
    gf_scripts_named(command, NULL, scripts);
    if (!scripts->length)
        gf_buffer_add(scripts, command, strcspn(command, " \t="));
    for (features->count = 0; *command && features->count < MAX_WORDS; features->count++) {
        size_t length = strcspn(command, " \t");

        features->words[features->count] = gf_hash(command, length, 0) + features->count;
        features->sizes[features->count] = size_in(command, length);
        command += length + strspn(command + length, " \t");
    }
    features->family = gf_hash(scripts->data, scripts->length, 0) + features->count;
    for (int i = 0; i < features->count; i++)
        features->words[i] ^= features->family;

    uint32_t number = gf_map_get(&forecast->family_numbers, features->family);

    return number ? &forecast->families.items[number - 1] : NULL;
}

/* Returns NULL when there are too many. */
static struct family *add_family(struct gf_forecast *forecast, const struct features *features,
                                 double time)
{
    if (forecast->families.count >= MAX_ENTRIES / 10 || forecast->trends.count >= MAX_ENTRIES)
        return NULL;
    GF_PUSH(forecast->families, (struct family){.shortest = time,
                                                .longest = time,
                                                .first_trend = forecast->trends.count,
                                                .sharing = gf_sharing_create()});
    for (int i = 0; i < features->count; i++)
        GF_PUSH(forecast->trends, (struct trend){0});
    gf_map_put(&forecast->family_numbers, features->family, forecast->families.count);
    return &forecast->families.items[forecast->families.count - 1];
}

static void learn_time(struct gf_forecast *forecast, struct family *family,
                       const struct features *features, double time)
{
    gf_mean_add(&forecast->time, time, 1);
    gf_mean_add(&family->time, time, 1);
    family->shortest = fmin(family->shortest, time);
    family->longest = fmax(family->longest, time);
    for (int i = 0; i < features->count; i++) {
        uint32_t number = gf_map_get(&forecast->word_numbers, features->words[i]);

        if (!number && forecast->words.count < MAX_ENTRIES) {
            GF_PUSH(forecast->words, (struct gf_mean){0});
            number = forecast->words.count;
            gf_map_put(&forecast->word_numbers, features->words[i], number);
        }
        if (number)
            gf_mean_add(&forecast->words.items[number - 1], time, 1);
        if (!isnan(features->sizes[i]))
            add_point(&forecast->trends.items[family->first_trend + i], features->sizes[i], time);
    }
}

bool gf_forecast_learn(struct gf_forecast *forecast, const char *command,
                       const struct gf_profile *profile, float crowding, float usual_seconds)
{
    if (profile->seconds < NEGLIGIBLE_SECONDS && forecast->time.weight == 0)
        return false;

    struct features features;
    struct family *family = find_family(forecast, command, &features);
    double time = logf(fmaxf(profile->seconds, NEGLIGIBLE_SECONDS));

    if (!family && !(family = add_family(forecast, &features, time)))
        return false;
    learn_time(forecast, family, &features, time);
    gf_sharing_learn(family->sharing, profile, crowding,
                     usual_seconds > 0 ? time - logf(usual_seconds) + gf_mean_of(family->time)
                                       : time);
    return true;
}

static double above_noise(double effect)
{
    return fabs(effect) > NOISE ? effect : 0;
}

/* Zero if the word has not been seen. */
static struct gf_mean word_at(const struct gf_forecast *forecast, const struct features *features,
                              int place)
{
    uint32_t number = gf_map_get(&forecast->word_numbers, features->words[place]);

    return number ? forecast->words.items[number - 1] : (struct gf_mean){0};
}

/* The position of the unfamiliar number with the strongest trend, or -1. Numbers often grow
 * together, so following more than one would count the same effect twice. */
static int most_predictive_word(const struct gf_forecast *forecast, const struct family *family,
                                const struct features *features)
{
    double best_strength = 0;
    int best = -1;

    for (int i = 0; i < features->count; i++) {
        double strength = strength_of(&forecast->trends.items[family->first_trend + i]);

        if (strength > best_strength && !isnan(features->sizes[i]) &&
            word_at(forecast, features, i).weight < 2) {
            best = i;
            best_strength = strength;
        }
    }
    return best;
}

static double expected_time(const struct gf_forecast *forecast, const struct family *family,
                            const struct features *features)
{
    int place = family->longest - family->shortest > NOISE
                    ? most_predictive_word(forecast, family, features)
                    : -1;
    double typical = gf_mean_of(family->time), time = typical;

    for (int i = 0; i < features->count; i++) {
        struct gf_mean word = word_at(forecast, features, i);

        if (word.weight > 0 && i != place)
            time += above_noise(gf_mean_of(word) - typical) * word.weight / (word.weight + 0.5);
    }
    time = fmin(fmax(time, family->shortest), family->longest);
    if (place < 0)
        return time;

    const struct trend *trend = &forecast->trends.items[family->first_trend + place];
    double effect =
        trend->mean_y - typical + trend->xy / trend->xx * (features->sizes[place] - trend->mean_x);

    return time + fmin(fmax(effect, -MAX_TREND_EFFECT), MAX_TREND_EFFECT);
}

float gf_forecast_seconds(struct gf_forecast *forecast, const char *command)
{
    if (forecast->time.weight == 0)
        return 0;

    struct features features;
    const struct family *family = find_family(forecast, command, &features);
    double usual = gf_mean_of(forecast->time);

    return (float)exp(
        family ? usual + above_noise(expected_time(forecast, family, &features) - usual) : usual);
}

struct gf_sharing *gf_forecast_sharing(struct gf_forecast *forecast, const char *command)
{
    struct features features;
    const struct family *family = find_family(forecast, command, &features);

    return family ? family->sharing : NULL;
}
