/* Turns what agents report into the journal's attempts and the scheduler's events. */
#include <stdlib.h>
#include <string.h>

#include "gpufarm/run/journal.h"
#include "state.h"

/* How much later than a task the farm may get a signal that was meant for both. */
#define DOUBT_US (500 * GF_MILLISECOND)

/* A task whose worker is killed this often is probably the one killing it. */
#define MAX_INTERRUPTIONS 20

/* Its strings last until the next placement is described. */
static struct gf_attempt describe(struct gf_master *master, const struct gf_lease *lease,
                                  int64_t start_us, bool has_output)
{
    struct gf_attempt attempt = {
        .task_id = master->plan.ids.items[lease->task],
        .task_key = task_at(master, lease->task)->key,
        .number = lease->attempt,
        .pass = master->plan.pass,
        .repeat = lease->repeat,
        .host = master->hosts.items[lease->allocation->parts->node].layout->host,
        .slot = gf_describe_placement(master, lease->allocation->parts),
        .start_unix_us = start_us + master->unix_offset_us,
        .wall_us = GF_UNKNOWN,
        .exit_code = GF_UNKNOWN,
        .signal = GF_UNKNOWN,
        .usage = GF_USAGE_UNKNOWN};

    attempt.slots = gf_buffer_text(&master->slots);
    attempt.cpus = master->cpus.data;
    gf_buffer_clear(&master->log);
    if (has_output)
        gf_log_path(&master->log, master->config->terms.logs, master->session, lease->serial,
                    attempt.host, attempt.task_id, attempt.number);
    attempt.log = master->log.length ? master->log.data : NULL;
    return attempt;
}

void gf_results_running(struct gf_master *master, int rank, const struct gf_started *started)
{
    const struct gf_lease *lease = gf_scheduler_lease(master->sched, started->lease);
    int64_t start_us = started->start_us + master->peers[rank].clock_offset_us;

    apply(master, (struct gf_event){GF_EVENT_STARTED, .lease = started->lease});
    gf_run_apply(
        master->plan.run,
        &(struct gf_record){GF_RECORD_ATTEMPT, .attempt = describe(master, lease, start_us, true)});
}

static void conclude(struct gf_master *master, const struct gf_ended *ended,
                     const char *const *texts)
{
    const struct gf_lease *lease = gf_scheduler_lease(master->sched, ended->lease);
    struct gf_record record = {
        GF_RECORD_ATTEMPT, .attempt = describe(master, lease, ended->start_us, ended->has_output)};
    struct gf_attempt *attempt = &record.attempt;

    attempt->outcome =
        ended->doubtful && master->signalled ? GF_OUTCOME_INTERRUPTED : ended->outcome;
    attempt->wall_us = ended->wall_us;
    attempt->exit_code = ended->exit_code;
    attempt->signal = ended->signal;
    attempt->usage = ended->usage;
    attempt->flags = ended->flags | lease->allocation->flags;
    memcpy(attempt->texts, texts, sizeof attempt->texts);
    if (attempt->outcome != GF_OUTCOME_FAILED)
        attempt->texts[GF_TEXT_CAUSE] = NULL;
    gf_console_note_attempt(master, lease, attempt, texts[GF_ENDED_LEFTOVERS]);
    apply(master, (struct gf_event){GF_EVENT_ENDED, .lease = ended->lease, .attempt = attempt});
}

/* An interrupted task runs again, unless that could only go wrong again. */
static bool must_not_rerun(struct gf_master *master, const struct gf_ended *ended)
{
    uint32_t task = gf_scheduler_lease(master->sched, ended->lease)->task;
    uint32_t count = gf_map_get(&master->interruptions, task) + 1;

    if (master->stop_reason)
        return false;
    gf_map_put(&master->interruptions, task, count);
    return ended->flags & GF_FLAG_UNKILLABLE || count >= MAX_INTERRUPTIONS;
}

static void hold_back(struct gf_master *master, const struct gf_ended *ended,
                      const char *const *texts)
{
    struct doubt doubt = {.ended = *ended, .due_us = master->now_us + DOUBT_US};

    for (int i = 0; i < GF_ENDED_TEXTS; i++)
        doubt.texts[i] = gf_strdup_or_null(texts[i]);
    GF_PUSH(master->doubts, doubt);
}

void gf_results_ended(struct gf_master *master, int rank, const struct gf_message *message)
{
    struct gf_ended ended = *(const struct gf_ended *)message->body;

    ended.start_us += master->peers[rank].clock_offset_us;
    if (ended.outcome == GF_OUTCOME_INTERRUPTED && must_not_rerun(master, &ended))
        ended.outcome = GF_OUTCOME_FAILED;
    apply(master,
          (struct gf_event){GF_EVENT_VACATED, .lease = ended.lease, .successor = ended.successor,
                            .doubtful = ended.doubtful, .flags = ended.flags});
    if (ended.doubtful && !master->signalled)
        hold_back(master, &ended, message->texts);
    else
        conclude(master, &ended, message->texts);
}

/* Its rank has been lost. */
void gf_results_abandon(struct gf_master *master, const struct gf_lease *lease)
{
    struct gf_ended ended = GF_ENDED_UNSEEN(lease->number, lease->since_us);

    if (lease->state == GF_LEASE_RUNNING) {
        apply(master, (struct gf_event){GF_EVENT_VACATED, .lease = ended.lease});
        conclude(master, &ended, (const char *[GF_ENDED_TEXTS]){NULL});
    } else {
        apply(master, (struct gf_event){GF_EVENT_RETURNED, .lease = ended.lease});
    }
}

/* Concludes the doubts that are due, and releases the dependents of what has been written. */
void gf_results_settle(struct gf_master *master)
{
    size_t settled = 0;

    for (; settled < master->doubts.count; settled++) {
        struct doubt *doubt = &master->doubts.items[settled];

        if (doubt->due_us > master->now_us && !master->signalled)
            break;
        conclude(master, &doubt->ended, (const char *const *)doubt->texts);
        for (int i = 0; i < GF_ENDED_TEXTS; i++)
            free(doubt->texts[i]);
    }
    GF_DROP_FIRST(master->doubts, settled);

    uint64_t written = master->unrecorded.count ? gf_journal_written(master->journal) : 0;

    for (settled = 0;
         settled < master->unrecorded.count && master->unrecorded.items[settled].ticket <= written;
         settled++)
        apply(master,
              (struct gf_event){GF_EVENT_RECORDED, .task = master->unrecorded.items[settled].task});
    GF_DROP_FIRST(master->unrecorded, settled);
}
