/* session.h - this farm's hold on the run directory: its lock, its journal and its mailbox.
 * While it is open, every record that is applied to the run goes into the journal. */
#ifndef GPUFARM_MASTER_SESSION_H
#define GPUFARM_MASTER_SESSION_H

#include "farm.h"

/* Signals the eventfd 'wake_fd' for a request, a complete flush, or trouble. */
struct gf_session *gf_session_create(const struct gf_farm *farm, int wake_fd);

/* Lets another farm have the run. Call it after gf_session_close, if it was opened. */
void gf_session_unlock(struct gf_session *session);
void gf_session_destroy(struct gf_session *session);

/* These return 0, or -1 with 'err' filled. Opening records the session, its slots and the plan,
 * and welcomes the ranks. Closing fails if records were lost. */
int gf_session_lock(struct gf_session *session, struct gf_error *err);
int gf_session_open(struct gf_session *session, struct gf_error *err);
int gf_session_close(struct gf_session *session, int exit_status, const char *reason,
                     struct gf_error *err);

/* The same, once the journal cannot be written. 'is_lost' if the run directory is no longer ours.
 */
int gf_session_check(struct gf_session *session, bool *is_lost, struct gf_error *err);

/* Records the provenance once that is known. */
void gf_session_tend(struct gf_session *session);

/* NULL unless it is open. Only to flush and ask: records go to the run. */
struct gf_journal *gf_session_journal(const struct gf_session *session);
struct gf_housekeeper *gf_session_housekeeper(const struct gf_session *session);

/* GPUFARM_SESSION, which marks its processes. */
const char *gf_session_token(const struct gf_session *session);

int64_t gf_session_unix_us(const struct gf_session *session, int64_t monotonic_us);

#endif
