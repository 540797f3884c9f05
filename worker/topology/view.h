/* view.h - what one rank knows of its host. Sent as bytes, between builds for one architecture. */
#ifndef GPUFARM_VIEW_H
#define GPUFARM_VIEW_H

#include "gpufarm/node/topology.h"

/* Followed by 'device_count' devices, 'core_count' cores and the devices' square of distances. */
struct gf_view_header {
    char host[256];
    char cpu_model[128];
    char why_none[512];
    char warning[512];
    int64_t memory_bytes;
    int core_count; /* the whole machine's, so that ranks agree on their numbers */
    int device_count;
    int job_device_count;
    int job_cpu_count; /* set only when the rank is kept from some of them against its will */
};

struct gf_view_device {
    struct gf_device device;
    struct gf_set local_cores;
};

/* The least distances between two cards, by the closest thing that they have in common. */
enum gf_distance {
    GF_DISTANCE_LINK = 1, /* NVLink or XGMI */
    GF_DISTANCE_PCI = 32,
    GF_DISTANCE_NUMA = 64,
    GF_DISTANCE_PACKAGE = 96,
    GF_DISTANCE_HOST = 128,
};

/* Points into a view's bytes. A core that the rank may not use has no CPUs. */
struct gf_view {
    const struct gf_view_header *header;
    const struct gf_view_device *devices;
    const struct gf_core *cores;
    const uint8_t *distances;
};

static inline struct gf_view gf_view_open(const void *bytes)
{
    struct gf_view view = {.header = bytes};

    view.devices = (const void *)(view.header + 1);
    view.cores = (const void *)(view.devices + view.header->device_count);
    view.distances = (const void *)(view.cores + view.header->core_count);
    return view;
}

#endif
