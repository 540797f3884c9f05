#include "notes.h"

#include <stdlib.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/attempt.h"
#include "gpufarm/tasks/task.h"

#define MAX_TASKS_SHOWN 5
#define COMMAND_WIDTH 70

enum kind { WRONG_CARD, WRONG_CORES, LEFTOVERS, KINDS };

static const struct {
    const char *finding;
    const char *remedy;
} wording[KINDS] = {
    [WRONG_CARD] = {"used a card that was not theirs",
                    "do not set CUDA_VISIBLE_DEVICES or the like in a task: its own cards are "
                    "devices 0, 1 and so on"},
    [WRONG_CORES] = {"ran on cores that were not theirs",
                     "remove the pinning (--bind-to, taskset, numactl, -pin on): a task is "
                     "already bound"},
    [LEFTOVERS] = {"left processes behind, which were ended",
                   "if their work is needed, run them in the foreground"},
};

struct note {
    size_t attempts;
    struct gf_buffer lines;
};

struct gf_notes {
    struct note of_kind[KINDS];
};

struct gf_notes *gf_notes_create(void)
{
    return gf_alloc(1, sizeof(struct gf_notes));
}

void gf_notes_destroy(struct gf_notes *notes)
{
    for (int kind = 0; notes && kind < KINDS; kind++)
        gf_buffer_free(&notes->of_kind[kind].lines);
    free(notes);
}

static void add(struct note *note, const char *source, const struct gf_task *task,
                const char *detail)
{
    if (++note->attempts > MAX_TASKS_SHOWN)
        return;
    gf_buffer_printf(&note->lines, "\n  %s:%u: ", source, task->line);
    if (detail) {
        gf_add_excerpt(&note->lines, detail, COMMAND_WIDTH);
        gf_buffer_add_text(&note->lines, ", left by: ");
    }
    gf_add_excerpt(&note->lines, task->command, COMMAND_WIDTH);
}

void gf_notes_add(struct gf_notes *notes, const char *source, const struct gf_task *task,
                  const struct gf_attempt *attempt, const char *leftovers)
{
    if (attempt->flags & GF_FLAG_WRONG_CARD)
        add(&notes->of_kind[WRONG_CARD], source, task, NULL);
    if (attempt->flags & GF_FLAG_WRONG_CORES)
        add(&notes->of_kind[WRONG_CORES], source, task, NULL);
    if (leftovers)
        add(&notes->of_kind[LEFTOVERS], source, task, leftovers);
}

void gf_notes_print(const struct gf_notes *notes, bool quiet, struct gf_buffer *out)
{
    for (int kind = 0; kind < KINDS; kind++) {
        const struct note *note = &notes->of_kind[kind];

        if (!note->attempts || (quiet && kind != WRONG_CARD))
            continue;
        gf_buffer_printf(out, "\ntasks that %s:%s", wording[kind].finding, note->lines.data);
        if (note->attempts > MAX_TASKS_SHOWN)
            gf_buffer_printf(out, "\n  and %zu more", note->attempts - MAX_TASKS_SHOWN);
        gf_buffer_printf(out, "\n  remedy: %s", wording[kind].remedy);
    }
}
