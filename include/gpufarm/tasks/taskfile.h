/* taskfile.h - reads task files, and finds their mistakes before anything runs.
 * It owns the list of tasks. A source is added whole or not at all. */
#ifndef GPUFARM_TASKFILE_H
#define GPUFARM_TASKFILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gpufarm/tasks/task.h"

struct gf_buffer;
struct gf_error;
struct gf_past_tasks;
struct gf_taskfile;

/* Says whether a task could ever run here. Returns 0, or -1 with the cause in 'err'. */
typedef int gf_task_check(void *context, const struct gf_task_options *options,
                          struct gf_error *err);

struct gf_taskfile_settings {
    struct gf_task_options defaults;
    const char *origin;   /* stands for the starting directory in the tasks' keys */
    gf_task_check *check; /* may be NULL; not asked again about the same options */
    void *check_context;
};

/* Copies 'settings'. The variables that lines name are read from this process's environment. */
struct gf_taskfile *gf_taskfile_create(const struct gf_taskfile_settings *settings);

/* Accepts NULL. */
void gf_taskfile_destroy(struct gf_taskfile *file);

/* Both append tasks, and return 0; or -1 with nothing appended and every problem added to
 * 'problems' as a "file:line: cause" line of printable text.
 *
 * gf_taskfile_read reads source 0, the task file; "-" is stdin. gf_taskfile_add reads a later
 * source, which starts from the settings' defaults, has barriers of its own and may wait for
 * earlier sources' names. Its keys depend on 'source', not on the other sources' lines.
 * With 'past', which may be NULL, twins get the keys that they have in the journal. */
int gf_taskfile_read(struct gf_taskfile *file, const char *path, const struct gf_past_tasks *past,
                     struct gf_buffer *problems);
int gf_taskfile_add(struct gf_taskfile *file, uint32_t source, const char *name, const char *text,
                    size_t size, const struct gf_past_tasks *past, struct gf_buffer *problems);

/* Asks bash about an addition's lines, and returns likewise. gf_taskfile_add does not, since a
 * running farm must not wait for bash: whoever sends the addition calls this first. */
int gf_taskfile_check_syntax(const char *name, const char *text, size_t size,
                             struct gf_buffer *problems);

/* Adds a source that was accepted earlier. The task file may have changed since, so a task that
 * waits for a name that has gone is marked as orphaned instead of being refused. */
int gf_taskfile_restore(struct gf_taskfile *file, uint32_t source, const char *name,
                        const char *text, const struct gf_past_tasks *past,
                        struct gf_buffer *problems);

/* Lasts as long as 'file'. Appending moves the arrays, but no string or options. */
const struct gf_task_list *gf_taskfile_list(const struct gf_taskfile *file);

/* Between sources: appends all of these, unless they would make a cycle. Returns whether it did. */
bool gf_taskfile_add_edges(struct gf_taskfile *file, const struct gf_edge *edges, size_t count);

/* The index of the task with this name, or -1. */
int64_t gf_taskfile_find(struct gf_taskfile *file, const char *name);

/* Whether a word that is no task's name is taken as a pattern for names. */
bool gf_is_name_pattern(const char *word);

/* Lets another task have the name of this one, which has left the run. */
void gf_taskfile_forget_name(struct gf_taskfile *file, uint32_t task);

/* Appends a sentence if the task seems to ask for a card or port that is not its own, as with
 * --device cuda:1, and returns whether it did. Only the program knows, so this is no refusal. */
bool gf_task_doubt(const struct gf_task *task, struct gf_buffer *out);

#endif
