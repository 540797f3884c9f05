/* Hashes programs and scripts, reading each again only when it may have changed. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/map.h"
#include "gpufarm/tasks/files.h"
#include "gpufarm/tasks/scripts.h"

#define HASH_DIGITS 16

/* Each block's hash seeds the next, so this size is part of the journal's format. */
#define BLOCK_BYTES 65536

/* Lustre keeps whole seconds, so a second change this soon may leave a file's times as they are. */
#define SETTLING_US (2 * GF_SECOND)

/* A larger file takes longer than a clock tick to write, and too long to read at every start. */
#define MAX_REREAD_BYTES (1 << 20)

struct gf_script_cache {
    struct gf_map numbers; /* from a file's identity, size and times to its place in 'hashes' */
    GF_ARRAY(uint64_t) hashes;
    struct gf_buffer path;
    char block[BLOCK_BYTES];
};

struct gf_script_cache *gf_script_cache_create(void)
{
    return gf_alloc(1, sizeof(struct gf_script_cache));
}

void gf_script_cache_destroy(struct gf_script_cache *cache)
{
    if (!cache)
        return;
    gf_map_free(&cache->numbers);
    gf_buffer_free(&cache->path);
    free(cache->hashes.items);
    free(cache);
}

static bool read_hash(struct gf_script_cache *cache, uint64_t *hash)
{
    int fd = open(cache->path.data, O_RDONLY | O_CLOEXEC);
    size_t filled = 0;
    ssize_t size;

    if (fd < 0)
        return false;
    *hash = 0;
    do {
        size = TEMP_FAILURE_RETRY(read(fd, cache->block + filled, BLOCK_BYTES - filled));
        filled += GF_MAX(size, 0);
        if (filled == BLOCK_BYTES || size == 0) {
            *hash = gf_hash(cache->block, filled, *hash);
            filled = 0;
        }
    } while (size > 0);
    close(fd);
    return size == 0;
}

static bool hash_file(struct gf_script_cache *cache, const char *path, size_t length,
                      uint64_t *hash)
{
    struct stat file;

    gf_buffer_clear(&cache->path);
    gf_buffer_add(&cache->path, path, length);
    if (stat(cache->path.data, &file) < 0 || !S_ISREG(file.st_mode))
        return false;

    uint64_t key = gf_file_key(&file);
    uint32_t number = gf_map_get(&cache->numbers, key);

    if (number) {
        *hash = cache->hashes.items[number - 1];
        return true;
    }

    bool settled = gf_file_is_settled(&file);

    if (!read_hash(cache, hash))
        return false;
    if (settled || file.st_size > MAX_REREAD_BYTES) {
        GF_PUSH(cache->hashes, *hash);
        gf_map_put(&cache->numbers, key, cache->hashes.count);
    }
    return true;
}

static void add_line(struct gf_buffer *out, const char *text, size_t length)
{
    gf_buffer_add(out, text, length);
    gf_buffer_add_char(out, '\n');
}

static bool add_version(struct gf_script_cache *cache, const char *path, size_t length,
                        struct gf_buffer *versions)
{
    uint64_t hash;

    if (!hash_file(cache, path, length, &hash))
        return false;
    gf_buffer_printf(versions, "%016" PRIx64 " ", hash);
    add_line(versions, path, length);
    return true;
}

void gf_scripts_hash(struct gf_script_cache *cache, const char *paths, struct gf_buffer *versions)
{
    for (size_t length; *paths; paths += length + (paths[length] == '\n')) {
        length = strcspn(paths, "\n");
        add_version(cache, paths, length, versions);
    }
}

bool gf_scripts_compare(struct gf_script_cache *cache, const char *recorded,
                        struct gf_buffer *current, struct gf_buffer *changed)
{
    size_t changed_before = changed->length;

    for (size_t length; *recorded; recorded += length + (recorded[length] == '\n')) {
        size_t start = current->length, skipped = HASH_DIGITS + 1;

        length = strcspn(recorded, "\n");
        if (length <= skipped || !add_version(cache, recorded + skipped, length - skipped, current))
            add_line(current, recorded, length);
        else if (memcmp(current->data + start, recorded, HASH_DIGITS) != 0)
            add_line(changed, recorded + skipped, length - skipped);
    }
    return changed->length > changed_before;
}
