/* probe.h - gf-probe, the only process of a farm that initialises CUDA or HIP.
 *
 *   gf-probe list VENDOR         describes the visible devices
 *   gf-probe check VENDOR PCI    tests the first one, which should be the card at PCI
 *   gf-probe exercise [COMMAND]  as a task: lists and opens its card. With COMMAND, it then works
 *                                there, starts COMMAND, and works on until it is killed
 *
 * Runtimes print messages of their own, so each answer is a line of tab-separated fields that
 * starts with GF_PROBE_TAG and one of these words:
 *
 *   device ORDINAL PCI UUID BYTES EXCLUSIVE DRIVER RUNTIME MODEL
 *   unit UUID     a card or MIG instance that has to be asked about alone
 *   problem TEXT
 *   fact NAME NUMBER
 *   cpus LIST
 *   testing       the check has reached the driver */
#ifndef GPUFARM_PROBE_H
#define GPUFARM_PROBE_H

#include "gpufarm/node/gpu.h"

#define GF_PROBE_TAG "gf-probe\t"

/* Its exit status. */
enum gf_probe_status {
    GF_PROBE_OK = 0,
    GF_PROBE_FAILED = 10,
    GF_PROBE_NO_LIBRARY,
    GF_PROBE_NO_DEVICE,
    GF_PROBE_UNDECIDED, /* the check could not be made */
};

#endif
