#include "snapshot.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/run/history.h"

void gf_snapshot_freeze(struct gf_snapshot *run)
{
    gf_history_destroy(run->history);
    gf_run_destroy(run->state);
    run->history = NULL;
    run->state = NULL;
}

void gf_snapshot_close(struct gf_snapshot *run)
{
    gf_snapshot_freeze(run);
    for (size_t i = 0; i < run->slots.count; i++)
        free(run->slots.items[i].samples.items);
    free(run->dir);
    free(run->sessions.items);
    free(run->slots.items);
    free(run->places.items);
    free(run->attempts.items);
    free(run->tasks.items);
    free(run->order.items);
    gf_strings_free(&run->strings);
    gf_arena_free(&run->arena);
    gf_map_free(&run->slot_numbers);
    gf_map_free(&run->place_numbers);
}

const struct gf_snapshot_attempt *gf_current_attempt(const struct gf_snapshot *run,
                                                     const struct gf_snapshot_task *task)
{
    const struct gf_snapshot_attempt *attempt = gf_snapshot_attempt(run, task->last_attempt);

    return attempt && gf_in_pass(run, gf_session_of(run, attempt)) ? attempt : NULL;
}

bool gf_is_timing(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt)
{
    return attempt->outcome == GF_OUTCOME_DONE && attempt->wall_us >= 0 &&
           gf_in_pass(run, gf_session_of(run, attempt)) &&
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
    gf_buffer_add_text(path, run->dir);
    gf_buffer_add_char(path, '/');
    gf_buffer_add_text(path, attempt->log);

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
