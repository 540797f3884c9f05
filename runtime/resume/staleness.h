/* staleness.h - why results are out of date: their inputs have changed, or their outputs are lost.
 * Entries are judged by the run as it is then, so each may be marked once. */
#ifndef GPUFARM_RESUME_STALENESS_H
#define GPUFARM_RESUME_STALENESS_H

#include "gpufarm/farm/plan.h"

struct gf_staleness;

/* The two kinds of stale task that a message can be about. */
enum gf_fate { GF_FATE_LEFT, GF_FATE_REDONE, GF_FATES };

/* Borrows 'work'. */
struct gf_staleness *gf_staleness_create(const struct gf_work *work);
void gf_staleness_destroy(struct gf_staleness *staleness);

/* Looks at the files of the entries from 'first' on that have results. */
void gf_staleness_extend(struct gf_staleness *staleness, uint32_t first);

bool gf_is_stale(struct gf_staleness *staleness, uint32_t index);

/* Whether its inputs= has gained items since it ran, which GF_MARK_KEPT would record. */
bool gf_has_new_inputs(struct gf_staleness *staleness, uint32_t index);

/* For a stale entry, such as "model.py changed". It lasts until the next call. */
const char *gf_staleness_reason(struct gf_staleness *staleness, uint32_t index);

/* Counts a stale entry for gf_staleness_explain, which tells the user of those with one fate. */
void gf_staleness_count(struct gf_staleness *staleness, uint32_t index, enum gf_fate fate);
void gf_staleness_explain(const struct gf_staleness *staleness, enum gf_fate fate);

/* Applies GF_MARK_STALE or GF_MARK_KEPT. */
void gf_staleness_mark(struct gf_staleness *staleness, uint32_t index, enum gf_mark mark);

/* Records which outputs were tidied away. Call it after the marks. */
void gf_staleness_record(const struct gf_staleness *staleness);

/* Marks the done tasks that went stale during this session, and appends what the user should know.
 * Without 'has_time' it leaves the inputs to the next start. */
void gf_staleness_review(const struct gf_work *work, bool has_time, struct gf_buffer *message);

#endif
