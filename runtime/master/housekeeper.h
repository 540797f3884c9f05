/* housekeeper.h - a thread for the run directory's chores, so that the master never waits on a
 * file: it refreshes the lock, and carries gpufarm-ctl's requests and their answers. */
#ifndef GPUFARM_HOUSEKEEPER_H
#define GPUFARM_HOUSEKEEPER_H

struct gf_error;
struct gf_housekeeper;
struct gf_lock;
struct gf_request;

/* Borrows 'lock'. Signals the eventfd 'wake_fd' when a request has come, or the lock
 * has been lost. */
struct gf_housekeeper *gf_housekeeper_start(const char *run_dir, struct gf_lock *lock, int wake_fd,
                                            struct gf_error *err);

/* Accepts NULL. */
void gf_housekeeper_stop(struct gf_housekeeper *keeper);

/* Why this farm no longer holds its run directory, or NULL while it does. */
const char *gf_housekeeper_lost_lock(struct gf_housekeeper *keeper);

/* The request that awaits an answer, or NULL. */
const struct gf_request *gf_housekeeper_request(struct gf_housekeeper *keeper);

/* Copies 'text'. */
void gf_housekeeper_answer(struct gf_housekeeper *keeper, int status, const char *text);

#endif
