/* lineage.h - whether a process on a card belongs to this farm, and to which of its workers. */
#ifndef GPUFARM_LINEAGE_H
#define GPUFARM_LINEAGE_H

#include <stdbool.h>
#include <sys/types.h>

#include "gpufarm/base/alloc.h"
#include "sensor.h"

#define GF_MAX_ANCESTORS 32

enum gf_origin {
    GF_ORIGIN_UNKNOWN,
    GF_ORIGIN_FARM,
    GF_ORIGIN_FOREIGN,
    GF_ORIGIN_MPS_SERVER, /* it does its clients' work, and none of its own */
};

struct gf_lineage {
    enum gf_origin origin;
    int count;
    pid_t pids[GF_MAX_ANCESTORS]; /* the process, then its ancestors */
};

typedef GF_ARRAY(struct gf_lineage) gf_lineages;

/* Replaces the lineages of the card's last reading with one for each process of this one.
 * 'farm_mark' is a "NAME=value" in the farm's processes. */
void gf_lineages_update(gf_lineages *lineages, const struct gf_reading *reading,
                        const char *farm_mark);

bool gf_lineage_includes(const struct gf_lineage *lineage, pid_t pid);

#endif
