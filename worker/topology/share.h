/* share.h - divides a host's cores among its cards. */
#ifndef GPUFARM_SHARE_H
#define GPUFARM_SHARE_H

#include "gpufarm/node/topology.h"

/* Fills each card's 'home' and 'nearest_cores'. 'local' holds the cores near each card, and
 * 'package' those on its socket; either may be empty. */
void gf_share_cores(struct gf_layout *layout, const struct gf_set *local,
                    const struct gf_set *package);

#endif
