/* identity.h - tasks' keys. Journals store them, so the way they are made must never change.
 * A key leaves out whatever may belong to the job. What turns out to be the user's own after all
 * goes into the task's traits instead. */
#ifndef GPUFARM_TASKFILE_IDENTITY_H
#define GPUFARM_TASKFILE_IDENTITY_H

#include "gpufarm/base/map.h"
#include "gpufarm/tasks/task.h"

struct gf_words;

struct gf_identity {
    uint64_t origin;
    struct gf_map variables; /* from a name's hash to its place in 'values' plus one */
    GF_ARRAY(struct gf_hashes) values;
};

/* Notes the hashes of this process's variables. */
void gf_identity_init(struct gf_identity *identity, const char *origin);
void gf_identity_free(struct gf_identity *identity);

/* The key of the first of any twins. 'words' are those of its command. Sets '*variables' to the
 * trait of that name. A barrier needs neither. */
uint64_t gf_identity_of(const struct gf_identity *identity, const struct gf_task *task,
                        const struct gf_words *words, uint32_t *variables);

/* The key of the twin with this serial number, from 0. */
uint64_t gf_twin_key(uint64_t key, size_t serial);

#endif
