/* listing.h - asks the probe which devices a process would see. */
#ifndef GPUFARM_LISTING_H
#define GPUFARM_LISTING_H

#include "gpufarm/base/alloc.h"
#include "probe/probe.h"

struct gf_name {
    char text[64];
};

typedef GF_ARRAY(struct gf_name) gf_names;

struct gf_listing {
    /* The question. */
    enum gf_vendor vendor;
    const char *visible; /* the value of the vendor's variable, or NULL for no restriction */
    bool inherited_order;

    /* The answer. Each device's selector is its ordinal. */
    enum gf_probe_status status;
    char problem[320];
    GF_ARRAY(struct gf_device) devices;
    gf_names units;
};

/* Takes the answer from the probe's output, which it overwrites. Returns whether a check got as far
 * as the driver. */
bool gf_listing_parse(struct gf_listing *listing, char *output);

void gf_listing_ask(struct gf_listing *listing);
void gf_listing_free(struct gf_listing *listing);

/* Asks about each name alone, several at a time. The caller frees the listings and their array. */
struct gf_listing *gf_listing_ask_each(enum gf_vendor vendor, const gf_names *names,
                                       bool inherited_order);

#endif
