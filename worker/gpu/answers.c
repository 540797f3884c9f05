/* Reads what gf-probe prints. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/attempt.h"
#include "listing.h"

#define TAKE_FIELD(line, target) take_field(line, target, sizeof(target))

const char *gf_fact_name(enum gf_fact fact)
{
    static const char *const names[GF_FACTS] = {
        "free_bytes",    "taken_bytes",     "to_card_bytes_per_s", "from_card_bytes_per_s",
        "work_us",       "wrong_words",     "reading_us",          "least_power_mw",
        "most_power_mw", "shares_counters", "numa_node",
    };

    return names[fact];
}

static void take_field(char **line, char *target, size_t size)
{
    const char *field = strsep(line, "\t");

    snprintf(target, size, "%s", field ? field : "");
}

static void take_device(struct gf_device *device, enum gf_vendor vendor, char *line)
{
    char bytes[24], exclusive[2];

    TAKE_FIELD(&line, device->selector);
    TAKE_FIELD(&line, device->pci);
    TAKE_FIELD(&line, device->uuid);
    TAKE_FIELD(&line, bytes);
    TAKE_FIELD(&line, exclusive);
    TAKE_FIELD(&line, device->driver_version);
    TAKE_FIELD(&line, device->runtime_version);
    TAKE_FIELD(&line, device->model);
    device->vendor = vendor;
    device->memory_bytes = strtoll(bytes, NULL, 10);
    device->exclusive = *exclusive == '1';
    device->partition = gf_starts_with(device->uuid, "MIG-");
}

static void take_fact(struct gf_exercise *exercise, char *line)
{
    const char *name = strsep(&line, "\t");

    for (int fact = 0; line && fact < GF_FACTS; fact++)
        if (strcmp(name, gf_fact_name(fact)) == 0)
            exercise->facts[fact] = strtoll(line, NULL, 10);
}

void gf_listing_parse(struct gf_listing *listing, struct gf_exercise *exercise, char *output)
{
    for (char *line; (line = strsep(&output, "\n"));) {
        if (!gf_starts_with(line, GF_PROBE_TAG))
            continue;
        line += strlen(GF_PROBE_TAG);

        const char *word = strsep(&line, "\t");

        listing->testing |= strcmp(word, "testing") == 0;
        if (strcmp(word, "device") == 0 && listing->count < GF_MAX_DEVICES)
            take_device(&listing->devices[listing->count++], listing->vendor, line);
        if (strcmp(word, "problem") == 0)
            TAKE_FIELD(&line, listing->problem);
        if (strcmp(word, "unit") == 0 && listing->units.count < GF_MAX_DEVICES)
            take_field(&line, listing->units.items[listing->units.count++],
                       sizeof *listing->units.items);
        if (strcmp(word, "fact") == 0 && line)
            take_fact(exercise, line);
        if (strcmp(word, "cpus") == 0 && line)
            gf_set_parse(line, &exercise->cpus);
    }
}

void gf_exercise_parse(char *log, struct gf_exercise *exercise)
{
    GF_AUTO_FREE struct gf_listing *listing = gf_alloc(1, sizeof *listing);

    *exercise = (struct gf_exercise){0};
    for (int fact = 0; fact < GF_FACTS; fact++)
        exercise->facts[fact] = GF_UNKNOWN;
    gf_listing_parse(listing, exercise, log);
    exercise->device_count = listing->count;
    exercise->device = listing->devices[0];
    snprintf(exercise->problem, sizeof exercise->problem, "%s", listing->problem);
}
