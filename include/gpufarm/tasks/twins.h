/* twins.h - tells apart tasks that have the same command and directory.
 * Such twins' keys differ only by a serial number. Each twin gets the number of the journal's task
 * that it resembles most, or else an unused one. An unedited file always gets the same keys. */
#ifndef GPUFARM_TWINS_H
#define GPUFARM_TWINS_H

#include "gpufarm/tasks/task.h"

struct gf_past_tasks;

/* Whether the journal has, or once had, a task with this key. */
typedef bool gf_key_check(void *context, uint64_t key);

struct gf_past_tasks *gf_past_tasks_create(gf_key_check *is_known, void *context);

/* Accepts NULL. */
void gf_past_tasks_destroy(struct gf_past_tasks *past);

/* Takes each of the journal's task records, oldest first. */
void gf_past_tasks_note(struct gf_past_tasks *past, uint64_t key, const char *name,
                        const char *tags, struct gf_task_traits traits);

/* Makes the keys of one source's tasks unique. New notes go into 'arena'. 'past' may be NULL. */
void gf_number_twins(struct gf_task *tasks, size_t count, const struct gf_past_tasks *past,
                     struct gf_arena *arena);

#endif
