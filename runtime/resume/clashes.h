/* clashes.h - names the lines that would overwrite each other's output, before anything runs. */
#ifndef GPUFARM_RESUME_CLASHES_H
#define GPUFARM_RESUME_CLASHES_H

#include "gpufarm/farm/plan.h"

void gf_warn_of_clashes(const struct gf_plan *plan);

#endif
