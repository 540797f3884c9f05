/* listing.h - asks the probe which devices a process would see. */
#ifndef GPUFARM_LISTING_H
#define GPUFARM_LISTING_H

#include "gpufarm/node/exercise.h"
#include "probe/probe.h"

/* Entries of a visibility list. */
struct gf_names {
    int count;
    char items[GF_MAX_DEVICES][64];
};

struct gf_listing {
    /* The question. */
    enum gf_vendor vendor;
    const char *visible; /* the value of the vendor's variable, or NULL for no restriction */
    bool inherited_order;

    /* The answer. Each device's selector is its ordinal. */
    enum gf_probe_status status;
    bool testing; /* a check got as far as the driver */
    char problem[320];
    int count;
    struct gf_device devices[GF_MAX_DEVICES];
    struct gf_names units;
};

/* Takes the answer from the probe's output, which it overwrites. Facts and CPUs go to 'exercise'.
 */
void gf_listing_parse(struct gf_listing *listing, struct gf_exercise *exercise, char *output);

/* The caller frees the listing, which borrows 'visible'. */
struct gf_listing *gf_listing_ask(enum gf_vendor vendor, const char *visible, bool inherited_order);

/* The same about each name alone, several at a time. Returns an array. */
struct gf_listing *gf_listing_ask_each(enum gf_vendor vendor, const struct gf_names *names,
                                       bool inherited_order);

#endif
