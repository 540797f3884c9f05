/* changes.h - which of the files that results were made from are no longer as they were.
 * Each distinct file, pattern and set is looked at once. */
#ifndef GPUFARM_RESUME_CHANGES_H
#define GPUFARM_RESUME_CHANGES_H

#include "gpufarm/run/run.h"

#define GF_MAX_NAMED_CHANGES 4

struct gf_changes;
struct gf_strings;
struct gf_writers;

enum gf_change_kind { GF_FILE_CHANGED, GF_FILE_GONE, GF_FILE_NEW, GF_CHANGE_KINDS };

struct gf_changed {
    uint32_t count;
    bool is_forgiven; /* something else differs too, by the run's own doing */
    uint32_t first[GF_MAX_NAMED_CHANGES];
};

/* With 'after_tasks', tasks have run since the files were last looked at. Then a file that is gone
 * was tidied away, and one that tasks append to has merely grown. Borrows both. */
struct gf_changes *gf_changes_create(struct gf_run *run, const struct gf_writers *writers,
                                     bool after_tasks);
void gf_changes_destroy(struct gf_changes *changes);

/* 'sources' is a task's. Nothing has changed in those that were not wanted before a look. */
void gf_changes_want(struct gf_changes *changes, uint32_t sources);
void gf_changes_look(struct gf_changes *changes);
struct gf_changed gf_changes_of(struct gf_changes *changes, uint32_t sources);

/* For a number in 'first'. */
const char *gf_change_path(const struct gf_changes *changes, uint32_t change);
enum gf_change_kind gf_change_kind(uint32_t change);

/* The same lists with today's versions, until the next call. It records the sets that they name. */
struct gf_sources gf_changes_accept(struct gf_changes *changes, uint32_t sources);

/* Among those asked about: the items of inputs= that covered no file, and still cover none. */
const struct gf_strings *gf_changes_idle_patterns(const struct gf_changes *changes);

#endif
