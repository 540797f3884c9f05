/* workload.h - what the scheduler's modules are given to read: the tasks, and where they run. */
#ifndef GPUFARM_SCHEDULER_WORKLOAD_H
#define GPUFARM_SCHEDULER_WORKLOAD_H

#include "dependencies.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/schedule/scheduler.h"
#include "gpufarm/tasks/task.h"

struct gf_workload {
    struct gf_policy policy;
    const struct gf_task_list *list;
    const gf_task_ids *ids;
    const struct gf_run *run;
    const struct gf_dependencies *graph;
    const struct gf_cluster *cluster;
    const struct gf_cluster_totals *totals;
};

static inline const struct gf_task *spec_of(const struct gf_workload *work, uint32_t task)
{
    return &work->list->tasks.items[task];
}

static inline bool is_barrier(const struct gf_workload *work, uint32_t task)
{
    return !spec_of(work, task)->command;
}

static inline const struct gf_run_task *status_of(const struct gf_workload *work, uint32_t task)
{
    return gf_run_task(work->run, work->ids->items[task]);
}

static inline bool has_one_slot(const struct gf_workload *work)
{
    return work->totals->cards == 1 && work->policy.per_gpu == 1;
}

#endif
