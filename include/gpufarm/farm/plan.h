/* plan.h - the task file and its additions, set against the journal: what is left to run, and why.
 *
 * It owns the task list and the run, and keeps the run's tasks equal to the list's. Whatever it
 * concludes about a task becomes a record. It writes no file itself. */
#ifndef GPUFARM_PLAN_H
#define GPUFARM_PLAN_H

#include "gpufarm/run/run.h"
#include "gpufarm/tasks/taskfile.h"

struct gf_config;
struct gf_plan;
struct gf_scheduler;

/* What a plan has to run. The pointers last as long as the plan. */
struct gf_work {
    struct gf_run *run;
    struct gf_taskfile *file; /* for looking up names */
    const struct gf_task_list *list;
    gf_task_ids ids;
    struct gf_choice *choice;
    struct gf_writers *writers;   /* what the tasks have written */
    struct gf_verdicts *verdicts; /* those that are not recorded yet, or NULL */
    uint32_t pass;
    char *directory; /* where the farm was started */
    char *origin;    /* what stands for that in the tasks' keys */
    size_t task_count;
    size_t runs; /* how many of those will run; both count the additions too */
};

/* Borrows 'config'. */
struct gf_plan *gf_plan_create(const struct gf_config *config);
void gf_plan_destroy(struct gf_plan *plan);

const struct gf_work *gf_plan_work(const struct gf_plan *plan);

/* Both return 0, or -1 after telling the user why not. Loading reads what the journal has gained.
 * Making reads the task file and judges its tasks. */
int gf_plan_load(struct gf_plan *plan);
int gf_plan_make(struct gf_plan *plan);

/* These three may be called between gf_plan_make and gf_plan_record. A plan is 'current' if the run
 * already says all that it would record. gf_plan_explain tells the user what is skipped or redone.
 */
bool gf_plan_runs(const struct gf_plan *plan, uint32_t index);
bool gf_plan_is_current(const struct gf_plan *plan);
void gf_plan_explain(const struct gf_plan *plan);

/* Must be shown each record that the run accepts from the session's own on. */
void gf_plan_note(struct gf_plan *plan, const struct gf_record *record);

/* Applies the conclusions to the run, after the session's record. */
void gf_plan_record(struct gf_plan *plan);

/* Once no task is left to run: marks the done tasks that have gone stale meanwhile. Unless it
 * 'has_time', it leaves their inputs to the next start. */
void gf_plan_review(struct gf_plan *plan, bool has_time);

/* What that has found, as a message; or NULL. */
const char *gf_plan_findings(const struct gf_plan *plan);

/* Appends tasks to the list and the run, choosing the addition's source. What a task adds takes the
 * place of what its earlier attempts added, and equal lines keep their results.
 * 'sched' is asked whether they fit.
 * Returns 0, or -1 with nothing of it added and the mistakes in 'problems'. */
int gf_plan_add(struct gf_plan *plan, const struct gf_scheduler *sched,
                struct gf_addition_record addition, size_t size, struct gf_buffer *problems);

/* Drops what a task has added, at any depth, and appends those entries' indices to 'dropped'. */
typedef GF_ARRAY(uint32_t) gf_task_indices;
void gf_plan_withdraw(struct gf_plan *plan, uint32_t id, gf_task_indices *dropped);

/* Likewise, before this task adds something: drops the additions that wait for a missing name,
 * which it may be about to bring back. The next gf_plan_add reads them again, even if it fails. */
void gf_plan_withdraw_waiters(struct gf_plan *plan, uint32_t id, gf_task_indices *dropped);

/* For each id, its index in the list plus 1, or 0. The caller frees it. */
uint32_t *gf_plan_index_ids(const struct gf_plan *plan);

/* The name of the task file, for source 0, or of an addition. */
const char *gf_plan_source(const struct gf_plan *plan, uint32_t source);

/* The starting directory, relative to the run directory, which exists. The caller frees it. */
char *gf_directory_from_run(const char *run_dir, const char *directory);

/* --dry-run. Returns the exit status. */
int gf_dry_run(const struct gf_config *config);

#endif
