/* slots.h - --show-slots. */
#ifndef GPUFARM_MASTER_SLOTS_H
#define GPUFARM_MASTER_SLOTS_H

#include "hosts.h"

/* Returns the exit status. */
int gf_show_slots(struct gf_hosts *hosts, bool json);

#endif
