/* sources.h - what timings were made from: the lists of files and packages that attempts have. */
#ifndef GPUFARM_REPORT_SOURCES_H
#define GPUFARM_REPORT_SOURCES_H

#include "gpufarm/tasks/lists.h"
#include "snapshot.h"

/* Walks a list and the sets that it names. */
struct gf_entries {
    const struct gf_snapshot *run;
    const char *list;
    const char *set;
    struct gf_list_line line;
};

/* 'list' is a number in the run's strings. */
struct gf_entries gf_entries_of(const struct gf_snapshot *run, uint32_t list);

bool gf_next_entry(struct gf_entries *entries);

/* The same, past the lines of a list of inputs that stand for no version of a file. */
bool gf_next_version(struct gf_entries *entries);

/* A set's lines, as a number in the run's strings; 0 if its record was lost. */
uint32_t gf_set_of(const struct gf_snapshot *run, uint64_t digest);

/* Whether several attempts have it among their inputs or packages. False for digest 0. */
bool gf_is_shared(const struct gf_snapshot *run, uint64_t digest);

/* Takes note of a set's record, and of an attempt's list that may name some. */
void gf_take_set(struct gf_snapshot *run, const char *lines);
void gf_count_set_uses(struct gf_snapshot *run, const char *list);

/* Whether a file is in both lists with different versions. */
bool gf_lists_conflict(const struct gf_snapshot *run, uint32_t a, uint32_t b);

/* One version of a file or package that a timing was made from. */
struct gf_version {
    const char *path;
    const char *hash;
};

struct gf_versions {
    GF_ARRAY(struct gf_version) list; /* by path and hash, each once */
    struct gf_strings strings;
};

/* Those in one of the timings' lists. 'versions' starts zeroed. */
void gf_list_versions(struct gf_versions *versions, const struct gf_snapshot *run,
                      enum gf_attempt_text text);

#endif
