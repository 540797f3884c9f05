/* requests.h - carries out what gpufarm-ctl asks, and answers once the journal has the change. */
#ifndef GPUFARM_MASTER_REQUESTS_H
#define GPUFARM_MASTER_REQUESTS_H

#include "farm.h"

struct gf_requests *gf_requests_create(const struct gf_farm *farm);
void gf_requests_destroy(struct gf_requests *requests);

/* Returns false while a request awaits its answer. */
bool gf_requests_serve(struct gf_requests *requests, int64_t now_us);

#endif
