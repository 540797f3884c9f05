#include "requests.h"

#include <string.h>

#include "gpufarm/base/units.h"
#include "gpufarm/farm/selector.h"
#include "gpufarm/run/journal.h"
#include "housekeeper.h"
#include "stopping.h"

enum { NOT_YET = -1 };

/* The id of the task that sent a request, or 0 if it came from outside this farm. */
static uint32_t sender_of(const struct gf_farm *farm, const struct gf_request *request)
{
    size_t count;
    const struct gf_run_session *sessions = gf_run_sessions(farm->work->run, &count);
    const char *token = sessions[count - 1].token, *sender = gf_buffer_text(&request->sender);
    int id = 0;

    if (gf_starts_with(sender, token) && sender[strlen(token)] == ' ')
        gf_parse_int(sender + strlen(token) + 1, 1, (int)gf_run_last_id(farm->work->run), &id,
                     &(struct gf_error){0});
    return id;
}

/* Fills in the sender's attempt. Returns false while a withdrawn task is still being stopped: the
 * addition may list it again, and it must not then run twice at once. */
static bool may_add(const struct gf_farm *farm, struct gf_addition_record *addition)
{
    size_t cursor = 0;

    addition->attempt = gf_run_task(farm->work->run, addition->parent)->attempts;
    for (const struct gf_lease *lease;
         addition->parent && (lease = gf_scheduler_next_lease(farm->sched, &cursor));) {
        uint32_t id = farm->work->ids.items[lease->task];

        if (!gf_run_task(farm->work->run, id)->listing)
            return false;
        if (id == addition->parent)
            addition->attempt = lease->attempt;
    }
    return true;
}

static int add(const struct gf_farm *farm, int64_t now_us, const struct gf_request *request,
               struct gf_buffer *answer)
{
    const struct gf_work *work = farm->work;
    struct gf_addition_record addition = {.name = gf_buffer_text(&request->name),
                                          .text = gf_buffer_text(&request->body),
                                          .parent = sender_of(farm, request)};
    size_t tasks = work->task_count, runs = work->runs;
    uint32_t last_id = gf_run_last_id(work->run);
    GF_AUTO_FREE gf_task_indices withdrawn = {0};

    gf_plan_withdraw_waiters(farm->plan, addition.parent, &withdrawn);
    for (size_t i = 0; i < withdrawn.count; i++)
        GF_APPLY(farm, now_us, GF_EVENT_MARKED, .task = withdrawn.items[i]);
    if (!may_add(farm, &addition))
        return NOT_YET;

    int result = gf_plan_add(farm->plan, farm->sched, addition, request->body.length, answer);

    gf_scheduler_extend(farm->sched);
    if (result < 0)
        return GF_EXIT_USAGE;
    tasks = work->task_count - tasks;
    runs = work->runs - runs;
    gf_buffer_printf(answer, "added %zu task%s", tasks, gf_plural(tasks));
    if (tasks && gf_run_last_id(work->run) - last_id == tasks)
        gf_buffer_printf(answer, tasks == 1 ? ": id %u" : ": ids %u-%u", last_id + 1,
                         gf_run_last_id(work->run));
    else if (runs < tasks)
        gf_buffer_printf(answer, ", %zu already finished", tasks - runs);
    gf_buffer_add_text(answer, farm->course->reason ? ", to run when the farm is resumed\n" : "\n");
    return GF_EXIT_DONE;
}

static void cancel_one(const struct gf_farm *farm, int64_t now_us, uint32_t index,
                       struct gf_buffer *answer)
{
    uint32_t id = farm->work->ids.items[index];

    if (gf_run_task(farm->work->run, id)->state == GF_TASK_DONE) {
        gf_buffer_printf(answer, "task %u is already done\n", id);
        return;
    }
    gf_run_mark(farm->work->run, id, GF_MARK_CANCELLED);
    GF_APPLY(farm, now_us, GF_EVENT_MARKED, .task = index);
    gf_buffer_printf(answer, "cancelled task %u\n", id);
}

/* One unknown task refuses the whole request. */
static int cancel(const struct gf_farm *farm, int64_t now_us, const struct gf_request *request,
                  struct gf_buffer *answer)
{
    GF_AUTO_FREE uint32_t *indices = gf_plan_index_ids(farm->plan);
    struct gf_selector *selector = gf_selector_create(gf_buffer_text(&request->body));
    GF_AUTO_FREE gf_task_indices chosen = {0};
    struct gf_error err;

    for (uint32_t id = 1; id <= gf_run_last_id(farm->work->run); id++)
        if (indices[id] && gf_selector_matches(selector, farm->work, indices[id] - 1))
            GF_PUSH(chosen, indices[id] - 1);

    int result = gf_selector_check(selector, &err);

    gf_selector_destroy(selector);
    if (result < 0) {
        gf_buffer_printf(answer, "%s\n", err.text);
        return GF_EXIT_USAGE;
    }
    for (size_t i = 0; i < chosen.count; i++)
        cancel_one(farm, now_us, chosen.items[i], answer);
    return GF_EXIT_DONE;
}

static int steer(const struct gf_farm *farm, enum gf_verb verb, struct gf_buffer *answer)
{
    const char *reason = farm->course->reason;
    const char *text = verb == GF_VERB_PAUSE    ? "paused: running tasks go on, and no more start"
                       : verb == GF_VERB_RESUME ? "resumed"
                                                : "draining: the farm ends when its queue is done";

    if (reason) {
        gf_buffer_printf(answer, "the farm is already stopping: %s\n", reason);
        return GF_EXIT_UNFINISHED;
    }
    gf_stopping_steer(farm->stopping, verb == GF_VERB_PAUSE, verb == GF_VERB_DRAIN);
    gf_buffer_printf(answer, "%s\n", text);
    if (!farm->config->quiet)
        gf_say("%s", text);
    return GF_EXIT_DONE;
}

bool gf_requests_serve(const struct gf_farm *farm, int64_t now_us)
{
    struct gf_exchange *exchange = gf_housekeeper_exchange(farm->housekeeper);

    if (!exchange)
        return true;

    const struct gf_request *request = &exchange->request;
    struct gf_buffer *answer = &exchange->answer; /* empty until it has been carried out */

    if (!answer->length) {
        exchange->status = request->verb == GF_VERB_ADD      ? add(farm, now_us, request, answer)
                           : request->verb == GF_VERB_CANCEL ? cancel(farm, now_us, request, answer)
                                                             : steer(farm, request->verb, answer);
        if (exchange->status == NOT_YET)
            return false;
        if (exchange->status == GF_EXIT_DONE && request->verb <= GF_VERB_CANCEL)
            exchange->ticket = gf_journal_flush(farm->journal);
    }
    if (gf_journal_written(farm->journal) < exchange->ticket) {
        if (!farm->course->broken)
            return false;
        exchange->status = GF_EXIT_BROKEN;
        gf_buffer_add_text(answer, "but the journal cannot be written, so this may be lost\n");
    }
    gf_housekeeper_reply(farm->housekeeper);
    return true;
}
