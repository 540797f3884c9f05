#include "results.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/map.h"
#include "hosts.h"
#include "peers.h"
#include "stopping.h"
#include "summary.h"

/* How much later than a task the farm may get a signal that was meant for both. */
#define DOUBT_US (500 * GF_MILLISECOND)

/* A task whose worker is killed this often is probably the one killing it. */
#define MAX_INTERRUPTIONS 20

/* An end whose log or files are still being recorded, or that a stop signal may yet explain. */
struct held_end {
    struct gf_ended ended;
    char *texts[GF_ENDED_TEXTS];
    int64_t due_us;
};

struct gf_results {
    const struct gf_farm *farm;
    GF_ARRAY(struct held_end) held;
    struct gf_map interruptions; /* by id, of those that were not for a stop */
    struct gf_buffer log;
};

struct gf_results *gf_results_create(const struct gf_farm *farm)
{
    struct gf_results *results = gf_alloc(1, sizeof *results);

    results->farm = farm;
    return results;
}

void gf_results_destroy(struct gf_results *results)
{
    free(results->held.items);
    gf_map_free(&results->interruptions);
    gf_buffer_free(&results->log);
    free(results);
}

/* Its strings last until the next place is described. */
static struct gf_attempt describe(struct gf_results *results, const struct gf_lease *lease,
                                  const struct gf_ended *ended)
{
    assert(lease && lease->allocation);

    const struct gf_farm *farm = results->farm;
    const struct gf_part *part = lease->allocation->parts;
    struct gf_place_names place =
        gf_hosts_describe(farm->hosts, part->node, &part->cards, &part->cores);
    struct gf_attempt attempt = {.task_id = farm->work->ids.items[lease->task],
                                 .task_key = gf_task_at(farm, lease->task)->key,
                                 .number = lease->attempt,
                                 .pass = farm->work->pass,
                                 .repeat = lease->repeat,
                                 .outcome = ended->outcome,
                                 .host = place.host,
                                 .slot = place.slot,
                                 .slots = place.slots,
                                 .cpus = place.cpus,
                                 .start_unix_us = gf_unix_time_us(farm, ended->start_us),
                                 .wall_us = ended->wall_us,
                                 .exit_code = ended->exit_code,
                                 .signal = ended->signal,
                                 .usage = ended->usage,
                                 .flags = ended->flags | lease->allocation->flags};

    gf_buffer_clear(&results->log);
    if (ended->has_output)
        gf_log_path(&results->log, farm->config->terms.logs, gf_run_session(farm->work->run),
                    lease->serial, attempt.host, attempt.task_id, attempt.number);
    attempt.log = results->log.length ? results->log.data : NULL;
    return attempt;
}

static void hear_running(struct gf_results *results, int64_t now_us, int rank,
                         const struct gf_started *started)
{
    const struct gf_farm *farm = results->farm;
    struct gf_ended so_far =
        GF_ENDED_UNSEEN(started->lease, gf_peers_time_us(farm->peers, rank, started->start_us));

    so_far.outcome = GF_OUTCOME_RUNNING;
    GF_APPLY(farm, now_us, GF_EVENT_STARTED, .lease = started->lease);
    gf_run_apply(farm->work->run,
                 &(struct gf_record){
                     GF_RECORD_ATTEMPT,
                     .attempt = describe(results, gf_scheduler_lease(farm->sched, started->lease),
                                         &so_far)});
}

/* An interrupted task runs again, unless that could only go wrong again. */
static bool must_not_rerun(struct gf_results *results, const struct gf_attempt *attempt)
{
    uint32_t count = gf_map_get(&results->interruptions, attempt->task_id) + 1;

    gf_map_put(&results->interruptions, attempt->task_id, count);
    return attempt->flags & GF_FLAG_UNKILLABLE || count >= MAX_INTERRUPTIONS;
}

static void conclude(struct gf_results *results, int64_t now_us, const struct gf_ended *ended,
                     const char *const *texts)
{
    const struct gf_farm *farm = results->farm;
    const struct gf_lease *lease = gf_scheduler_lease(farm->sched, ended->lease);
    struct gf_attempt attempt = describe(results, lease, ended);

    if (ended->doubtful && farm->course->signalled)
        attempt.outcome = GF_OUTCOME_INTERRUPTED;
    if (attempt.outcome == GF_OUTCOME_INTERRUPTED && !farm->course->reason &&
        must_not_rerun(results, &attempt))
        attempt.outcome = GF_OUTCOME_FAILED;
    memcpy(attempt.texts, texts, sizeof attempt.texts);
    if (attempt.outcome != GF_OUTCOME_FAILED)
        attempt.texts[GF_TEXT_CAUSE] = NULL;
    gf_summary_add_attempt(farm->summary, lease, &attempt, texts[GF_ENDED_LEFTOVERS]);
    GF_APPLY(farm, now_us, GF_EVENT_ENDED, .lease = ended->lease, .attempt = &attempt);
}

static void end(struct gf_results *results, int64_t now_us, struct gf_ended ended,
                const char *const *texts)
{
    struct gf_profile profile =
        gf_attempt_profile(&(struct gf_attempt){.wall_us = ended.wall_us, .usage = ended.usage});

    GF_APPLY(results->farm, now_us, GF_EVENT_VACATED, .lease = ended.lease,
             .profile = ended.outcome == GF_OUTCOME_DONE ? &profile : NULL,
             .successor = ended.successor, .doubtful = ended.doubtful, .flags = ended.flags);
    if (!ended.doubtful && !ended.pending) {
        conclude(results, now_us, &ended, texts);
        return;
    }

    struct held_end held = {ended, .due_us = now_us + (ended.doubtful ? DOUBT_US : 0)};

    for (int i = 0; i < GF_ENDED_TEXTS; i++)
        held.texts[i] = gf_strdup_or_null(texts[i]);
    GF_PUSH(results->held, held);
}

static void complete(struct held_end *held, const struct gf_logged *logged,
                     const char *const *texts)
{
    held->ended.pending = logged->complete ? held->ended.pending - 1 : 0;
    for (int i = 0; i < GF_ATTEMPT_TEXTS; i++) {
        if (texts[i]) {
            free(held->texts[i]);
            held->texts[i] = gf_strdup(texts[i]);
        }
    }
    if (!logged->complete)
        held->ended.outcome = GF_OUTCOME_INTERRUPTED;
    else if (texts[GF_TEXT_CAUSE])
        held->ended.outcome = GF_OUTCOME_FAILED;
}

/* A task whose output or list of files was lost is not done. */
static void hear_logged(struct gf_results *results, const struct gf_message *message)
{
    const struct gf_logged *logged = message->body;

    gf_run_add_sets(results->farm->work->run, message->texts[GF_LOGGED_SETS]);
    for (size_t i = results->held.count; i-- > 0;) {
        struct held_end *held = &results->held.items[i];

        if (held->ended.lease == logged->lease && held->ended.pending) {
            complete(held, logged, message->texts);
            return;
        }
    }
}

void gf_results_hear(struct gf_results *results, int64_t now_us, int rank,
                     const struct gf_message *message)
{
    if (message->type == GF_RUNNING) {
        hear_running(results, now_us, rank, message->body);
    } else if (message->type == GF_LOGGED) {
        hear_logged(results, message);
    } else {
        struct gf_ended ended = *(const struct gf_ended *)message->body;

        ended.start_us = gf_peers_time_us(results->farm->peers, rank, ended.start_us);
        end(results, now_us, ended, message->texts);
    }
}

void gf_results_abandon(struct gf_results *results, int64_t now_us, int rank)
{
    const struct gf_farm *farm = results->farm;
    size_t cursor = 0;

    GF_APPLY(farm, now_us, GF_EVENT_RANK_LOST, .rank = rank);
    for (const struct gf_lease *lease; (lease = gf_scheduler_next_lease(farm->sched, &cursor));) {
        if (lease->rank != rank)
            continue;
        if (lease->state == GF_LEASE_RUNNING)
            end(results, now_us, GF_ENDED_UNSEEN(lease->number, lease->since_us),
                (const char *[GF_ENDED_TEXTS]){NULL});
        else if (lease->state == GF_LEASE_VACATED)
            hear_logged(results,
                        GF_MESSAGE(GF_LOGGED, &((struct gf_logged){lease->number, false}), NULL));
        else
            GF_APPLY(farm, now_us, GF_EVENT_RETURNED, .lease = lease->number);
    }
}

void gf_results_settle(struct gf_results *results, int64_t now_us)
{
    size_t kept = 0;

    for (size_t i = 0; i < results->held.count; i++) {
        struct held_end *held = &results->held.items[i];

        if (held->ended.pending || (held->due_us > now_us && !results->farm->course->signalled)) {
            results->held.items[kept++] = *held;
            continue;
        }
        conclude(results, now_us, &held->ended, (const char *const *)held->texts);
        for (int text = 0; text < GF_ENDED_TEXTS; text++)
            free(held->texts[text]);
    }
    results->held.count = kept;
}
