/* From the ranks' greetings to their welcome: check everything, and only then write. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "gpufarm/batch/batch.h"
#include "gpufarm/run/journal.h"
#include "gpufarm/run/lock.h"
#include "gpufarm/run/rundir.h"
#include "gpufarm/transport/network.h"
#include "housekeeper.h"
#include "provenance.h"
#include "selftest.h"
#include "state.h"

#define MAX_MISFITS_SHOWN 20
#define MAX_DEAD_SESSIONS 8

/* Also reads what the previous holder wrote last. */
static int take_lock(struct gf_master *master)
{
    const struct gf_terms *terms = &master->config->terms;
    struct gf_lock_terms lock_terms = {.lease_us = terms->silence_us + terms->grace_us,
                                       .spans_hosts = master->hosts.count > 1};
    struct gf_error err;

    master->lock = gf_lock_acquire(master->config->run_dir, &lock_terms, &err);
    if (master->lock &&
        gf_run_dir_restrict(master->config->run_dir, master->config->task_file, &err) == 0)
        master->housekeeper =
            gf_housekeeper_start(master->config->run_dir, master->lock, master->wake_fd, &err);
    if (!master->housekeeper) {
        gf_say("%s", err.text);
        return -1;
    }
    return gf_plan_load_history(&master->plan);
}

/* Tasks that are already done need not fit this job, so only later additions are checked as they
 * are read. */
static int check_addition(void *context, const struct gf_task_options *options,
                          struct gf_error *err)
{
    const struct gf_master *master = context;

    return master->phase == GATHERING ? 0 : gf_scheduler_check(master->sched, options, err);
}

static int check_fit(const struct gf_master *master)
{
    const struct plan *plan = &master->plan;
    const struct gf_task_options *checked = NULL;
    struct gf_error err;
    size_t misfits = 0;
    bool fits = true;

    for (uint32_t index = 0; index < plan->ids.count; index++) {
        const struct gf_task *task = task_at(master, index);

        if (!task->command || !gf_verdict_runs(plan->verdicts[index]))
            continue;
        if (task->options->gpus && !master->slot_count) {
            gf_hosts_explain_no_cards(master);
            return -1;
        }
        if (task->options != checked)
            fits = gf_scheduler_check(master->sched, checked = task->options, &err) == 0;
        if (!fits && ++misfits <= MAX_MISFITS_SHOWN)
            gf_say("%s:%u: %s", gf_plan_source(plan, task), task->line, err.text);
    }
    if (misfits > MAX_MISFITS_SHOWN)
        gf_say("%zu more tasks can never fit", misfits - MAX_MISFITS_SHOWN);
    return misfits ? -1 : 0;
}

static void warn_of_exclusive_cards(const struct gf_master *master)
{
    const struct gf_config *config = master->config;
    int count = 0;

    for (size_t i = 0; i < master->hosts.count; i++)
        for (int slot = 0; slot < master->hosts.items[i].layout->card_count; slot++)
            count += master->hosts.items[i].layout->cards[slot].device.exclusive;
    if (count && (config->policy.per_gpu != 1 || config->defaults.gpu_share < GF_WHOLE_CARD))
        gf_say("%d GPU%s in exclusive-process mode will run one task at a time", count,
               gf_plural(count));
}

static void create_scheduler(struct gf_master *master)
{
    struct gf_policy policy = master->config->policy;
    struct gf_cluster *cluster = gf_cluster_create();

    policy.deadline_us = master->stop_us;
    for (size_t i = 0; i < master->hosts.count; i++)
        gf_cluster_add_node(cluster, master->hosts.items[i].layout,
                            master->hosts.items[i].ranks.items);
    master->sched = gf_scheduler_create(&policy, master->plan.list, &master->plan.ids,
                                        master->plan.run, cluster);
}

static void journal_record(void *journal, const struct gf_record *record)
{
    gf_journal_append(journal, record);
}

static void record_session(struct gf_master *master)
{
    const struct gf_config *config = master->config;
    char *from_run = gf_plan_directory_from_run(&master->plan);
    struct gf_record record = {
        GF_RECORD_SESSION, .session = {.number = master->session,
                                       .pass = master->plan.pass,
                                       .repeats = config->policy.repeats,
                                       .start_unix_us = config->start_us + master->unix_offset_us,
                                       .token = master->token,
                                       .task_file = config->task_file,
                                       .directory = master->plan.directory,
                                       .directory_from_run = from_run,
                                       .origin = master->plan.origin,
                                       .job_id = gf_batch_job_id(),
                                       .command_line = config->command_line,
                                       .version = PACKAGE_VERSION,
                                       .mpi_version = gf_network_version(),
                                       .per_gpu = config->per_gpu,
                                       .preload = config->terms.preload}};

    gf_run_apply(master->plan.run, &record);
    free(from_run);
}

static int open_session(struct gf_master *master, struct gf_error *err)
{
    const char *job = gf_batch_is_managed() ? gf_batch_job_id() : NULL;
    uint64_t token;

    if (!(master->run_dir = realpath(master->config->run_dir, NULL)))
        return gf_fail_errno(err, "cannot use %s", master->config->run_dir);
    master->session = gf_run_session(master->plan.run) + 1;
    master->journal = gf_journal_create(master->run_dir, master->session, master->wake_fd, err);
    if (!master->journal)
        return -1;
    if (getrandom(&token, sizeof token, 0) < 0)
        return gf_fail_errno(err, "cannot make a token for this start");
    snprintf(master->token, sizeof master->token, "%016" PRIx64 "%s%s", token, job ? "@" : "",
             job ? job : "");
    master->provenance = gf_provenance_start();
    gf_run_observe(master->plan.run, journal_record, master->journal);
    record_session(master);
    gf_hosts_record(master);
    gf_listing_record(master);
    return 0;
}

/* Of the sessions that were killed since the last one that ended in good order. */
static char *list_dead_tokens(const struct gf_run *run)
{
    size_t count;
    const struct gf_run_session *sessions = gf_run_sessions(run, &count);
    struct gf_buffer tokens = {0};

    gf_buffer_add_text(&tokens, "");
    for (size_t i = count; i-- > 0 && !sessions[i].finished && count - i <= MAX_DEAD_SESSIONS;)
        if (sessions[i].token)
            gf_buffer_printf(&tokens, "%s\n", sessions[i].token);
    return tokens.data;
}

/* An existing run is locked before its journal is trusted. A new one is not created until the
 * task file has proved sound. */
static int make_plan(struct gf_master *master)
{
    struct plan *plan = &master->plan;

    if (gf_plan_load_history(plan) < 0)
        return -1;
    if (gf_run_session(plan->run) && take_lock(master) < 0)
        return -1;
    return gf_plan_make(plan, check_addition, master);
}

static int lock_new_run(struct gf_master *master)
{
    if (take_lock(master) < 0)
        return -1;
    if (!gf_run_session(master->plan.run))
        return 0;
    gf_say("another farm has just used %s; start again to continue from it",
           master->config->run_dir);
    return -1;
}

static int nothing_to_run(const struct plan *plan)
{
    size_t done = plan->counts[VERDICT_DONE] + plan->counts[VERDICT_KEEP];

    if (!plan->config->quiet)
        gf_say("nothing to do");
    return done == plan->task_count ? GF_EXIT_DONE : GF_EXIT_TASKS_FAILED;
}

int gf_master_begin(struct gf_master *master)
{
    struct plan *plan = &master->plan;
    struct gf_error err;

    gf_hosts_arrange(master);
    if (master->config->show_slots)
        return gf_show_slots(master);
    if (master->config->self_test && gf_master_prepare_self_test(master) < 0)
        return GF_EXIT_USAGE;
    if (make_plan(master) < 0)
        return GF_EXIT_USAGE;
    if (!plan->task_count && !master->keep_alive) {
        gf_say("%s has no tasks: nothing to do", plan->sources.items[0]);
        return GF_EXIT_DONE;
    }
    gf_stopping_set_deadline(master);
    create_scheduler(master);
    if (check_fit(master) < 0 || (!master->lock && lock_new_run(master) < 0))
        return GF_EXIT_USAGE;
    gf_plan_explain(plan, master->config->quiet);
    if (!plan->runs && !master->keep_alive && gf_listing_is_current(master))
        return nothing_to_run(plan);

    char *dead_tokens = list_dead_tokens(plan->run);

    if (open_session(master, &err) < 0) {
        free(dead_tokens);
        gf_say("%s", err.text);
        return GF_EXIT_BROKEN;
    }

    gf_plan_retire(plan);
    gf_scheduler_extend(master->sched);
    gf_console_opening(master);
    warn_of_exclusive_cards(master);
    gf_hosts_welcome(master, dead_tokens);
    free(dead_tokens);
    return -1;
}
