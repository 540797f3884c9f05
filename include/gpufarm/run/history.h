/* history.h - reads a run's journal into a gf_run, past any damage, and can read on as it grows. */
#ifndef GPUFARM_HISTORY_H
#define GPUFARM_HISTORY_H

#include "gpufarm/run/run.h"

struct gf_error;
struct gf_history;

/* Borrows 'run', to which it applies the records. */
struct gf_history *gf_history_create(struct gf_run *run);

/* Accepts NULL. */
void gf_history_destroy(struct gf_history *history);

/* Replays what the journal has gained since the last call; no journal is an empty one. A torn last
 * line is left for later, and damaged lines are skipped and counted.
 * Returns 0, or -1 with 'err' filled when the journal is unreadable or of a newer format. */
int gf_history_load(struct gf_history *history, const char *run_dir, struct gf_error *err);

/* Where damage was found, as a sentence for the user, or NULL. */
const char *gf_history_damage(const struct gf_history *history);

/* Shows a whole journal to 'observer', and keeps nothing. Returns as gf_history_load does. */
int gf_history_scan(const char *run_dir, gf_run_observer *observer, void *context,
                    struct gf_error *err);

#endif
