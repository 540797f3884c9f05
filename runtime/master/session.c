#include "session.h"

#include <assert.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "gpufarm/batch/batch.h"
#include "gpufarm/farm/choice.h"
#include "gpufarm/run/journal.h"
#include "gpufarm/run/lock.h"
#include "gpufarm/run/rundir.h"
#include "gpufarm/transport/network.h"
#include "hosts.h"
#include "housekeeper.h"
#include "provenance.h"
#include "stopping.h"
#include "summary.h"

#define MAX_MISFITS_SHOWN 20
#define MAX_DEAD_SESSIONS 8
#define MAX_OPENING_BYTES ((size_t)2 << 20)

/* Also reads what the previous holder wrote last. */
static int take_lock(struct gf_farm *farm)
{
    const struct gf_config *config = farm->config;
    struct gf_lock_terms terms = {.lease_us = config->terms.silence_us + config->terms.grace_us,
                                  .spans_hosts = farm->hosts->count > 1};
    struct gf_error err;

    farm->lock = gf_lock_acquire(config->run_dir, &terms, &err);
    if (farm->lock && gf_run_dir_restrict(config->run_dir, config->task_file, &err) == 0)
        farm->housekeeper = gf_housekeeper_start(config->run_dir, farm->lock, farm->wake_fd, &err);
    if (farm->housekeeper)
        return gf_plan_load(farm->plan);
    gf_say("%s", err.text);
    return -1;
}

static int lock_new_run(struct gf_farm *farm)
{
    if (take_lock(farm) < 0)
        return -1;
    if (!gf_run_session(farm->work->run))
        return 0;
    gf_say("another farm has just used %s; start again to continue from it", farm->config->run_dir);
    return -1;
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
        if (task->options->gpus && !farm->hosts->slot_count) {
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

    for (int host = 0; host < farm->hosts->count; host++) {
        const struct gf_layout *layout = farm->hosts->layouts[host];

        for (int slot = 0; slot < layout->card_count; slot++)
            count += layout->cards[slot].device.exclusive;
    }
    if (count && (config->policy.per_gpu != 1 || config->defaults.gpu_share < GF_WHOLE_CARD))
        gf_say("%d GPU%s in exclusive-process mode will run one task at a time", count,
               gf_plural(count));
}

static void write_record(void *context, const struct gf_record *record)
{
    const struct gf_farm *farm = context;

    gf_journal_append(farm->journal, record);
    gf_plan_note(farm->plan, record);
}

/* Nothing runs yet, so it can wait for the disk instead of filling memory. */
static void write_opening_record(void *context, const struct gf_record *record)
{
    const struct gf_farm *farm = context;

    write_record(context, record);
    while (gf_journal_queued_bytes(farm->journal) > MAX_OPENING_BYTES &&
           gf_journal_check(farm->journal, &(struct gf_error){0}) == 0)
        gf_sleep_us(100);
}

/* A choice has brought back even what was added by tasks that have yet to run again. */
static void withdraw_additions(const struct gf_farm *farm)
{
    GF_AUTO_FREE gf_task_indices withdrawn = {0};

    for (uint32_t id = 1; id <= gf_run_last_id(farm->work->run); id++) {
        const struct gf_run_task *status = gf_run_task(farm->work->run, id);

        if ((status->state == GF_TASK_PENDING || status->state == GF_TASK_BLOCKED) &&
            status->role != GF_ROLE_ASIDE)
            gf_plan_withdraw(farm->plan, id, &withdrawn);
    }
}

static void record_opening(struct gf_farm *farm, uint32_t number, const char *token)
{
    const struct gf_config *config = farm->config;
    GF_AUTO_FREE char *from_run = gf_directory_from_run(config->run_dir, farm->work->directory);
    struct gf_session_record record = {.number = number,
                                       .pass = farm->work->pass,
                                       .repeats = config->policy.repeats,
                                       .start_unix_us = gf_unix_time_us(farm, config->start_us),
                                       .token = token,
                                       .task_file = config->task_file,
                                       .directory = farm->work->directory,
                                       .directory_from_run = from_run,
                                       .origin = farm->work->origin,
                                       .job_id = gf_batch_job_id(),
                                       .command_line = config->command_line,
                                       .version = PACKAGE_VERSION,
                                       .mpi_version = gf_network_version(),
                                       .per_gpu = config->per_gpu,
                                       .preload = config->terms.preload,
                                       .only = config->only,
                                       .redo = config->redo};

    gf_run_observe(farm->work->run, write_opening_record, farm);
    gf_run_apply(farm->work->run, &(struct gf_record){GF_RECORD_SESSION, .session = record});
    gf_hosts_record(farm->hosts, farm->work->run);
    gf_plan_record(farm->plan);
    if (gf_is_choosing(config))
        withdraw_additions(farm);
    gf_run_observe(farm->work->run, write_record, farm);
}

/* Of the sessions that were killed since the last one that ended in good order. */
static void list_dead_tokens(const struct gf_run *run, struct gf_buffer *tokens)
{
    size_t count;
    const struct gf_run_session *sessions = gf_run_sessions(run, &count);

    for (size_t i = count; i-- > 0 && !sessions[i].finished && count - i <= MAX_DEAD_SESSIONS;)
        if (sessions[i].token)
            gf_buffer_printf(tokens, "%s\n", sessions[i].token);
}

static int open_journal(struct gf_farm *farm, struct gf_error *err)
{
    const char *job = gf_batch_is_managed() ? gf_batch_job_id() : NULL;
    uint32_t number = gf_run_session(farm->work->run) + 1;
    GF_AUTO_BUFFER(dead_tokens);
    char run_dir[PATH_MAX], token[64];
    uint64_t random;

    assert(farm->lock && !farm->journal);
    if (getrandom(&random, sizeof random, 0) < 0)
        return gf_fail_errno(err, "cannot make a token for this start");
    if (!realpath(farm->config->run_dir, run_dir))
        return gf_fail_errno(err, "cannot use %s", farm->config->run_dir);
    if (!(farm->journal = gf_journal_create(run_dir, number, farm->wake_fd, err)))
        return -1;
    list_dead_tokens(farm->work->run, &dead_tokens);
    snprintf(token, sizeof token, "%016" PRIx64 "%s%s", random, job ? "@" : "", job ? job : "");
    farm->provenance = gf_provenance_start();
    record_opening(farm, number, token);
    gf_hosts_welcome(
        farm, number,
        &(struct gf_message){GF_WELCOME, .texts = {farm->work->directory, run_dir, NULL, token,
                                                   gf_buffer_text(&dead_tokens)}});
    return 0;
}

int gf_session_begin(struct gf_farm *farm)
{
    const struct gf_config *config = farm->config;
    const struct gf_work *work = farm->work;
    struct gf_error err;

    if (gf_plan_load(farm->plan) < 0)
        return GF_EXIT_USAGE;

    /* An existing run is locked before its journal is trusted. A new one is not created until the
     * task file has proved sound. */
    bool is_new = !gf_run_session(work->run);

    if ((!is_new && take_lock(farm) < 0) || gf_plan_make(farm->plan) < 0)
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
        gf_choice_apply(work->choice);
        return gf_stopping_exit_status(farm->stopping);
    }
    if (open_journal(farm, &err) < 0) {
        gf_say("%s", err.text);
        return GF_EXIT_BROKEN;
    }
    gf_scheduler_extend(farm->sched);
    farm->summary = gf_summary_create(farm);
    warn_of_exclusive_cards(farm);
    return -1;
}

int gf_session_end(struct gf_farm *farm, int exit_status)
{
    struct gf_finish_record finish = {gf_unix_time_us(farm, gf_monotonic_us()), exit_status,
                                      farm->course->reason};
    struct gf_run *run = farm->work->run;
    struct gf_error err;

    if (farm->journal) {
        gf_provenance_record(&farm->provenance, run, true);
        gf_run_apply(run, &(struct gf_record){GF_RECORD_FINISH, .finish = finish});
        gf_run_observe(run, NULL, NULL);
    }
    if (gf_journal_close(farm->journal, &err) < 0) {
        gf_stopping_trouble(farm->stopping, err.text);
        exit_status = GF_EXIT_BROKEN;
    }
    gf_housekeeper_stop(farm->housekeeper);
    gf_lock_release(farm->lock);
    return exit_status;
}
