/* Reads what gf-probe prints. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/text.h"
#include "gpufarm/node/exercise.h"
#include "gpufarm/run/attempt.h"
#include "listing.h"

#define TAKE_FIELD(line, target) take_field(line, target, sizeof(target))

const char *gf_fact_name(enum gf_fact fact)
{
    static const char *const names[GF_FACTS] = {"free_bytes",
                                                "taken_bytes",
                                                "to_card_bytes_per_s",
                                                "from_card_bytes_per_s",
                                                "work_us",
                                                "wrong_words",
                                                "reading_us",
                                                "least_power_mw",
                                                "most_power_mw",
                                                "shares_counters",
                                                "numa_node"};

    return names[fact];
}

static void take_field(char **line, char *target, size_t size)
{
    const char *field = strsep(line, "\t");

    snprintf(target, size, "%s", field ? field : "");
}

static void take_device(struct gf_listing *listing, char *line)
{
    struct gf_device device = {.vendor = listing->vendor};
    char bytes[24], exclusive[2];

    TAKE_FIELD(&line, device.selector);
    TAKE_FIELD(&line, device.pci);
    TAKE_FIELD(&line, device.uuid);
    TAKE_FIELD(&line, bytes);
    TAKE_FIELD(&line, exclusive);
    TAKE_FIELD(&line, device.driver_version);
    TAKE_FIELD(&line, device.runtime_version);
    TAKE_FIELD(&line, device.model);
    device.memory_bytes = strtoll(bytes, NULL, 10);
    device.exclusive = *exclusive == '1';
    device.partition = gf_starts_with(device.uuid, "MIG-");
    GF_PUSH(listing->devices, device);
}

static void take_fact(struct gf_exercise *exercise, char *line)
{
    const char *name = strsep(&line, "\t");

    for (int fact = 0; line && fact < GF_FACTS; fact++)
        if (strcmp(name, gf_fact_name(fact)) == 0)
            exercise->facts[fact] = strtoll(line, NULL, 10);
}

static bool take_answers(struct gf_listing *listing, struct gf_exercise *exercise, char *output)
{
    bool testing = false;

    for (char *line; (line = strsep(&output, "\n"));) {
        struct gf_name word, unit;

        if (!gf_starts_with(line, GF_PROBE_TAG))
            continue;
        line += strlen(GF_PROBE_TAG);
        TAKE_FIELD(&line, word.text);
        testing |= strcmp(word.text, "testing") == 0;
        if (strcmp(word.text, "device") == 0)
            take_device(listing, line);
        if (strcmp(word.text, "problem") == 0)
            TAKE_FIELD(&line, listing->problem);
        if (strcmp(word.text, "unit") == 0) {
            TAKE_FIELD(&line, unit.text);
            GF_PUSH(listing->units, unit);
        }
        if (strcmp(word.text, "fact") == 0 && line)
            take_fact(exercise, line);
        if (strcmp(word.text, "cpus") == 0 && line)
            gf_set_parse(line, &exercise->cpus);
    }
    return testing;
}

bool gf_listing_parse(struct gf_listing *listing, char *output)
{
    return take_answers(listing, &(struct gf_exercise){0}, output);
}

void gf_exercise_parse(char *log, struct gf_exercise *exercise)
{
    struct gf_listing listing = {0};

    *exercise = (struct gf_exercise){0};
    for (int fact = 0; fact < GF_FACTS; fact++)
        exercise->facts[fact] = GF_UNKNOWN;
    take_answers(&listing, exercise, log);
    exercise->device_count = (int)listing.devices.count;
    if (listing.devices.count)
        exercise->device = listing.devices.items[0];
    snprintf(exercise->problem, sizeof exercise->problem, "%s", listing.problem);
    gf_listing_free(&listing);
}
