/* telemetry.h - samples a rank's cards in a thread, and attributes the readings to attempts.
 * Apart from starting and stopping, no call waits for a driver. Times are monotonic. */
#ifndef GPUFARM_TELEMETRY_H
#define GPUFARM_TELEMETRY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct gf_devices;
struct gf_set;
struct gf_telemetry;
struct gf_usage;
struct gf_watch;

/* Samples the 'owned' devices, and others while they are watched. Processes below
 * one whose environment holds GPUFARM_SESSION='token' are the farm's own.
 * Fills 'occupied' with the owned devices that a process from outside the farm is using now. */
struct gf_telemetry *gf_telemetry_start(const struct gf_devices *devices,
                                        const struct gf_set *owned, const char *token,
                                        struct gf_set *occupied);

/* Accepts NULL. Does not wait long for a hung driver. */
void gf_telemetry_stop(struct gf_telemetry *telemetry);

/* An attempt whose processes all descend from 'worker' starts on these devices, or on none. */
struct gf_watch *gf_telemetry_watch(struct gf_telemetry *telemetry, const struct gf_set *devices,
                                    pid_t worker, int64_t now_us);

/* Whether the latest reading showed one of its cards at work, with nobody else's process on it. */
bool gf_telemetry_is_computing(struct gf_telemetry *telemetry, const struct gf_watch *watch);

/* Its processes are gone, so its cards' counters are to be read. Returns whether that has been
 * done, or is not worth waiting for any longer. It may be called again to find out. */
bool gf_telemetry_end(struct gf_telemetry *telemetry, struct gf_watch *watch, int64_t now_us,
                      bool failed);

/* Ends it, unless that has been done. Fills the GPU members of 'usage', frees 'watch' and returns
 * gf_flag bits. */
unsigned gf_telemetry_finish(struct gf_telemetry *telemetry, struct gf_watch *watch, int64_t now_us,
                             struct gf_usage *usage);

/* Readings may be GF_UNKNOWN. */
struct gf_sample {
    int device;
    int64_t time_us;
    int64_t busy_percent;
    int64_t memory_bytes;
    int64_t power_mw;
    bool occupied; /* by a process that is not the farm's */
};

/* Takes the next point of an owned device's curve, or returns false. Points come about once a
 * second at first, and thin out so that a long run's journal stays small. */
bool gf_telemetry_next_sample(struct gf_telemetry *telemetry, struct gf_sample *sample);

#endif
