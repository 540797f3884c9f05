/* Starting a driver is slow, so a healthy host is listed in one run of the probe. Cards are asked
 * about one by one only when a broken one hides the rest, or when they are MIG instances. */
#include "survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/text.h"

/* How many indices are tried when the driver cannot even count the cards. */
#define LIKELY_MAX_CARDS 16

struct gf_names gf_split_names(const char *list)
{
    struct gf_names names = {0};

    while (*list && names.count < GF_MAX_DEVICES) {
        list += strspn(list, " ");
        snprintf(names.items[names.count++], sizeof *names.items, "%.*s", (int)strcspn(list, ", "),
                 list);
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
static void take_each(struct gf_survey *survey, const struct gf_names *names, bool numbered)
{
    GF_AUTO_FREE struct gf_listing *listings = gf_listing_ask_each(survey->vendor, names, false);

    for (int i = 0; i < names->count; i++) {
        const struct gf_device *device = listings[i].devices;

        if (listings[i].status == GF_PROBE_OK && listings[i].count)
            keep(survey, device, survey->vendor == GF_VENDOR_AMD ? names->items[i] : device->uuid,
                 numbered ? i : -1);
        if (listings[i].status == GF_PROBE_FAILED)
            gf_set_add(&survey->broken, i);
        note_problem(survey, &listings[i]);
    }
}

static void take_by_index(struct gf_survey *survey, int count)
{
    struct gf_names names = {.count = GF_MIN(count, GF_MAX_DEVICES)};

    for (int i = 0; i < names.count; i++)
        snprintf(names.items[i], sizeof names.items[i], "%d", i);
    take_each(survey, &names, true);
}

/* HIP passes over devices that it does not support, which ROCr's indices count. */
static bool indices_hold_for_rocr(const struct gf_listing *all)
{
    GF_AUTO_BUFFER(list);

    for (int i = 0; i < all->count; i++)
        gf_buffer_printf(&list, "%s%d", i ? "," : "", i);

    GF_AUTO_FREE struct gf_listing *again = gf_listing_ask(GF_VENDOR_AMD, list.data, false);
    bool hold = again->count == all->count;

    for (int i = 0; hold && i < all->count; i++)
        hold = gf_device_compare(&again->devices[i], &all->devices[i]) == 0;
    return hold;
}

static void take_all(struct gf_survey *survey, const struct gf_listing *all)
{
    /* An MPS daemon renumbers the cards for its clients. */
    bool mps = survey->vendor == GF_VENDOR_NVIDIA &&
               (getenv("CUDA_MPS_PIPE_DIRECTORY") || access("/tmp/nvidia-mps/control", F_OK) == 0);

    for (int i = 0; i < all->count; i++) {
        const struct gf_device *device = &all->devices[i];

        keep(survey, device, mps || device->partition ? device->uuid : device->selector, i);
    }
}

void gf_survey_take(struct gf_survey *survey)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");

    /* No task can span MIG instances, so those of other ranks do not matter. */
    if (survey->vendor == GF_VENDOR_NVIDIA && list && strstr(list, "MIG-"))
        return;

    GF_AUTO_FREE struct gf_listing *all = gf_listing_ask(survey->vendor, NULL, false);

    survey->status = all->status;
    note_problem(survey, all);
    if (all->units.count)
        take_each(survey, &all->units, false);
    else if (all->status == GF_PROBE_FAILED ||
             (survey->vendor == GF_VENDOR_AMD && all->count && !indices_hold_for_rocr(all)))
        take_by_index(survey, all->count + LIKELY_MAX_CARDS);
    else
        take_all(survey, all);
}

static void grant_shown(struct gf_survey *survey, const struct gf_listing *listing)
{
    for (int i = 0; i < listing->count; i++) {
        struct gf_device shown = listing->devices[i], *device = survey->items;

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
    struct gf_names names = gf_split_names(list);
    GF_AUTO_FREE struct gf_listing *listings = gf_listing_ask_each(GF_VENDOR_NVIDIA, &names, true);
    bool ended = false; /* as for the driver, an entry that names nothing ends the list */

    for (int i = 0; i < names.count; i++) {
        ended |= listings[i].status == GF_PROBE_NO_DEVICE;
        if (!ended && listings[i].status == GF_PROBE_OK)
            grant_shown(survey, &listings[i]);
        note_problem(survey, &listings[i]);
    }
}

void gf_survey_ask_driver(struct gf_survey *survey, const char *list)
{
    if (survey->status != GF_PROBE_OK || strstr(list, "MIG-")) {
        grant_each_shown(survey, list);
        return;
    }

    GF_AUTO_FREE struct gf_listing *shown = gf_listing_ask(survey->vendor, list, true);

    grant_shown(survey, shown);
    note_problem(survey, shown);
}
