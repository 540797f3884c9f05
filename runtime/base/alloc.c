#include "gpufarm/base/alloc.h"

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/exit.h"

#define BLOCK_BYTES ((size_t)256 * 1024)

struct gf_arena_block {
    struct gf_arena_block *older;
    size_t size;
    char bytes[];
};

static void *checked(void *memory)
{
    if (!memory) {
        fprintf(stderr, "%s: out of memory\n", program_invocation_short_name);
        _exit(GF_EXIT_BROKEN);
    }
    return memory;
}

void *gf_alloc(size_t count, size_t size)
{
    return checked(calloc(GF_MAX(count, 1), size));
}

void *gf_realloc(void *memory, size_t size)
{
    return checked(realloc(memory, GF_MAX(size, 1)));
}

void gf_free_variable(void *address)
{
    int cause = errno;

    free(*(void **)address);
    errno = cause;
}

char *gf_strdup(const char *text)
{
    return checked(strdup(text));
}

char *gf_strdup_or_null(const char *text)
{
    return text ? gf_strdup(text) : NULL;
}

char *gf_format(const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return checked(length < 0 ? NULL : text);
}

void *gf_reserve(void *items, size_t *capacity, size_t total, size_t size)
{
    if (total <= *capacity)
        return items;
    *capacity = GF_MAX(total, *capacity * 2 + 4);
    return gf_realloc(items, *capacity * size);
}

void gf_drop_first(void *items, size_t *count, size_t dropped, size_t size)
{
    *count -= dropped;
    if (dropped)
        memmove(items, (char *)items + dropped * size, *count * size);
}

static void *take(struct gf_arena *arena, size_t size, size_t alignment)
{
    size_t start = (arena->used + alignment - 1) & ~(alignment - 1);

    if (!arena->newest || start + size > arena->newest->size) {
        size_t block_size = GF_MAX(size, BLOCK_BYTES);
        struct gf_arena_block *block = gf_realloc(NULL, sizeof *block + block_size);

        block->older = arena->newest;
        block->size = block_size;
        arena->newest = block;
        start = 0;
    }
    arena->used = start + size;
    return arena->newest->bytes + start;
}

void *gf_arena_alloc(struct gf_arena *arena, size_t size)
{
    return take(arena, size, sizeof(uint64_t));
}

char *gf_arena_copy(struct gf_arena *arena, const char *text, size_t length)
{
    char *copy = take(arena, length + 1, 1);

    memcpy(copy, text, length);
    copy[length] = '\0';
    return copy;
}

void gf_arena_reset(struct gf_arena *arena)
{
    while (arena->newest && arena->newest->older) {
        struct gf_arena_block *block = arena->newest;

        arena->newest = block->older;
        gf_free_variable(&block);
    }
    arena->used = 0;
}

void gf_arena_free(struct gf_arena *arena)
{
    gf_arena_reset(arena);
    gf_free_variable(&arena->newest);
    arena->newest = NULL;
}
