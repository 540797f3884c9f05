/* Joins the vendors' surveys into one list of cards, and shows cards to tasks. */
#include "gpufarm/node/gpu.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/system.h"
#include "gpufarm/batch/allocation.h"
#include "survey.h"

const char *gf_vendor_name(enum gf_vendor vendor)
{
    return vendor == GF_VENDOR_NONE ? NULL : vendor == GF_VENDOR_AMD ? "amd" : "nvidia";
}

int gf_device_compare(const struct gf_device *a, const struct gf_device *b)
{
    int order = strcmp(a->pci, b->pci);

    return order ? order : strcmp(a->uuid, b->uuid);
}

static void *take_in_thread(void *survey)
{
    gf_survey_take(survey);
    return NULL;
}

/* Keeps equal devices, which are partitions without UUIDs, in the runtime's order. */
static void insert(struct gf_devices *devices, const struct gf_device *device)
{
    int at = devices->count++;

    for (; at > 0 && gf_device_compare(&devices->items[at - 1], device) > 0; at--)
        devices->items[at] = devices->items[at - 1];
    devices->items[at] = *device;
}

static bool has_kernel_driver(const struct gf_survey *survey)
{
    return access(survey->vendor == GF_VENDOR_AMD ? "/dev/kfd" : "/dev/nvidiactl", F_OK) == 0;
}

/* One image often serves hosts of both makes, so the other make's library need not work. */
static bool has_trouble(const struct gf_survey *survey, const struct gf_survey *other)
{
    return *survey->problem && (survey->count || !other->count || has_kernel_driver(survey));
}

static const char *why_unreachable(const struct gf_survey *nvidia, const struct gf_survey *amd)
{
    if (nvidia->status == GF_PROBE_NO_LIBRARY && has_kernel_driver(nvidia))
        return "the NVIDIA driver is running, but its libcuda.so.1 cannot be found; in a "
               "container, start it with --nv";
    if (amd->status == GF_PROBE_NO_LIBRARY && has_kernel_driver(amd))
        return "the AMD driver is running, but libamdhip64.so cannot be found; load the ROCm "
               "module or set ROCM_PATH";
    if (gf_allocation_has_no_gpus())
        return "the job step was given no GPU and can reach none; submit it with --gres=gpu:N";
    if (has_kernel_driver(amd) && access("/dev/kfd", R_OK | W_OK) < 0)
        return "/dev/kfd cannot be opened; AMD GPUs need membership of the group 'render'";
    if (nvidia->status == GF_PROBE_NO_DEVICE)
        return "the NVIDIA driver finds no GPU; on a login node, submit a job that requests GPUs";
    return "no NVIDIA or AMD driver with a GPU was found; on a login node, submit a job that "
           "requests GPUs";
}

static void explain(struct gf_devices *devices, const struct gf_survey *nvidia,
                    const struct gf_survey *amd)
{
    const struct gf_survey *failed = has_trouble(nvidia, amd) ? nvidia : amd;
    const char *why = *nvidia->why_none ? nvidia->why_none : amd->why_none;

    if (failed == nvidia || has_trouble(amd, nvidia)) {
        snprintf(devices->warning, sizeof devices->warning,
                 failed->count ? "an %s GPU cannot be opened and is left out: %s"
                               : "the %s driver does not work: %s",
                 failed == amd ? "AMD" : "NVIDIA", failed->problem);
        why = devices->warning;
    }
    for (int i = 0; i < devices->count; i++)
        if (devices->items[i].granted)
            return;
    if (!*why)
        why = why_unreachable(nvidia, amd);
    memcpy(devices->why_none, why, strlen(why) + 1);
}

void gf_devices_discover(struct gf_devices *devices)
{
    GF_AUTO_FREE struct gf_survey *surveys = gf_alloc(2, sizeof *surveys);
    struct gf_survey *nvidia = surveys, *amd = surveys + 1;

    nvidia->vendor = GF_VENDOR_NVIDIA;
    amd->vendor = GF_VENDOR_AMD;

    pthread_t thread = gf_start_thread(take_in_thread, amd);

    gf_survey_take(nvidia);
    pthread_join(thread, NULL);
    memset(devices, 0, sizeof *devices);
    for (struct gf_survey *survey = surveys; survey < surveys + 2; survey++) {
        gf_survey_grant(survey, nvidia->count && amd->count);
        for (int i = 0; i < survey->count && devices->count < GF_MAX_DEVICES; i++)
            insert(devices, &survey->items[i]);
    }
    devices->job_count = gf_allocation_gpu_count();
    explain(devices, nvidia, amd);
}

static bool has_vendor(const struct gf_devices *devices, enum gf_vendor vendor)
{
    for (int i = 0; i < devices->count; i++)
        if (devices->items[i].vendor == vendor)
            return true;
    return false;
}

void gf_devices_expose(const struct gf_devices *devices, const int *chosen, int count,
                       struct gf_env *env)
{
    enum gf_vendor vendor = count ? devices->items[chosen[0]].vendor : GF_VENDOR_NONE;
    const char *cuda = "", *rocr = "", *hip = ""; /* NULL unsets a variable */
    GF_AUTO_BUFFER(selectors);
    GF_AUTO_BUFFER(ordinals);

    for (int i = 0; i < count; i++) {
        gf_buffer_printf(&selectors, "%s%s", i ? "," : "", devices->items[chosen[i]].selector);
        gf_buffer_printf(&ordinals, "%s%d", i ? "," : "", i);
    }
    if (vendor == GF_VENDOR_NVIDIA) {
        cuda = selectors.data;
        rocr = has_vendor(devices, GF_VENDOR_AMD) ? "" : NULL;
        hip = NULL;
    } else if (vendor == GF_VENDOR_AMD) {
        bool hip_only = gf_getenv_int("GPUFARM_HIP_ONLY", 0);

        /* Frameworks insist that the HIP and CUDA lists agree, but CUDA's shows NVIDIA cards. */
        rocr = hip_only ? NULL : selectors.data;
        hip = hip_only ? selectors.data : ordinals.data;
        cuda = has_vendor(devices, GF_VENDOR_NVIDIA) ? "" : hip;
    }
    gf_env_export(env, "CUDA_VISIBLE_DEVICES", cuda);
    gf_env_export(env, "ROCR_VISIBLE_DEVICES", rocr);
    gf_env_export(env, "HIP_VISIBLE_DEVICES", hip);
    gf_env_export(env, "GPU_DEVICE_ORDINAL", NULL);
    gf_env_export(env, "CUDA_DEVICE_ORDER", "PCI_BUS_ID");
}
