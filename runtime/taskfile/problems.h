/* problems.h - collects a file's mistakes, which are found in no particular order. */
#ifndef GPUFARM_TASKFILE_PROBLEMS_H
#define GPUFARM_TASKFILE_PROBLEMS_H

#include <stddef.h>
#include <stdint.h>

#include "gpufarm/base/alloc.h"

/* Counted for each kind, so that a million copies of one mistake hide no other. */
#define GF_PROBLEMS_SHOWN 100

struct gf_buffer;

/* Zero is empty. */
struct gf_problems {
    GF_ARRAY(struct gf_problem) shown;
    GF_ARRAY(struct gf_problem_kind) kinds;
};

/* Problems with the same 'format' are of one kind. Line 0 stands for the whole file. */
void gf_problem(struct gf_problems *problems, uint32_t line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same for a finished 'text'. Only the address of 'format' is used. */
void gf_problem_of_kind(struct gf_problems *problems, const char *format, uint32_t line,
                        const char *text);

/* Drops the problems of these lines, for one that covers them all. */
void gf_problems_withdraw(struct gf_problems *problems, uint32_t first_line, uint32_t last_line);

/* Appends them in file order, as "name:line: cause" lines, and frees them. */
void gf_problems_flush(struct gf_problems *problems, const char *name, struct gf_buffer *out);
void gf_problems_free(struct gf_problems *problems);

/* The choice of which 'word' looks like a misspelling, or NULL. */
const char *gf_likely_meant(const char *word, const char *const *choices, size_t count);

#endif
