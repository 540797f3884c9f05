#include "gpufarm/base/map.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

struct __attribute__((packed)) gf_map_entry {
    uint64_t key;
    uint32_t value;
};

uint64_t gf_hash(const void *bytes, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}

uint64_t gf_hash_text(const char *text, uint64_t seed)
{
    return gf_hash(text, strlen(text), seed);
}

/* The key's entry, or the empty one where it belongs. */
static struct gf_map_entry *find(const struct gf_map *map, uint64_t key)
{
    size_t at = key * UINT64_C(0x9e3779b97f4a7c15) >> 32;

    for (;; at++) {
        struct gf_map_entry *entry = &map->entries[at & (map->capacity - 1)];

        if (!entry->value || entry->key == key)
            return entry;
    }
}

static void grow(struct gf_map *map)
{
    struct gf_map old = *map;

    map->capacity = GF_MAX(old.capacity * 2, 64);
    map->entries = gf_alloc(map->capacity, sizeof *map->entries);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].value)
            *find(map, old.entries[i].key) = old.entries[i];
    free(old.entries);
}

uint32_t gf_map_get(const struct gf_map *map, uint64_t key)
{
    return map->count ? find(map, key)->value : 0;
}

void gf_map_put(struct gf_map *map, uint64_t key, uint32_t value)
{
    if (map->count >= map->capacity / 4 * 3)
        grow(map);

    struct gf_map_entry *entry = find(map, key);

    map->count += !entry->value;
    *entry = (struct gf_map_entry){key, value};
}

void gf_map_free(struct gf_map *map)
{
    free(map->entries);
    *map = (struct gf_map){0};
}

uint32_t gf_strings_add(struct gf_strings *strings, const char *text)
{
    if (!text)
        return 0;

    size_t length = strlen(text);
    uint64_t key = gf_hash(text, length, 0);
    uint32_t number;

    for (; (number = gf_map_get(&strings->numbers, key)); key++)
        if (strcmp(gf_strings_get(strings, number), text) == 0)
            return number;
    GF_PUSH(strings->texts, gf_arena_copy(&strings->arena, text, length));
    gf_map_put(&strings->numbers, key, strings->texts.count);
    return strings->texts.count;
}

const char *gf_strings_get(const struct gf_strings *strings, uint32_t number)
{
    return number ? strings->texts.items[number - 1] : NULL;
}

const char *gf_strings_keep(struct gf_strings *strings, const char *text)
{
    return gf_strings_get(strings, gf_strings_add(strings, text));
}

void gf_strings_free(struct gf_strings *strings)
{
    gf_map_free(&strings->numbers);
    gf_arena_free(&strings->arena);
    free(strings->texts.items);
    *strings = (struct gf_strings){0};
}
