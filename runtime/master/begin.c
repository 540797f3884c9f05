#include "begin.h"

#include "hosts.h"
#include "session.h"
#include "stopping.h"
#include "summary.h"

#define MAX_MISFITS_SHOWN 20

/* Also reads what the previous holder wrote last. */
static int take_lock(const struct gf_farm *farm)
{
    struct gf_error err;

    if (gf_session_lock(farm->session, &err) == 0)
        return gf_plan_load(farm->plan);
    gf_say("%s", err.text);
    return -1;
}

static int lock_new_run(const struct gf_farm *farm)
{
    if (take_lock(farm) < 0)
        return -1;
    if (!gf_run_session(farm->work->run))
        return 0;
    gf_say("another farm has just used %s; start again to continue from it", farm->config->run_dir);
    return -1;
}

static int check_options(void *context, const struct gf_task_options *options, struct gf_error *err)
{
    const struct gf_farm *farm = context;

    return gf_scheduler_check(farm->sched, options, err);
}

static int check_fit(const struct gf_farm *farm)
{
    const struct gf_task_options *checked = NULL;
    struct gf_error err;
    size_t misfits = 0;
    bool fits = true;

    for (uint32_t index = 0; index < farm->work->ids.count; index++) {
        const struct gf_task *task = gf_task_at(farm, index);

        if (!gf_plan_runs(farm->plan, index))
            continue;
        if (task->options->gpus && !gf_hosts_slot_count(farm->hosts)) {
            gf_hosts_explain_no_cards(farm->hosts);
            return -1;
        }
        if (task->options != checked)
            fits = gf_scheduler_check(farm->sched, checked = task->options, &err) == 0;
        if (!fits && ++misfits <= MAX_MISFITS_SHOWN)
            gf_say("%s:%u: %s", gf_plan_source(farm->plan, task->source), task->line, err.text);
    }
    if (misfits > MAX_MISFITS_SHOWN)
        gf_say("%zu more tasks can never fit", misfits - MAX_MISFITS_SHOWN);
    return misfits ? -1 : 0;
}

static void warn_of_exclusive_cards(const struct gf_farm *farm)
{
    const struct gf_config *config = farm->config;
    int count = 0;

    for (int host = 0; host < gf_hosts_count(farm->hosts); host++) {
        const struct gf_layout *layout = gf_host_layout(farm->hosts, host);

        for (int slot = 0; slot < layout->card_count; slot++)
            count += layout->cards[slot].device.exclusive;
    }
    if (count && (config->policy.per_gpu != 1 || config->defaults.gpu_share < GF_WHOLE_CARD))
        gf_say("%d GPU%s in exclusive-process mode will run one task at a time", count,
               gf_plural(count));
}

int gf_farm_begin(struct gf_farm *farm)
{
    const struct gf_config *config = farm->config;
    const struct gf_work *work = farm->work;
    struct gf_error err;

    if (gf_plan_load(farm->plan) < 0)
        return GF_EXIT_USAGE;

    /* An existing run is locked before its journal is trusted. A new one is not created until the
     * task file has proved sound. */
    bool is_new = !gf_run_session(work->run);

    if ((!is_new && take_lock(farm) < 0) || gf_plan_make(farm->plan, check_options, farm) < 0)
        return GF_EXIT_USAGE;
    if (!work->task_count && !config->keep_alive) {
        gf_say("%s has no tasks: nothing to do", gf_plan_source(farm->plan, 0));
        return GF_EXIT_DONE;
    }
    farm->sched = gf_scheduler_create(&config->policy, work->list, &work->ids, work->run,
                                      gf_hosts_cluster(farm->hosts));
    gf_stopping_set_deadline(farm->stopping);
    if (check_fit(farm) < 0 || (is_new && lock_new_run(farm) < 0))
        return GF_EXIT_USAGE;
    gf_plan_explain(farm->plan);
    if (!work->runs && !config->keep_alive && gf_plan_is_current(farm->plan)) {
        if (!config->quiet)
            gf_say("nothing to do");
        return gf_run_counts(work->run)[GF_TASK_DONE] == work->task_count ? GF_EXIT_DONE
                                                                          : GF_EXIT_TASKS_FAILED;
    }
    if (gf_session_open(farm->session, &err) < 0) {
        gf_say("%s", err.text);
        return GF_EXIT_BROKEN;
    }
    gf_scheduler_extend(farm->sched);
    farm->summary = gf_summary_create(farm);
    warn_of_exclusive_cards(farm);
    return -1;
}
