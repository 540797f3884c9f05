/* selector.h - TASKS, as --only, --redo, --foreground and gpufarm-ctl cancel take it: ids, ranges
 * of ids, names, name patterns, tag.KEY=VALUE and "failed", between commas or newlines.
 * A word that is some task's name means that task alone. */
#ifndef GPUFARM_SELECTOR_H
#define GPUFARM_SELECTOR_H

#include <stdbool.h>
#include <stdint.h>

struct gf_error;
struct gf_selector;
struct gf_work;

struct gf_selector *gf_selector_create(const char *text);

/* Accepts NULL. */
void gf_selector_destroy(struct gf_selector *selector);

/* Whether a word means the task at this index of the list, which has its id. */
bool gf_selector_matches(struct gf_selector *selector, const struct gf_work *work, uint32_t index);

/* Returns 0 if every word has matched some task; or -1, with those that have not in 'err'. */
int gf_selector_check(const struct gf_selector *selector, struct gf_error *err);

#endif
