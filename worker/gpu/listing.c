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

static bool run_probe(struct gf_listing *listing, const char *action, const char *pci,
                      const struct gf_env *env)
{
    char *path = gf_helper_path("gf-probe");
    const char *argv[] = {path, action, gf_vendor_name(listing->vendor), pci, NULL};
    struct gf_buffer output = {0};
    struct gf_error err;
    int status = gf_run_program(argv, env->entries.items, timeout_us(), &output, &err);
    bool testing = gf_listing_parse(listing, output.data);

    if (status != GF_PROBE_OK && (status < GF_PROBE_FAILED || status > GF_PROBE_UNDECIDED)) {
        if (status > 0)
            gf_fail(&err, "gf-probe exited with status %d", status);
        snprintf(listing->problem, sizeof listing->problem, "%.300s",
                 gf_starts_with(err.text, path) ? err.text + (basename(path) - path) : err.text);
        status = GF_PROBE_FAILED;
    }
    listing->status = status;
    gf_buffer_free(&output);
    free(path);
    return testing;
}

void gf_listing_ask(struct gf_listing *listing)
{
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
    gf_env_free(&env);
}

void gf_listing_free(struct gf_listing *listing)
{
    free(listing->devices.items);
    free(listing->units.items);
}

static void *ask_in_thread(void *listing)
{
    gf_listing_ask(listing);
    return NULL;
}

struct gf_listing *gf_listing_ask_each(enum gf_vendor vendor, const gf_names *names,
                                       bool inherited_order)
{
    struct gf_listing *listings = gf_alloc(names->count, sizeof *listings);
    pthread_t threads[PROBES_AT_ONCE];

    for (size_t first = 0; first < names->count; first += PROBES_AT_ONCE) {
        size_t count = GF_MIN(names->count - first, PROBES_AT_ONCE);

        for (size_t i = 0; i < count; i++) {
            listings[first + i] = (struct gf_listing){.vendor = vendor,
                                                      .visible = names->items[first + i].text,
                                                      .inherited_order = inherited_order};
            threads[i] = gf_start_thread(ask_in_thread, &listings[first + i]);
        }
        for (size_t i = 0; i < count; i++)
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

    bool tested = run_probe(&answer, "check", devices->items[device].pci, &env);

    gf_env_free(&env);
    gf_listing_free(&answer);
    return tested && answer.status == GF_PROBE_FAILED ? gf_fail(err, "%s", answer.problem) : 0;
}
