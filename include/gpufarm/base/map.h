/* map.h - hashing, and compact tables for millions of entries. */
#ifndef GPUFARM_MAP_H
#define GPUFARM_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gpufarm/base/alloc.h"

/* XXH3. Journals store these values, so the function must never change.
 * A seed is 0 or another hash: short texts collide under seeds that are close together. */
uint64_t gf_hash(const void *bytes, size_t size, uint64_t seed);
uint64_t gf_hash_text(const char *text, uint64_t seed);

/* From a hash to a non-zero number. Zero is empty. */
struct gf_map {
    struct gf_map_entry *entries;
    size_t count;
    size_t capacity;
};

/* Returns 0 for an absent key. */
uint32_t gf_map_get(const struct gf_map *map, uint64_t key);
void gf_map_put(struct gf_map *map, uint64_t key, uint32_t value);
void gf_map_free(struct gf_map *map);

/* Keeps one copy of each distinct string, numbered from 1. Zero is empty. */
struct gf_strings {
    struct gf_map numbers;
    struct gf_arena arena;
    GF_ARRAY(const char *) texts;
};

/* NULL is number 0, in both directions. */
uint32_t gf_strings_add(struct gf_strings *strings, const char *text);
const char *gf_strings_get(const struct gf_strings *strings, uint32_t number);
const char *gf_strings_keep(struct gf_strings *strings, const char *text); /* both in turn */
void gf_strings_free(struct gf_strings *strings);

#endif
