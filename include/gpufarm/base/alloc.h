/* alloc.h - allocation that never returns NULL: exhausted memory ends the process. */
#ifndef GPUFARM_ALLOC_H
#define GPUFARM_ALLOC_H

#include <stddef.h>

#define GF_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define GF_MIN(a, b) ((a) < (b) ? (a) : (b))
#define GF_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Zeroed. */
void *gf_alloc(size_t count, size_t size);
void *gf_realloc(void *memory, size_t size);
char *gf_strdup(const char *text);
char *gf_strdup_or_null(const char *text); /* NULL stays NULL */
char *gf_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For a local pointer or GF_ARRAY, which is freed when its scope ends. Initialise it where it is
 * declared. Every GF_AUTO_ cleanup keeps errno. */
#define GF_AUTO_FREE __attribute__((cleanup(gf_free_variable)))
void gf_free_variable(void *address);

/* A growing array. Zero is empty; free(items) releases it. Growth moves the items. */
#define GF_ARRAY(type)                                                                             \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

#define GF_RESERVE(array, total)                                                                   \
    ((array).items = gf_reserve((array).items, &(array).capacity, (total), sizeof *(array).items))

/* Appends a value, which must not read 'array.count'. */
#define GF_PUSH(array, ...)                                                                        \
    (GF_RESERVE(array, (array).count + 1), (array).items[(array).count++] = (__VA_ARGS__))

#define GF_DROP_FIRST(array, dropped)                                                              \
    gf_drop_first((array).items, &(array).count, (dropped), sizeof *(array).items)

void gf_drop_first(void *items, size_t *count, size_t dropped, size_t size);
void *gf_reserve(void *items, size_t *capacity, size_t total, size_t size);

/* Many small objects that never move and are freed together. Zero is empty. */
struct gf_arena {
    struct gf_arena_block *newest;
    size_t used;
};

/* Not zeroed; aligned for any of the project's records. */
void *gf_arena_alloc(struct gf_arena *arena, size_t size);

/* Copies 'length' bytes and terminates them. */
char *gf_arena_copy(struct gf_arena *arena, const char *text, size_t length);

/* Forgets every object but keeps a block for reuse. */
void gf_arena_reset(struct gf_arena *arena);
void gf_arena_free(struct gf_arena *arena);

#define GF_AUTO_ARENA(name) __attribute__((cleanup(gf_arena_free))) struct gf_arena name = {0}

#endif
