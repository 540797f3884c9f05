/* pci.h - where cards sit in an hwloc topology. */
#ifndef GPUFARM_PCI_H
#define GPUFARM_PCI_H

#include <hwloc.h>

#include "gpufarm/node/gpu.h"

/* Returns NULL if the topology lacks it. */
hwloc_obj_t gf_pci_find(hwloc_topology_t topology, const struct gf_device *device);

/* Lists every GPU of the topology, as granted, in hwloc's order. */
void gf_pci_list(hwloc_topology_t topology, struct gf_devices *devices);

/* Fills the square of 'count' by 'count' distances. Members of 'cards' may be NULL. */
void gf_pci_measure(hwloc_topology_t topology, const hwloc_obj_t *cards, int count,
                    uint8_t *distances);

#endif
