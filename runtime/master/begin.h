/* begin.h - from the ranks' greetings to their welcome: check everything, and only then write. */
#ifndef GPUFARM_MASTER_BEGIN_H
#define GPUFARM_MASTER_BEGIN_H

#include "farm.h"

/* Creates the farm's scheduler and summary, and opens its session. Returns -1 if it has, and
 * otherwise the exit status of a run that is over already. */
int gf_farm_begin(struct gf_farm *farm);

#endif
