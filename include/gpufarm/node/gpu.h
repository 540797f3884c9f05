/* gpu.h - finds a host's cards, checks them and shows them to tasks.
 * Vendor runtimes are loaded only in a short-lived probe process. */
#ifndef GPUFARM_GPU_H
#define GPUFARM_GPU_H

#include <stdbool.h>
#include <stdint.h>

struct gf_env;
struct gf_error;

#define GF_MAX_DEVICES 128

enum gf_vendor { GF_VENDOR_NONE, GF_VENDOR_NVIDIA, GF_VENDOR_AMD };

/* Plain bytes, so that it can be sent to the master. Unknown texts are empty. */
struct gf_device {
    enum gf_vendor vendor;
    char pci[16]; /* "0000:04:00.0" */
    char uuid[64];
    char model[96];
    char selector[64]; /* names it in the visibility variables of this rank's children */
    char driver_version[32];
    char runtime_version[32];
    int64_t memory_bytes;
    bool partition; /* a MIG instance: no process can use two */
    bool exclusive; /* its compute mode admits one process at a time */
    bool granted;   /* to this rank; others are reachable, and may be a neighbouring rank's */
};

struct gf_devices {
    int count;
    struct gf_device items[GF_MAX_DEVICES]; /* in PCI order */
    char why_none[512]; /* when none is granted: the likely cause and its remedy */
    char warning[512];  /* names the cards that the driver could not open, or is empty */
    int job_count;      /* how many the whole job holds on this host, or 0 if unknown */
};

/* Lists the cards that this process can reach. Having none is not an error. Safe in a thread. */
void gf_devices_discover(struct gf_devices *devices);

/* Orders devices by PCI id, then UUID. Ranks know a card as the same by both. */
int gf_device_compare(const struct gf_device *a, const struct gf_device *b);

/* Whether one task can be shown both. */
static inline bool gf_devices_combine(const struct gf_device *a, const struct gf_device *b)
{
    return a->vendor == b->vendor && !a->partition && !b->partition;
}

/* "nvidia", "amd" or NULL. */
const char *gf_vendor_name(enum gf_vendor vendor);

/* Makes exactly the 'chosen' devices visible, in that order, also inside containers; none if
 * 'count' is 0. They are of one vendor. Replaces whatever visibility 'env' had. */
void gf_devices_expose(const struct gf_devices *devices, const int *chosen, int count,
                       struct gf_env *env);

/* Allocates, writes and reads back memory on a card. Blocks for up to a minute; safe in a thread.
 * Returns -1 with 'err' filled only if the card is at fault, not if the check could not be made. */
int gf_device_check(const struct gf_devices *devices, int device, struct gf_error *err);

#endif
