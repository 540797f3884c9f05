/* Carries out what gpufarm-ctl asks. It is answered once the journal has the change. */
#include <stdlib.h>
#include <string.h>

#include "gpufarm/run/control.h"
#include "gpufarm/run/journal.h"
#include "housekeeper.h"
#include "state.h"

static int add(struct gf_master *master, const struct gf_request *request, struct gf_buffer *answer)
{
    struct plan *plan = &master->plan;
    struct gf_addition_record addition = {.source = plan->sources.count,
                                          .name = gf_buffer_text(&request->name),
                                          .text = gf_buffer_text(&request->body)};
    size_t first_task = plan->list->tasks.count, first_edge = plan->list->edges.count;
    uint32_t first_id = plan->last_id + 1;

    if (gf_taskfile_add(plan->file, addition.source, addition.name, addition.text,
                        request->body.length, answer) < 0)
        return GF_EXIT_USAGE;
    GF_PUSH(plan->sources, gf_strdup(addition.name));
    for (size_t index = first_task; index < plan->list->tasks.count; index++) {
        GF_PUSH(plan->ids, task_at(master, index)->command ? ++plan->last_id : 0);
    }
    gf_run_apply(master->plan.run, &(struct gf_record){GF_RECORD_ADDITION, .addition = addition});
    master->reply.ticket = gf_listing_record_additions(master, first_task, first_edge);
    gf_scheduler_extend(master->sched);

    uint32_t count = plan->last_id + 1 - first_id;

    gf_buffer_printf(answer, "added %u task%s", count, gf_plural(count));
    if (count)
        gf_buffer_printf(answer, count == 1 ? ": id %u" : ": ids %u-%u", first_id, plan->last_id);
    gf_buffer_add_text(answer, master->stop_reason ? ", to run when the farm is resumed\n" : "\n");
    return GF_EXIT_DONE;
}

/* The task's index, or -1. 'indices' has each id's index, plus 1. */
static int64_t find_task(const struct plan *plan, const uint32_t *indices, const char *word)
{
    struct gf_error err;
    int id;

    if (gf_parse_int(word, 1, (int)plan->last_id, &id, &err) == 0)
        return (int64_t)indices[id] - 1;
    return gf_taskfile_find(plan->file, word);
}

static void cancel_one(struct gf_master *master, uint32_t index, struct gf_buffer *answer)
{
    uint32_t id = master->plan.ids.items[index];

    if (gf_run_task(master->plan.run, master->plan.ids.items[index])->state == GF_TASK_DONE) {
        gf_buffer_printf(answer, "task %u is already done\n", id);
        return;
    }
    master->reply.ticket = gf_master_mark(master, index, GF_MARK_CANCELLED);
    apply(master, (struct gf_event){GF_EVENT_MARKED, .task = index});
    gf_buffer_printf(answer, "cancelled task %u\n", id);
}

/* One unknown task refuses the whole request. */
static int cancel(struct gf_master *master, const struct gf_request *request,
                  struct gf_buffer *answer)
{
    const struct plan *plan = &master->plan;
    uint32_t *indices = gf_alloc(plan->last_id + 1, sizeof *indices);
    char *words = gf_strdup(gf_buffer_text(&request->body)), *rest;
    GF_ARRAY(uint32_t) chosen = {0};

    for (uint32_t index = 0; index < plan->ids.count; index++)
        indices[plan->ids.items[index]] = index + 1;
    for (char *word = strtok_r(words, "\n", &rest); word; word = strtok_r(NULL, "\n", &rest)) {
        int64_t index = find_task(plan, indices, word);

        if (index < 0)
            gf_buffer_printf(answer, "no task has the id or name '%s'\n", word);
        else
            GF_PUSH(chosen, (uint32_t)index);
    }

    int status = answer->length ? GF_EXIT_USAGE : GF_EXIT_DONE;

    for (size_t i = 0; i < chosen.count && status == GF_EXIT_DONE; i++)
        cancel_one(master, chosen.items[i], answer);
    free(chosen.items);
    free(words);
    free(indices);
    return status;
}

static int steer(struct gf_master *master, enum gf_verb verb, struct gf_buffer *answer)
{
    const char *text = verb == GF_VERB_PAUSE    ? "paused: running tasks go on, and no more start"
                       : verb == GF_VERB_RESUME ? "resumed"
                                                : "draining: the farm ends when its queue is done";

    if (master->stop_reason) {
        gf_buffer_printf(answer, "the farm is already stopping: %s\n", master->stop_reason);
        return GF_EXIT_UNFINISHED;
    }
    master->paused = verb == GF_VERB_PAUSE;
    master->keep_alive &= verb != GF_VERB_DRAIN;
    gf_buffer_printf(answer, "%s\n", text);
    gf_console_clear(master);
    if (!master->config->quiet)
        gf_say("%s", text);
    return GF_EXIT_DONE;
}

void gf_requests_serve(struct gf_master *master)
{
    const struct gf_request *request = gf_housekeeper_request(master->housekeeper);
    struct reply *reply = &master->reply;

    if (!request)
        return;
    if (!reply->text.length) {
        if (request->verb == GF_VERB_ADD)
            reply->status = add(master, request, &reply->text);
        else if (request->verb == GF_VERB_CANCEL)
            reply->status = cancel(master, request, &reply->text);
        else
            reply->status = steer(master, request->verb, &reply->text);
    }
    if (gf_journal_written(master->journal) < reply->ticket) {
        if (!master->broken)
            return;
        reply->status = GF_EXIT_BROKEN;
        gf_buffer_add_text(&reply->text,
                           "but the journal cannot be written, so this may be lost\n");
    }
    gf_housekeeper_answer(master->housekeeper, reply->status, gf_buffer_text(&reply->text));
    gf_buffer_clear(&reply->text);
}
