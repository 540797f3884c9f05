/* patterns.h - finds, for many shell patterns at once, those that a name matches. */
#ifndef GPUFARM_TASKFILE_PATTERNS_H
#define GPUFARM_TASKFILE_PATTERNS_H

#include <stdbool.h>

#include "gpufarm/base/map.h"

/* Zero is empty. */
struct gf_patterns {
    GF_ARRAY(struct gf_pattern) all;
    GF_ARRAY(struct gf_pattern_shape) shapes;
    struct gf_map last_alike;
};

/* Patterns are numbered from 1, as they are added. */
typedef GF_ARRAY(uint32_t) gf_pattern_numbers;

/* Borrows 'text', and returns its number. */
uint32_t gf_patterns_add(struct gf_patterns *patterns, const char *text);

/* Replaces the contents of 'found'. */
void gf_patterns_match(const struct gf_patterns *patterns, const char *name,
                       gf_pattern_numbers *found);

void gf_patterns_free(struct gf_patterns *patterns);

#endif
