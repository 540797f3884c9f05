/* workers.h - the worker processes of one rank, made when first needed and kept for the same place.
 * Each runs at most one lease. Even if a worker is killed, its lease ends in one GF_ENDED,
 * once its processes are gone, and each pending log in one GF_LOGGED. No call waits. */
#ifndef GPUFARM_AGENT_WORKERS_H
#define GPUFARM_AGENT_WORKERS_H

#include <poll.h>

#include "environment.h"

struct gf_error;
struct gf_workers;

/* Borrows its arguments. A killed worker's GF_ENDED is the answer of one of the threads. */
struct gf_workers *gf_workers_create(const struct gf_setting *setting, struct gf_threads *threads);

/* Those that remain end their tasks. */
void gf_workers_destroy(struct gf_workers *workers);

/* Runs an order on an idle or new worker. Returns 0, or -1 with 'err' filled. */
int gf_workers_run(struct gf_workers *workers, const struct gf_message *order,
                   struct gf_error *err);

/* Runs it on a worker that a warm-start server has forked for it, and takes over the socket. */
void gf_workers_adopt(struct gf_workers *workers, const struct gf_message *order, int socket,
                      pid_t guard);

/* To the worker that runs 'lease', if it is still there. */
void gf_workers_tell(struct gf_workers *workers, uint64_t lease, const struct gf_message *message);

/* Workers keep this deadline themselves, so that tasks end even if it is this rank that hangs. */
void gf_workers_renew(struct gf_workers *workers, int64_t expiry_us);

/* Each finishes its logs and leaves. */
void gf_workers_dismiss(struct gf_workers *workers);

/* Fills an entry for each of them. After poll, gf_workers_serve appends what they have said to
 * 'news'. It returns true if it must be called again soon, whether or not they say more. */
size_t gf_workers_count(const struct gf_workers *workers);
void gf_workers_watch(const struct gf_workers *workers, struct pollfd *fds);
bool gf_workers_serve(struct gf_workers *workers, const struct pollfd *fds, struct gf_buffer *news);

#endif
