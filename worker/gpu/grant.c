/* Decides which of the reachable cards belong to this rank. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "gpufarm/base/text.h"
#include "gpufarm/batch/allocation.h"
#include "survey.h"

/* Cards in some order, by their numbers in the survey. */
struct selection {
    int numbers[GF_MAX_DEVICES];
    int count;
    bool cut_short;
    bool has_indices;
};

static int index_in(const char *text)
{
    size_t digits = strspn(text, "0123456789");

    return digits && digits < 4 && !text[digits] ? (int)strtol(text, NULL, 10) : -1;
}

static bool contains(const int *numbers, int count, int number)
{
    for (int i = 0; i < count; i++)
        if (numbers[i] == number)
            return true;
    return false;
}

static int number_by_uuid(const struct gf_survey *survey, const char *prefix)
{
    int number = -1, matches = 0;

    for (int i = 0; i < survey->count && gf_starts_with(prefix, "GPU-"); i++) {
        if (strncasecmp(survey->items[i].uuid, prefix, strlen(prefix)) == 0) {
            number = survey->numbers[i];
            matches++;
        }
    }
    return matches == 1 ? number : -1;
}

static int resolve(const struct gf_survey *survey, const struct selection *among, const char *entry)
{
    int index = index_in(entry), number = index < 0 ? number_by_uuid(survey, entry) : index;

    if (among && index >= 0)
        return index < among->count ? among->numbers[index] : -1;
    if (among)
        return contains(among->numbers, among->count, number) ? number : -1;
    if (number >= 0 && gf_set_has(&survey->broken, number))
        return number;
    return contains(survey->numbers, survey->count, number) ? number : -1;
}

/* Reads a visibility list as runtimes do: an unknown or repeated entry ends it. Its indices count
 * the cards 'among' an earlier selection, if that is not NULL. */
static struct selection select_listed(const struct gf_survey *survey, const struct selection *among,
                                      const char *list)
{
    struct gf_names names = gf_split_names(list);
    struct selection chosen = {0};

    for (int i = 0; i < names.count && !chosen.cut_short; i++) {
        int number = resolve(survey, among, names.items[i]);

        chosen.has_indices |= index_in(names.items[i]) >= 0;
        chosen.cut_short = number < 0 || contains(chosen.numbers, chosen.count, number);
        if (!chosen.cut_short)
            chosen.numbers[chosen.count++] = number;
    }
    return chosen;
}

static void grant(struct gf_survey *survey, const struct selection *chosen)
{
    for (int i = 0; i < survey->count; i++)
        survey->items[i].granted = contains(chosen->numbers, chosen->count, survey->numbers[i]);
}

static void blame_variable(struct gf_survey *survey, const char *name)
{
    const char *list = getenv(name);

    if (list && *list)
        snprintf(survey->why_none, sizeof survey->why_none,
                 "%s=%.200s names no usable GPU; correct or unset it", name, list);
    else
        snprintf(survey->why_none, sizeof survey->why_none,
                 "%s is empty, which hides every GPU; request GPUs for the job, or unset it", name);
}

/* The survey is in PCI order. Under CUDA's default order, only the driver knows what an index
 * means, which does not matter if the list takes every card. */
static bool grant_nvidia_list(struct gf_survey *survey)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES"), *order = getenv("CUDA_DEVICE_ORDER");

    if (!list)
        return false;

    struct selection chosen = select_listed(survey, NULL, list);
    bool pci_order = order && strcmp(order, "PCI_BUS_ID") == 0;
    bool takes_all = chosen.count == survey->count + gf_set_count(&survey->broken);

    if (!chosen.cut_short && (!chosen.has_indices || pci_order || takes_all))
        grant(survey, &chosen);
    else
        gf_survey_ask_driver(survey, list);
    blame_variable(survey, "CUDA_VISIBLE_DEVICES");
    return true;
}

/* HIP's list indexes ROCr's result. Batch systems give both the same list, to count once. */
static bool grant_amd_lists(struct gf_survey *survey, bool mixed)
{
    const char *lower = getenv("ROCR_VISIBLE_DEVICES"), *name = "HIP_VISIBLE_DEVICES";
    struct selection chosen;

    if (!getenv(name) && !mixed)
        name = "CUDA_VISIBLE_DEVICES";
    if (!getenv(name) && !lower)
        name = "GPU_DEVICE_ORDINAL";

    const char *upper = getenv(name);

    if (!lower && !upper)
        return false;
    if (lower) {
        chosen = select_listed(survey, NULL, lower);
        blame_variable(survey, "ROCR_VISIBLE_DEVICES");
    }
    if (upper && (!lower || (chosen.count && strcmp(lower, upper) != 0))) {
        chosen = select_listed(survey, lower ? &chosen : NULL, upper);
        blame_variable(survey, name);
    }
    grant(survey, &chosen);
    return true;
}

/* Batch systems number all of a host's cards. If no more than they list can be reached, a device
 * control group has already picked those out, and renumbered them. */
static void grant_allocation(struct gf_survey *survey)
{
    struct gf_set numbers;
    const char *why_none = gf_allocation_gpus(&numbers);
    bool all = !why_none || survey->count + gf_set_count(&survey->broken) <= gf_set_count(&numbers);

    for (int i = 0; i < survey->count; i++)
        survey->items[i].granted =
            all || gf_set_has(&numbers, survey->numbers[i] < 0 ? i : survey->numbers[i]);
    if (why_none)
        snprintf(survey->why_none, sizeof survey->why_none, "%s", why_none);
}

void gf_survey_grant(struct gf_survey *survey, bool mixed)
{
    if (survey->status != GF_PROBE_OK && !survey->count)
        return;
    if (survey->vendor == GF_VENDOR_AMD ? grant_amd_lists(survey, mixed)
                                        : grant_nvidia_list(survey))
        return;

    /* A list for only the other vendor's cards leaves these out. */
    if (mixed && (getenv("CUDA_VISIBLE_DEVICES") || getenv("ROCR_VISIBLE_DEVICES") ||
                  getenv("HIP_VISIBLE_DEVICES")))
        return;
    grant_allocation(survey);
}
