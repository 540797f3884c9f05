/* verdicts.h - decides which of a list's new entries run, and turns that into records.
 * Judging changes nothing, so a farm can still refuse to start. */
#ifndef GPUFARM_RESUME_VERDICTS_H
#define GPUFARM_RESUME_VERDICTS_H

#include "gpufarm/farm/plan.h"

struct gf_verdicts;

enum gf_verdict {
    GF_VERDICT_RUN,
    GF_VERDICT_REDO,     /* done, but stale, with --stale redo */
    GF_VERDICT_CHOSEN,   /* done or cancelled, but named by --redo */
    GF_VERDICT_FOLLOW,   /* done, but it waits for a task that will run */
    GF_VERDICT_REPLACED, /* done, but another task has taken its name or files since */
    GF_VERDICT_DONE,
    GF_VERDICT_KEEP, /* done, but stale, with --stale keep */
    GF_VERDICT_STALE,
    GF_VERDICT_ASIDE,    /* unfinished, but left out by --only */
    GF_VERDICT_OUTDATED, /* left out likewise, and no longer done */
    GF_VERDICT_CANCELLED,
    GF_VERDICT_EXHAUSTED, /* it used up its retries before this job was requeued */
    GF_VERDICT_BLOCKED,   /* it needs a task that is not done and will not run */
    GF_VERDICT_ORPHANED,  /* it waits for a name that has gone */
    GF_VERDICTS
};

static inline bool gf_verdict_runs(enum gf_verdict verdict)
{
    return verdict < GF_VERDICT_DONE;
}

/* For the entries that get their ids from now on. Borrows both. */
struct gf_verdicts *gf_verdicts_create(const struct gf_config *config, const struct gf_work *work,
                                       bool requeued);

/* Accepts NULL. */
void gf_verdicts_destroy(struct gf_verdicts *verdicts);

/* Judges the entries from the last call's on, which are one source, and whose edges start at
 * 'first_edge'. */
void gf_verdicts_extend(struct gf_verdicts *verdicts, size_t first_edge);

enum gf_verdict gf_verdict_of(const struct gf_verdicts *verdicts, uint32_t index);

/* Why a task is stale, such as "model.py changed", or NULL. It lasts until the next call. */
const char *gf_verdict_reason(const struct gf_verdicts *verdicts, uint32_t index);

/* Tells the user what is skipped or redone; with --quiet, only what needs attention. */
void gf_verdicts_explain(const struct gf_verdicts *verdicts);

/* Lists the entries in the run and marks them, where it says otherwise. */
void gf_verdicts_record(const struct gf_verdicts *verdicts);

/* Whether that would change nothing, and the run has no other task as done. */
bool gf_verdicts_are_recorded(const struct gf_verdicts *verdicts);

#endif
