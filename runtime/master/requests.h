/* requests.h - carries out what gpufarm-ctl asks, and answers once the journal has the change. */
#ifndef GPUFARM_MASTER_REQUESTS_H
#define GPUFARM_MASTER_REQUESTS_H

#include "farm.h"

/* Returns false while a request awaits its answer. */
bool gf_requests_serve(const struct gf_farm *farm, int64_t now_us);

#endif
