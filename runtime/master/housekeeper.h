/* housekeeper.h - a thread for the run directory's chores, so that the master never waits on a
 * file: it refreshes the lock, and carries gpufarm-ctl's requests and their answers. */
#ifndef GPUFARM_HOUSEKEEPER_H
#define GPUFARM_HOUSEKEEPER_H

#include <stdint.h>

#include "gpufarm/run/control.h"

struct gf_error;
struct gf_housekeeper;
struct gf_lock;

/* Borrows 'lock'. Signals the eventfd 'wake_fd' when a request has come, or the lock
 * has been lost. */
struct gf_housekeeper *gf_housekeeper_start(const char *run_dir, struct gf_lock *lock, int wake_fd,
                                            struct gf_error *err);

/* Accepts NULL. */
void gf_housekeeper_stop(struct gf_housekeeper *keeper);

/* Why this farm no longer holds its run directory, or NULL while it does. */
const char *gf_housekeeper_lost_lock(struct gf_housekeeper *keeper);

/* A request, and what has been made of it so far. All but the request starts as zero. */
struct gf_exchange {
    struct gf_request request;
    int status;
    struct gf_buffer answer;
    uint64_t ticket; /* of the journal's flush that the answer waits for */
};

/* The one that awaits an answer, or NULL. It is the caller's until gf_housekeeper_reply. */
struct gf_exchange *gf_housekeeper_exchange(struct gf_housekeeper *keeper);
void gf_housekeeper_reply(struct gf_housekeeper *keeper);

#endif
