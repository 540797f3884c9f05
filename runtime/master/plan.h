/* plan.h - the task file set against the journal: what is left to run, and why. Writes nothing. */
#ifndef GPUFARM_PLAN_H
#define GPUFARM_PLAN_H

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/run/history.h"
#include "gpufarm/tasks/taskfile.h"

enum verdict {
    VERDICT_RUN,
    VERDICT_NEW,    /* runs too, and so do its dependents */
    VERDICT_REDO,   /* done, but stale, with --stale redo */
    VERDICT_FOLLOW, /* done, but it waits for a task that is new or redone */
    VERDICT_DONE,
    VERDICT_KEEP, /* done, but stale, with --stale keep */
    VERDICT_STALE,
    VERDICT_CANCELLED,
    VERDICT_ORPHANED,
    VERDICT_EXHAUSTED, /* it used up its retries before this job was requeued */
    VERDICTS
};

struct plan {
    const struct gf_config *config;
    struct gf_run *run;
    struct gf_history *history;
    struct gf_taskfile *file;
    const struct gf_task_list *list;
    char *directory;
    char *origin;
    uint32_t pass;
    GF_ARRAY(char *) sources; /* the names of the task file and of the additions */
    gf_task_ids ids;          /* for each entry of the list; 0 for a barrier */
    uint32_t last_id;

    bool requeued; /* some session was this job's */

    uint8_t *verdicts; /* for each entry of the list */
    size_t counts[VERDICTS];
    size_t task_count;
    size_t runs;
    struct gf_strings changed_scripts;
    GF_ARRAY(char *) current_scripts; /* by the history's number; "" if unchanged */
};

/* Each returns 0, or -1 after telling the user why not. Loading again reads only what is new. */
int gf_plan_load_history(struct plan *plan);
int gf_plan_make(struct plan *plan, gf_task_check *check, void *check_context);

/* Frees what is no longer needed once the plan has been carried out. */
void gf_plan_retire(struct plan *plan);
void gf_plan_free(struct plan *plan);

static inline bool gf_verdict_runs(enum verdict verdict)
{
    return verdict < VERDICT_DONE;
}

/* What the journal knows of an entry of the list, or NULL. */
const struct gf_run_task *gf_plan_known(const struct plan *plan, uint32_t index);

/* The name of the file that a task is from. */
const char *gf_plan_source(const struct plan *plan, const struct gf_task *task);

/* Tells the user what is skipped or redone, and what to do about it. */
void gf_plan_explain(const struct plan *plan, bool quiet);

/* The starting directory, relative to the run directory, which exists. The caller frees it. */
char *gf_plan_directory_from_run(const struct plan *plan);

#endif
