/* uses.h - sums up a task's notes: one use for each of the user's files. */
#ifndef GPUFARM_OBSERVE_USES_H
#define GPUFARM_OBSERVE_USES_H

#include <stdint.h>

struct gf_notes;
struct gf_traced;

/* 'dir' is the task's own, or NULL. It looks at the files that the task may have changed. */
void gf_uses_find(const struct gf_notes *notes, const char *dir, int64_t start_unix_us,
                  struct gf_traced *traced);

#endif
