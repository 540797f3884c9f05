/* lineage.h - whether a process on a card belongs to this farm, and to which of its workers. */
#ifndef GPUFARM_LINEAGE_H
#define GPUFARM_LINEAGE_H

#include <stdbool.h>
#include <sys/types.h>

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

/* 'pid' comes from a driver. 'farm_mark' is a "NAME=value" in the farm's processes. */
struct gf_lineage gf_lineage_trace(pid_t pid, const char *farm_mark);

bool gf_lineage_includes(const struct gf_lineage *lineage, pid_t pid);

#endif
