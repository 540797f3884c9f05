/* identity.h - tasks' keys. Journals store them, so the way they are made must never change. */
#ifndef GPUFARM_TASKFILE_IDENTITY_H
#define GPUFARM_TASKFILE_IDENTITY_H

#include "gpufarm/base/map.h"
#include "gpufarm/tasks/task.h"

struct gf_words;

struct gf_identity {
    uint64_t origin;
    struct gf_map variables; /* from a name's hash to its place in 'values' plus one */
    GF_ARRAY(uint64_t) values;
};

/* Notes the hashes of this process's variables, except those that change with every job. */
void gf_identity_init(struct gf_identity *identity, const char *origin);
void gf_identity_free(struct gf_identity *identity);

/* The key of the first of any identical tasks. 'words' are those of its command. */
uint64_t gf_identity_of(const struct gf_identity *identity, const struct gf_task *task,
                        const struct gf_words *words);

/* Gives each later occurrence of a key one of its own. */
void gf_number_repeats(struct gf_task *tasks, size_t count);

#endif
