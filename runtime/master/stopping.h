/* stopping.h - every reason to pause or end a run early, and the exit status that follows. */
#ifndef GPUFARM_MASTER_STOPPING_H
#define GPUFARM_MASTER_STOPPING_H

#include "farm.h"

struct gf_course {
    int64_t stop_us; /* when to stop for the time limit, or GF_NEVER */
    char *reason;    /* why nothing more will start, or NULL; it never changes */
    bool paused;
    bool keep_alive; /* an empty queue does not end the run */
    bool signalled;
    bool broken;
};

struct gf_stopping *gf_stopping_create(const struct gf_farm *farm);
void gf_stopping_destroy(struct gf_stopping *stopping);

const struct gf_course *gf_stopping_course(const struct gf_stopping *stopping);

/* Asks the batch system, which may take seconds. */
void gf_stopping_set_deadline(struct gf_stopping *stopping);

void gf_stopping_suspended(struct gf_stopping *stopping, int64_t now_us, int64_t pause_us);
void gf_stopping_signalled(struct gf_stopping *stopping, int rank, int signal_number);
void gf_stopping_steer(struct gf_stopping *stopping, bool paused, bool drain);

/* Starts nothing more, and says why. Running tasks go on. */
void gf_stopping_trouble(struct gf_stopping *stopping, const char *text);

/* Stops the farm if the journal, --fail-fast or the time limit calls for that, and tells the
 * scheduler whether tasks may start. */
void gf_stopping_review(struct gf_stopping *stopping, int64_t now_us);

/* Call it once no task is left to run. */
int gf_stopping_exit_status(struct gf_stopping *stopping);

/* Has an unfinished job run again, if that was asked for. */
void gf_stopping_requeue(const struct gf_stopping *stopping);

#endif
