/* lock.h - one farm at a time in a run directory, across hosts, without flock. A farm gets the lock
 * only once no task of the last holder can be running, even if the directory was deleted under it
 * on this host. */
#ifndef GPUFARM_LOCK_H
#define GPUFARM_LOCK_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/process.h"

struct gf_error;
struct gf_lock;

/* How long a holder's tasks can outlive it, which a successor may have to wait out. */
struct gf_lock_terms {
    int64_t lease_us; /* after its last refresh, every task of it has ended within this */
    bool spans_hosts; /* otherwise a successor on its host can look for the processes itself */
};

/* Creates the run directory if need be and takes its lock. A dead holder is succeeded, after
 * waiting (and saying so) where its tasks might still run on another host.
 * Returns NULL with 'err' filled when a farm is alive there or the directory is unusable. */
struct gf_lock *gf_lock_acquire(const char *run_dir, const struct gf_lock_terms *terms,
                                struct gf_error *err);

/* Shows other hosts that the holder lives. Call it about once a second, from a thread that may
 * block. Returns -1 with 'err' filled when another farm has taken the lock over, or the directory
 * has been removed, renamed or replaced. The holder must then end its tasks at once. */
int gf_lock_refresh(struct gf_lock *lock, struct gf_error *err);

/* Call it only when no task is left. Accepts NULL. */
void gf_lock_release(struct gf_lock *lock);

/* One look at the lock, which writes nothing. It is unknown when a farm on another host seems to
 * have fallen silent, which may also mean that the clocks differ, and in another user's private
 * run. */
enum gf_life gf_lock_glance(const char *run_dir);

/* Whether a farm seems to be running there. It writes nothing, and is quick except in the minutes
 * after a farm on another host fell silent, when it waits a second for a heartbeat. */
bool gf_lock_is_live(const char *run_dir);

#endif
