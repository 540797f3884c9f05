/* background.h - judges the processes that outlive a task's first one: whether they are its work,
 * to be waited for, or leftovers, to be ended. */
#ifndef GPUFARM_BACKGROUND_H
#define GPUFARM_BACKGROUND_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/worker/intent.h"

struct gf_buffer;

/* Starts as zero, with the task's intent. Time is counted in samples, which a suspension stops. */
struct gf_background {
    struct gf_intent intent;
    bool has_computed;
    bool has_finished_work;
    int idle_windows;
    int64_t cpu_us; /* of the processes in the latest sample */

    struct gf_window {
        int samples;
        int running; /* samples in which a process wanted a core */
        int reading; /* and in which one waited for a file system */
        int64_t cpu_us;
        bool card_busy;
    } window;
};

/* Samples the processes. Returns how long to wait for the next sample, or GF_NEVER once they have
 * been idle for long enough. */
int64_t gf_background_sample(struct gf_background *background);

/* Work that waits for its GPU may use no core. Whether it is time to ask about the cards. */
bool gf_background_wants_card_reading(const struct gf_background *background);
void gf_background_note_busy_card(struct gf_background *background);

/* Whether ending the processes now could cut work short. */
bool gf_background_may_be_working(const struct gf_background *background);

/* An orphan has ended, 'age_us' into the task. Returns whether its status is the task's. */
bool gf_background_note_end(struct gf_background *background, int status, int64_t cpu_us,
                            int64_t age_us, bool after_leader);

/* Whether ending the processes now would leave a task that has done nothing. */
bool gf_background_is_all(const struct gf_background *background);

/* Appends the processes' names, each once. */
void gf_background_name(struct gf_buffer *names);

#endif
