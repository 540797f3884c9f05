/* Decides which of the reachable cards belong to this rank. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/system.h"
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

static int position_of(int number, const int *numbers, int count)
{
    for (int i = 0; i < count; i++)
        if (numbers[i] == number)
            return i;
    return -1;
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
        return position_of(number, among->numbers, among->count) >= 0 ? number : -1;
    if (number >= 0 && gf_set_has(&survey->broken, number))
        return number;
    return position_of(number, survey->numbers, survey->count) >= 0 ? number : -1;
}

/* Reads a visibility list as runtimes do: an unknown or repeated entry ends it. Its indices count
 * the cards 'among' an earlier selection, if that is not NULL. */
static struct selection select_listed(const struct gf_survey *survey, const struct selection *among,
                                      const char *list)
{
    gf_names names = gf_split_names(list);
    struct selection chosen = {0};

    for (size_t i = 0; i < names.count && !chosen.cut_short; i++) {
        int number = resolve(survey, among, names.items[i].text);

        chosen.has_indices |= index_in(names.items[i].text) >= 0;
        chosen.cut_short = number < 0 || position_of(number, chosen.numbers, chosen.count) >= 0;
        if (!chosen.cut_short)
            chosen.numbers[chosen.count++] = number;
    }
    free(names.items);
    return chosen;
}

static void grant(struct gf_survey *survey, const struct selection *chosen)
{
    for (int i = 0; i < survey->count; i++)
        survey->items[i].granted =
            !chosen || position_of(survey->numbers[i], chosen->numbers, chosen->count) >= 0;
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

/* HIP's list indexes ROCr's result. Slurm gives both the same list, and means it to count once. */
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
static void grant_host_numbers(struct gf_survey *survey, const struct gf_set *numbers)
{
    bool confined = survey->count + gf_set_count(&survey->broken) <= gf_set_count(numbers);

    for (int i = 0; i < survey->count; i++)
        survey->items[i].granted =
            confined || gf_set_has(numbers, survey->numbers[i] < 0 ? i : survey->numbers[i]);
}

/* Torque lists the cards of all the job's hosts, as lines of HOST-gpuN. */
static bool grant_gpu_file(struct gf_survey *survey)
{
    const char *path = getenv("PBS_GPUFILE");
    struct gf_buffer text = {0};
    struct gf_set numbers = {0};
    char host[256] = "";
    bool found = path && gf_read_file(path, 1 << 24, &text) == 0;

    gethostname(host, sizeof host - 1);
    *strchrnul(host, '.') = '\0';
    for (char *rest = text.data, *line; found && (line = strsep(&rest, " \r\n"));) {
        char *dash = strrchr(line, '-');
        int number = dash && gf_starts_with(dash, "-gpu") ? index_in(dash + strlen("-gpu")) : -1;

        if (number < 0)
            continue;
        *dash = '\0';
        *strchrnul(line, '.') = '\0';
        if (strcasecmp(line, host) == 0)
            gf_set_add(&numbers, number);
    }
    gf_buffer_free(&text);
    if (!found)
        return false;
    grant_host_numbers(survey, &numbers);
    snprintf(survey->why_none, sizeof survey->why_none,
             "PBS_GPUFILE lists none of this host's GPUs; request some, as in -l nodes=1:gpus=2");
    return true;
}

/* A job that asked for no card may take them all only if it has the host to itself. */
static bool grant_slurm_job(struct gf_survey *survey)
{
    const char *list = getenv(getenv("SLURM_STEP_GPUS") ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS");
    struct gf_set numbers;

    if (list && gf_set_parse(list, &numbers))
        grant_host_numbers(survey, &numbers);
    else if (!gf_allocation_cpu_count() || gf_allocation_is_whole_host())
        return false;
    snprintf(
        survey->why_none, sizeof survey->why_none,
        "the job was given none of this host's GPUs; submit it with --gres=gpu:N or "
        "--exclusive, or name the cards in CUDA_VISIBLE_DEVICES if Slurm does not manage them");
    return true;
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
    if (!grant_gpu_file(survey) && !grant_slurm_job(survey))
        grant(survey, NULL);
}
