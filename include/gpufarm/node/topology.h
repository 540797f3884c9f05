/* topology.h - a host's cores and cards: as one rank sees them, and as the farm divides them. */
#ifndef GPUFARM_TOPOLOGY_H
#define GPUFARM_TOPOLOGY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gpufarm/base/cpus.h"
#include "gpufarm/node/gpu.h"

struct gf_binding;
struct gf_buffer;
struct gf_error;

/* Appends this rank's view of its host, as bytes that can be sent to the master: its name, cores
 * and memory, the CPUs that the job lets it use, and where each of 'devices' is attached.
 * Call it before MPI_Init, from the main thread. Returns 0, or -1 with 'err' filled. */
int gf_view_describe(const struct gf_devices *devices, struct gf_buffer *view,
                     struct gf_error *err);

/* The same for the host in an hwloc XML export, with all of its GPUs granted. */
int gf_view_import(const char *xml_path, struct gf_buffer *view, struct gf_error *err);

const char *gf_view_host(const struct gf_buffer *view);

/* Fills in this host's cores and how this rank is bound. Call it as gf_view_describe. */
void gf_view_binding(struct gf_binding *binding);

/* A card, or a CPU slot standing in for one. Its index is the slot number. */
struct gf_card {
    struct gf_device device; /* vendor GF_VENDOR_NONE for a CPU slot */
    int owner;               /* index of the member that drives it */
    struct gf_set home; /* its own cores; never empty, and shared only when cores are too few */
    uint16_t *nearest_cores; /* all 'core_count' of them: its own first, then outward */
    uint8_t *distances;      /* to each card: lower is closer, and its own is 0 */
};

/* One of the host's ranks. */
struct gf_member {
    struct gf_set cores; /* those that its tasks can be bound to */
    int *devices; /* for each card, the index in this rank's gf_devices, or -1 if unreachable;
                     0 for a CPU slot */
};

struct gf_layout {
    char host[256];
    char cpu_model[128];
    int64_t memory_bytes; /* what the job may use on this host */
    int core_count;
    int card_count;
    int member_count;
    struct gf_core *cores;
    struct gf_card *cards;
    struct gf_member *members; /* in the order of the views */
    char why_none[512];        /* when it has no card */
    char warning[512];         /* for the user at start-up, or empty */
    bool lacks_cards;          /* the job has cards here that no rank can use; 'warning' says why */
};

/* Divides a host among the ranks whose 'views' these are. Each card that any was granted appears
 * once; with 'cpu_slots' above 0, that many CPU slots appear instead. Performs no I/O. */
struct gf_layout *gf_layout_create(const struct gf_buffer *const *views, int count, int cpu_slots);

/* Accepts NULL. */
void gf_layout_destroy(struct gf_layout *layout);

/* The CPUs and the NUMA nodes of some of its cores. */
void gf_layout_locate(const struct gf_layout *layout, const struct gf_set *cores,
                      struct gf_set *cpus, struct gf_set *numa_nodes);

#endif
