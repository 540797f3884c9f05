/* Starting a driver is slow, so a healthy host is listed in one run of the probe. Cards are asked
 * about one by one only when a broken one hides the rest, or when they are MIG instances. */
#include "survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/text.h"

/* How many indices are tried when the driver cannot even count the cards. */
#define LIKELY_MAX_CARDS 16

gf_names gf_split_names(const char *list)
{
    gf_names names = {0};

    while (*list && names.count < GF_MAX_DEVICES) {
        struct gf_name name;

        list += strspn(list, " ");
        snprintf(name.text, sizeof name.text, "%.*s", (int)strcspn(list, ", "), list);
        GF_PUSH(names, name);
        list = strchrnul(list, ',');
        list += *list == ',';
    }
    return names;
}

/* Returns the survey's own copy, or NULL if it is full. */
static struct gf_device *keep(struct gf_survey *survey, const struct gf_device *device,
                              const char *selector, int number)
{
    if (survey->count == GF_MAX_DEVICES)
        return NULL;

    struct gf_device *kept = &survey->items[survey->count];

    survey->numbers[survey->count++] = number;
    *kept = *device;
    snprintf(kept->selector, sizeof kept->selector, "%s", selector);
    return kept;
}

static void note_problem(struct gf_survey *survey, const struct gf_listing *listing)
{
    if (listing->status == GF_PROBE_FAILED)
        memcpy(survey->problem, listing->problem, sizeof survey->problem);
}

/* NVIDIA's indices cannot be trusted beside a broken card, so UUIDs select the others. */
static void take_each(struct gf_survey *survey, const gf_names *names, bool numbered)
{
    struct gf_listing *listings = gf_listing_ask_each(survey->vendor, names, false);

    for (size_t i = 0; i < names->count; i++) {
        const struct gf_device *device = listings[i].devices.items;

        if (listings[i].status == GF_PROBE_OK && device)
            keep(survey, device,
                 survey->vendor == GF_VENDOR_AMD ? names->items[i].text : device->uuid,
                 numbered ? (int)i : -1);
        if (listings[i].status == GF_PROBE_FAILED)
            gf_set_add(&survey->broken, (int)i);
        note_problem(survey, &listings[i]);
        gf_listing_free(&listings[i]);
    }
    free(listings);
}

static void take_by_index(struct gf_survey *survey, size_t count)
{
    gf_names names = {0};

    for (size_t i = 0; i < GF_MIN(count, GF_MAX_DEVICES); i++) {
        struct gf_name name;

        snprintf(name.text, sizeof name.text, "%zu", i);
        GF_PUSH(names, name);
    }
    take_each(survey, &names, true);
    free(names.items);
}

/* HIP passes over devices that it does not support, which ROCr's indices count. */
static bool indices_hold_for_rocr(const struct gf_listing *all)
{
    struct gf_buffer list = {0};

    for (size_t i = 0; i < all->devices.count; i++)
        gf_buffer_printf(&list, "%s%zu", i ? "," : "", i);

    struct gf_listing again = {.vendor = GF_VENDOR_AMD, .visible = list.data};

    gf_listing_ask(&again);

    bool hold = again.devices.count == all->devices.count;

    for (size_t i = 0; hold && i < all->devices.count; i++)
        hold = gf_device_compare(&again.devices.items[i], &all->devices.items[i]) == 0;
    gf_listing_free(&again);
    gf_buffer_free(&list);
    return hold;
}

/* An MPS daemon renumbers the cards for its clients. */
static bool under_mps(void)
{
    return getenv("CUDA_MPS_PIPE_DIRECTORY") || access("/tmp/nvidia-mps/control", F_OK) == 0;
}

static void take_all(struct gf_survey *survey, const struct gf_listing *all)
{
    bool mps = survey->vendor == GF_VENDOR_NVIDIA && under_mps();

    for (size_t i = 0; i < all->devices.count; i++) {
        const struct gf_device *device = &all->devices.items[i];

        keep(survey, device, mps || device->partition ? device->uuid : device->selector, (int)i);
    }
}

void gf_survey_take(struct gf_survey *survey)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    struct gf_listing all = {.vendor = survey->vendor};

    /* No task can span MIG instances, so those of other ranks do not matter. */
    if (survey->vendor == GF_VENDOR_NVIDIA && list && strstr(list, "MIG-"))
        return;
    gf_listing_ask(&all);
    survey->status = all.status;
    note_problem(survey, &all);
    if (all.units.count)
        take_each(survey, &all.units, false);
    else if (all.status == GF_PROBE_FAILED ||
             (survey->vendor == GF_VENDOR_AMD && all.devices.count && !indices_hold_for_rocr(&all)))
        take_by_index(survey, all.devices.count + LIKELY_MAX_CARDS);
    else
        take_all(survey, &all);
    gf_listing_free(&all);
}

static void grant_shown(struct gf_survey *survey, const struct gf_listing *listing)
{
    for (size_t i = 0; i < listing->devices.count; i++) {
        struct gf_device shown = listing->devices.items[i], *device = survey->items;

        /* Drivers before R470 give an instance no UUID of its own. */
        if (gf_starts_with(listing->visible, "MIG-GPU-"))
            snprintf(shown.uuid, sizeof shown.uuid, "%s", listing->visible);
        while (device < survey->items + survey->count && gf_device_compare(device, &shown) != 0)
            device++;
        if (device == survey->items + survey->count)
            device = keep(survey, &shown, shown.uuid, -1);
        if (device)
            device->granted = true;
    }
}

static void grant_each_shown(struct gf_survey *survey, const char *list)
{
    gf_names names = gf_split_names(list);
    struct gf_listing *listings = gf_listing_ask_each(GF_VENDOR_NVIDIA, &names, true);
    bool ended = false; /* as for the driver, an entry that names nothing ends the list */

    for (size_t i = 0; i < names.count; i++) {
        ended |= listings[i].status == GF_PROBE_NO_DEVICE;
        if (!ended && listings[i].status == GF_PROBE_OK)
            grant_shown(survey, &listings[i]);
        note_problem(survey, &listings[i]);
        gf_listing_free(&listings[i]);
    }
    free(listings);
    free(names.items);
}

void gf_survey_ask_driver(struct gf_survey *survey, const char *list)
{
    struct gf_listing shown = {.vendor = survey->vendor, .visible = list, .inherited_order = true};

    if (survey->status != GF_PROBE_OK || strstr(list, "MIG-")) {
        grant_each_shown(survey, list);
        return;
    }
    gf_listing_ask(&shown);
    grant_shown(survey, &shown);
    note_problem(survey, &shown);
    gf_listing_free(&shown);
}
