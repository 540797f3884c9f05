/* Runs gf-probe, to list cards or to check one. */
#include "listing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"

#define PROBES_AT_ONCE 16
#define DEFAULT_TIMEOUT_US (60 * GF_SECOND)

static int64_t timeout_us(void)
{
    const char *text = getenv("GPUFARM_PROBE_TIMEOUT");
    struct gf_error err;
    int64_t duration_us;

    if (text && gf_parse_duration(text, &duration_us, &err) == 0 && duration_us > 0)
        return duration_us;
    return DEFAULT_TIMEOUT_US;
}

/* Frees 'env'. */
static void run_probe(struct gf_listing *listing, const char *action, const char *pci,
                      struct gf_env *env)
{
    GF_AUTO_FREE char *path = gf_helper_path("gf-probe");
    const char *argv[] = {path, action, gf_vendor_name(listing->vendor), pci, NULL};
    GF_AUTO_BUFFER(output);
    struct gf_error err;
    int status = gf_run_program(argv, env->entries.items, timeout_us(), &output, &err);

    gf_env_free(env);
    gf_listing_parse(listing, &(struct gf_exercise){0}, output.data);
    if (status != GF_PROBE_OK && (status < GF_PROBE_FAILED || status > GF_PROBE_UNDECIDED)) {
        if (status > 0)
            gf_fail(&err, "gf-probe exited with status %d", status);
        snprintf(listing->problem, sizeof listing->problem, "%.300s",
                 gf_starts_with(err.text, path) ? err.text + (basename(path) - path) : err.text);
        status = GF_PROBE_FAILED;
    }
    listing->status = status;
}

static void *ask(void *argument)
{
    struct gf_listing *listing = argument;
    struct gf_env env;

    gf_env_init(&env, environ);
    gf_env_unset_matching(&env, "@(*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL)");
    if (listing->visible)
        gf_env_set(&env,
                   listing->vendor == GF_VENDOR_AMD ? "ROCR_VISIBLE_DEVICES"
                                                    : "CUDA_VISIBLE_DEVICES",
                   listing->visible);
    if (!listing->inherited_order)
        gf_env_set(&env, "CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    run_probe(listing, "list", NULL, &env);
    return NULL;
}

struct gf_listing *gf_listing_ask(enum gf_vendor vendor, const char *visible, bool inherited_order)
{
    struct gf_listing *listing = gf_alloc(1, sizeof *listing);

    *listing = (struct gf_listing){
        .vendor = vendor, .visible = visible, .inherited_order = inherited_order};
    ask(listing);
    return listing;
}

struct gf_listing *gf_listing_ask_each(enum gf_vendor vendor, const struct gf_names *names,
                                       bool inherited_order)
{
    struct gf_listing *listings = gf_alloc(names->count, sizeof *listings);
    pthread_t threads[GF_MAX_DEVICES];

    for (int first = 0; first < names->count; first += PROBES_AT_ONCE) {
        int end = GF_MIN(first + PROBES_AT_ONCE, names->count);

        for (int i = first; i < end; i++) {
            listings[i].vendor = vendor;
            listings[i].visible = names->items[i];
            listings[i].inherited_order = inherited_order;
            threads[i] = gf_start_thread(ask, &listings[i]);
        }
        for (int i = first; i < end; i++)
            pthread_join(threads[i], NULL);
    }
    return listings;
}

int gf_device_check(const struct gf_devices *devices, int device, struct gf_error *err)
{
    struct gf_listing answer = {.vendor = devices->items[device].vendor};
    struct gf_env env;

    if (answer.vendor == GF_VENDOR_NONE)
        return 0;
    gf_env_init(&env, environ);
    gf_devices_expose(devices, &device, 1, &env);
    run_probe(&answer, "check", devices->items[device].pci, &env);
    return answer.testing && answer.status == GF_PROBE_FAILED ? gf_fail(err, "%s", answer.problem)
                                                              : 0;
}
