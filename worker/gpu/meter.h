/* meter.h - turns one card's readings into each attempt's share of them, and into a curve.
 * Performs no I/O and reads no clock. */
#ifndef GPUFARM_METER_H
#define GPUFARM_METER_H

#include <sys/queue.h>

#include "gpufarm/base/mean.h"
#include "gpufarm/node/telemetry.h"
#include "gpufarm/run/attempt.h"
#include "lineage.h"
#include "sensor.h"

/* One attempt on one card. Only meter.c changes it. */
struct gf_tally {
    LIST_ENTRY(gf_tally) link;
    struct gf_meter *meter;
    pid_t worker;
    int64_t start_us;
    int64_t end_us;        /* GF_NEVER while it runs */
    int64_t free_since_us; /* when the attempt before it left the card */
    bool wants_reading;    /* at once, since it has just started or ended */
    int readings;
    int capped_readings;
    struct gf_mean power_mw;
    struct gf_mean busy_percent;
    int64_t last_busy_percent;
    int64_t own_peak_bytes;
    int64_t card_peak_bytes;
    bool shared;     /* the card's counters were not its alone */
    bool seen;       /* one of its processes was on the card */
    bool maybe_seen; /* processes could not be listed, or traced */
    bool computing;  /* the card was last seen at work, with nobody else's process on it */
    unsigned flags;
};

/* Zero is a card that has not been read. */
struct gf_meter {
    LIST_HEAD(, gf_tally) tallies;
    bool shares_supply;
    bool occupied; /* the last reading showed a process from outside the farm */
    struct {
        bool valid;
        int64_t time_us, energy_mj;
    } last;
    int64_t opened_us, closed_us; /* of the latest attempts; 0 before the first */
    int64_t idle_bytes;           /* what the driver itself holds */
    struct {
        int64_t origin_us, start_us, peak_bytes;
        struct gf_mean power_mw, busy_percent;
    } curve;
};

/* 'lineages' has a member for each of the reading's processes. */
void gf_meter_add(struct gf_meter *meter, const struct gf_reading *reading,
                  const struct gf_lineage *lineages);

/* The card will go unread for a while. */
void gf_meter_pause(struct gf_meter *meter);

/* Flags the attempts that are on the card now. */
void gf_meter_flag(struct gf_meter *meter, unsigned flags);

/* Fills all but 'sample->device' and returns true when the curve is due another point. */
bool gf_meter_take_point(struct gf_meter *meter, struct gf_sample *sample);

/* When its attempts next need a reading, whatever the regular pace; or GF_NEVER. */
int64_t gf_meter_due_us(const struct gf_meter *meter);

/* 'tally' must stay in place until it is closed. */
void gf_meter_open(struct gf_meter *meter, struct gf_tally *tally, pid_t worker, int64_t now_us);

/* The attempt's processes are gone. One that failed always wants a last reading, which may tell
 * why. */
void gf_tally_end(struct gf_tally *tally, int64_t now_us, bool failed);

/* Closes an attempt's ended tallies, one for each of its cards. Fills the GPU members of 'usage'
 * and returns gf_flag bits. */
unsigned gf_tallies_close(struct gf_tally *tallies, int count, struct gf_usage *usage);

#endif
