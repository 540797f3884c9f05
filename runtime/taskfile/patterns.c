/* A sweep may have a pattern for each of its groups, such as train_17_*. Each is filed under its
 * literal start and end, so that a name is tried only against those that it shares them with. */
#include "patterns.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

struct gf_pattern {
    const char *text;
    uint32_t previous; /* with the same start and end, or 0 */
};

/* The lengths of a start and an end. */
struct gf_pattern_shape {
    size_t start, end;
};

static uint64_t key_of(const char *text, size_t length, struct gf_pattern_shape shape)
{
    uint64_t key = gf_hash(text, shape.start, gf_hash(&shape, sizeof shape, 0));

    return gf_hash(text + length - shape.end, shape.end, key);
}

uint32_t gf_patterns_add(struct gf_patterns *patterns, const char *text)
{
    struct gf_pattern_shape shape = {.start = strcspn(text, "*?[\\")};
    size_t length = strlen(text), known = 0;

    while (shape.start + shape.end < length && !strchr("*?[]\\", text[length - 1 - shape.end]))
        shape.end++;
    while (known < patterns->shapes.count &&
           memcmp(&patterns->shapes.items[known], &shape, sizeof shape) != 0)
        known++;
    if (known == patterns->shapes.count)
        GF_PUSH(patterns->shapes, shape);

    uint64_t key = key_of(text, length, shape);

    GF_PUSH(patterns->all, (struct gf_pattern){text, gf_map_get(&patterns->last_alike, key)});
    gf_map_put(&patterns->last_alike, key, patterns->all.count);
    return patterns->all.count;
}

void gf_patterns_match(const struct gf_patterns *patterns, const char *name,
                       gf_pattern_numbers *found)
{
    size_t length = strlen(name);

    found->count = 0;
    for (size_t i = 0; i < patterns->shapes.count; i++) {
        struct gf_pattern_shape shape = patterns->shapes.items[i];

        if (shape.start + shape.end > length)
            continue;
        for (uint32_t number = gf_map_get(&patterns->last_alike, key_of(name, length, shape));
             number; number = patterns->all.items[number - 1].previous)
            if (fnmatch(patterns->all.items[number - 1].text, name, 0) == 0)
                GF_PUSH(*found, number);
    }
}

void gf_patterns_free(struct gf_patterns *patterns)
{
    free(patterns->all.items);
    free(patterns->shapes.items);
    gf_map_free(&patterns->last_alike);
}
