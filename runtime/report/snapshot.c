#include "snapshot.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void lay_out_sessions(struct gf_snapshot *run)
{
    run->wall_us = 0;
    run->sessions_in_pass = 0;
    for (size_t i = 0; i < run->sessions.count; i++) {
        struct gf_snapshot_session *session = &run->sessions.items[i];

        session->is_live = run->is_live && session == gf_latest_session(run);
        session->in_pass = session->record.pass == gf_run_pass(run->state);
        session->offset_us = run->wall_us;
        session->length_us = GF_MIN(session->end_unix_us - session->record.start_unix_us,
                                    INT64_MAX / 2 - run->wall_us);
        run->wall_us += session->in_pass ? session->length_us : 0;
        run->sessions_in_pass += session->in_pass;
    }
}

static int by_host_and_slot(const void *left, const void *right)
{
    const struct gf_slot_record *a = &(*(const struct gf_snapshot_slot *const *)left)->record;
    const struct gf_slot_record *b = &(*(const struct gf_snapshot_slot *const *)right)->record;

    if (a->host != b->host)
        return strverscmp(a->host, b->host);
    return a->slot != b->slot ? GF_ORDER(a->slot, b->slot) : gf_order_texts(a->uuid, b->uuid);
}

static void lay_out_lanes(struct gf_snapshot *run)
{
    GF_AUTO_FREE struct gf_snapshot_slot **sorted = gf_alloc(run->slots.count, sizeof *sorted);
    size_t count = 0;

    for (size_t i = 0; i < run->slots.count; i++) {
        struct gf_snapshot_slot *slot = &run->slots.items[i];

        slot->in_pass = run->sessions.items[slot->session].in_pass;
        if (slot->in_pass)
            sorted[count++] = slot;
    }
    qsort(sorted, count, sizeof *sorted, by_host_and_slot);
    run->lanes.count = run->hosts = 0;
    run->has_cards = false;
    for (size_t i = 0; i < count; i++) {
        struct gf_snapshot_slot *slot = sorted[i];

        if (!i || by_host_and_slot(&sorted[i - 1], &slot) != 0)
            GF_PUSH(run->lanes, (struct gf_lane){.slot = slot});
        slot->lane = run->lanes.count - 1;

        struct gf_lane *lane = &run->lanes.items[slot->lane];

        lane->slot = GF_MAX(lane->slot, slot);
        if (slot->retired_reason)
            lane->retired_reason = slot->retired_reason;
        run->hosts += !i || sorted[i - 1]->record.host != slot->record.host;
        run->has_cards |= slot->record.vendor != NULL;
    }
}

static int by_position(const void *left, const void *right)
{
    const struct gf_snapshot_task *a = *(const struct gf_snapshot_task *const *)left;
    const struct gf_snapshot_task *b = *(const struct gf_snapshot_task *const *)right;

    return a->source != b->source ? GF_ORDER(a->source, b->source) : GF_ORDER(a->line, b->line);
}

static void list_tasks(struct gf_snapshot *run)
{
    bool sorted = true;

    run->order.count = 0;
    memset(run->in_state, 0, sizeof run->in_state);
    for (uint32_t id = 1; id < run->tasks.count; id++) {
        const struct gf_snapshot_task *task = &run->tasks.items[id];

        if (!gf_run_task(run->state, id)->listing || !task->command)
            continue;
        run->in_state[gf_state_of(run, task)]++;
        sorted &=
            !run->order.count || by_position(&run->order.items[run->order.count - 1], &task) < 0;
        GF_PUSH(run->order, task);
    }
    if (!sorted)
        qsort(run->order.items, run->order.count, sizeof *run->order.items, by_position);
}

void gf_snapshot_settle(struct gf_snapshot *run)
{
    lay_out_sessions(run);
    lay_out_lanes(run);
    list_tasks(run);
    for (size_t i = 0; i < run->attempts.count; i++) {
        struct gf_snapshot_attempt *attempt = &run->attempts.items[i];
        bool may_run = gf_session_of(run, attempt)->is_live && !attempt->next;

        if (!attempt->ended)
            attempt->outcome = may_run ? GF_OUTCOME_RUNNING : GF_OUTCOME_INTERRUPTED;
    }
}

enum gf_task_state gf_state_of(const struct gf_snapshot *run, const struct gf_snapshot_task *task)
{
    const struct gf_run_task *known = gf_run_task(run->state, gf_id_of(run, task));
    bool was_killed = known->state == GF_TASK_RUNNING && !run->is_live;

    return known->listing && !was_killed ? known->state : GF_TASK_PENDING;
}

bool gf_is_timing(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt)
{
    return attempt->outcome == GF_OUTCOME_DONE && attempt->wall_us >= 0 &&
           gf_session_of(run, attempt)->in_pass &&
           attempt - run->attempts.items >= run->tasks.items[attempt->task_id].superseded;
}

static const struct gf_snapshot_slot *first_slot(const struct gf_snapshot *run,
                                                 const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot_place *place = gf_place_of(run, attempt);

    return place->held_count ? &run->slots.items[place->held[0]] : NULL;
}

int64_t gf_held_until_us(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt)
{
    if (attempt->wall_us >= 0)
        return attempt->start_unix_us + attempt->wall_us;

    const struct gf_snapshot_slot *slot = first_slot(run, attempt);

    if (slot && slot->retired_reason)
        return GF_MAX(slot->retired_unix_us, attempt->start_unix_us);
    return attempt->ended ? attempt->start_unix_us : gf_session_of(run, attempt)->end_unix_us;
}

int64_t gf_elapsed_us(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt)
{
    if (attempt->outcome == GF_OUTCOME_RUNNING)
        return gf_held_until_us(run, attempt) - attempt->start_unix_us;
    return attempt->wall_us;
}

const char *gf_model_of(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot_slot *slot = first_slot(run, attempt);

    return slot ? slot->record.model : NULL;
}

struct gf_record gf_record_of(const struct gf_snapshot *run,
                              const struct gf_snapshot_attempt *attempt)
{
    struct gf_record record = {GF_RECORD_ATTEMPT,
                               .attempt = {.outcome = attempt->outcome,
                                           .start_unix_us = attempt->start_unix_us,
                                           .wall_us = attempt->wall_us,
                                           .exit_code = attempt->exit_code,
                                           .signal = attempt->signal,
                                           .usage = attempt->usage,
                                           .flags = attempt->flags}};

    for (int i = 0; i < GF_ATTEMPT_TEXTS; i++)
        record.attempt.texts[i] = gf_strings_get(&run->strings, attempt->texts[i]);
    return record;
}

struct gf_cause gf_cause_of(const struct gf_snapshot *run,
                            const struct gf_snapshot_attempt *attempt)
{
    struct gf_record record = gf_record_of(run, attempt);

    return gf_attempt_cause(&record.attempt);
}

const char *gf_log_of(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt,
                      struct gf_buffer *path)
{
    if (!attempt->log)
        return NULL;
    gf_buffer_clear(path);
    gf_buffer_printf(path, "%s/%s", run->dir, attempt->log);

    /* Until its end is measured, the journal only says where its output would go. */
    return attempt->wall_us >= 0 || access(path->data, F_OK) == 0 ? path->data : NULL;
}

int gf_order_texts(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) : !b - !a;
}

bool gf_next_pair(const char **lines, char separator, struct gf_buffer *storage,
                  struct gf_pair *pair)
{
    if (!*lines || !**lines)
        return false;

    size_t length = strcspn(*lines, "\n");

    gf_buffer_clear(storage);
    gf_buffer_add(storage, *lines, length);
    *lines += length + ((*lines)[length] != '\0');
    pair->key = storage->data;
    pair->value = strchrnul(pair->key, separator);
    if (*pair->value)
        *pair->value++ = '\0';
    return true;
}
