/* inventory.h - records what each task was made from, behind its back.
 * A thread looks at the files of the running task, and of all that have ended meanwhile, so a slow
 * disk delays neither a timing nor the next task. It sends the agent a GF_LOGGED for each success.
 * A task that names no file and leaves no trace never reaches it. */
#ifndef GPUFARM_INVENTORY_H
#define GPUFARM_INVENTORY_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct gf_env;
struct gf_inventory;
struct gf_message;

struct gf_inventory *gf_inventory_create(FILE *agent);

/* Before the first task. 'hashes' is a path for gf_files_share_hashes. Borrows 'run_dir'. */
void gf_inventory_place(struct gf_inventory *inventory, const char *run_dir, const char *hashes);

/* Just before a task starts. Returns the trace for it to fill. 'scripts' is what gf_scripts_named
 * found, and is borrowed until the task's end. */
struct gf_trace *gf_inventory_begin(struct gf_inventory *inventory, const struct gf_message *order,
                                    const struct gf_env *env, const char *scripts);

/* While it runs. Does what is due, and returns when the next thing is. */
int64_t gf_inventory_tend(struct gf_inventory *inventory, int64_t now_us);

/* Whether a success would have anything to record. */
bool gf_inventory_has_files(const struct gf_inventory *inventory);

/* For a task that did not succeed: the list of its scripts until the next task, or NULL. */
const char *gf_inventory_scripts(struct gf_inventory *inventory);

/* The task's end has been reported. Unless 'pending_lease' is 0, a GF_LOGGED is owed for it. */
void gf_inventory_end(struct gf_inventory *inventory, uint64_t pending_lease);

/* Waits until nothing is owed. */
void gf_inventory_finish(struct gf_inventory *inventory);

#endif
