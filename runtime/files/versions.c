/* Looks at files, and hashes them. */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/system.h"
#include "gpufarm/tasks/files.h"

/* Each block's hash seeds the next, so this size is part of the journal's format. */
#define BLOCK_BYTES 65536

/* A second change this soon may leave a file's times as they are. Lustre keeps whole seconds. */
#define SETTLING_US (20 * GF_MILLISECOND)
#define COARSE_SETTLING_US (2 * GF_SECOND)

/* A larger file takes longer than a clock tick to write, and too long to read at every start. */
#define MAX_REREAD_BYTES (1 << 20)

#define MAX_HASHED_BYTES (INT64_C(16) << 20)
#define MAX_HASHED_TOTAL (INT64_C(256) << 20)

struct entry {
    struct gf_file file;
    int64_t max_hashed_bytes; /* negative unless it is wanted */
};

/* The check is the file's key mixed with the hash, so a place that two have written fits no key. */
struct shared_hash {
    _Atomic uint64_t hash, check;
};

#define SHARED_HASHES (GF_SHARED_HASHES_BYTES / sizeof(struct shared_hash))

struct gf_files {
    struct shared_hash *shared; /* or NULL */
    struct gf_strings paths;
    GF_ARRAY(struct entry) entries; /* by number - 1 */
    GF_ARRAY(uint32_t) wanted;
};

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

uint64_t gf_file_key(const struct stat *file)
{
    uint64_t facts[] = {file->st_dev, file->st_ino, file->st_size, nanoseconds(file->st_mtim),
                        nanoseconds(file->st_ctim)};

    return gf_hash(facts, sizeof facts, 0);
}

bool gf_file_is_settled(const struct stat *file)
{
    return llabs(gf_unix_us() - gf_timespec_us(file->st_ctim)) >
           (file->st_ctim.tv_nsec ? SETTLING_US : COARSE_SETTLING_US);
}

int64_t gf_hashing_limit(size_t count)
{
    return count > GF_MAX_HASHED_FILES
               ? 0
               : GF_MIN(MAX_HASHED_BYTES, MAX_HASHED_TOTAL / GF_MAX((int64_t)count, 1));
}

struct gf_version_text gf_file_version(const struct gf_file *file, int64_t max_hashed_bytes)
{
    struct gf_version_text version;

    if (file->is_hashed && file->size <= max_hashed_bytes)
        snprintf(version.text, sizeof version.text, "%016" PRIx64, file->hash);
    else
        snprintf(version.text, sizeof version.text, "%" PRId64 "@%" PRId64, file->size,
                 file->mtime_ns);
    return version;
}

struct gf_files *gf_files_create(void)
{
    return gf_alloc(1, sizeof(struct gf_files));
}

void gf_files_destroy(struct gf_files *files)
{
    if (!files)
        return;
    if (files->shared)
        munmap(files->shared, GF_SHARED_HASHES_BYTES);
    gf_strings_free(&files->paths);
    free(files->entries.items);
    free(files->wanted.items);
    free(files);
}

void gf_files_share_hashes(struct gf_files *files, const char *path)
{
    GF_AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
    void *table = mmap(NULL, GF_SHARED_HASHES_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    files->shared = table == MAP_FAILED ? NULL : table;
}

uint32_t gf_files_want(struct gf_files *files, const char *path, int64_t max_hashed_bytes)
{
    uint32_t number = gf_strings_add(&files->paths, path);

    if (number > files->entries.count)
        GF_PUSH(files->entries, (struct entry){.max_hashed_bytes = -1});

    struct entry *entry = &files->entries.items[number - 1];

    if (entry->max_hashed_bytes < 0)
        GF_PUSH(files->wanted, number);
    entry->max_hashed_bytes = GF_MAX(entry->max_hashed_bytes, max_hashed_bytes);
    return number;
}

const struct gf_file *gf_files_get(const struct gf_files *files, uint32_t number)
{
    return &files->entries.items[number - 1].file;
}

const struct gf_file *gf_files_find(struct gf_files *files, const char *path)
{
    uint32_t number = gf_strings_add(&files->paths, path);

    assert(number <= files->entries.count);
    return gf_files_get(files, number);
}

const struct gf_strings *gf_files_paths(const struct gf_files *files)
{
    return &files->paths;
}

/* Renews 'facts' afterwards, so that an edit during the reading shows in them. */
static bool read_hash(const char *path, uint64_t *hash, struct stat *facts)
{
    GF_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char block[BLOCK_BYTES];
    size_t filled = 0;
    ssize_t size;

    if (fd < 0)
        return false;
    do {
        size = TEMP_FAILURE_RETRY(read(fd, block + filled, BLOCK_BYTES - filled));
        filled += GF_MAX(size, 0);
        if (filled == BLOCK_BYTES || size == 0) {
            *hash = gf_hash(block, filled, *hash);
            filled = 0;
        }
    } while (size > 0);
    return size == 0 && fstat(fd, facts) == 0;
}

static bool find_hash(struct shared_hash *table, const char *path, struct gf_file *file,
                      struct stat *facts)
{
    uint64_t key = gf_file_key(facts);
    struct shared_hash *place = table && file->is_settled ? &table[key % SHARED_HASHES] : NULL;

    if (place && ((file->hash = place->hash) ^ place->check) == key)
        return true;
    file->hash = 0;
    if (!read_hash(path, &file->hash, facts))
        return false;
    if (place && gf_file_key(facts) == key) {
        place->hash = file->hash;
        place->check = file->hash ^ key;
    }
    return true;
}

static struct gf_file look_at(struct shared_hash *table, const char *path,
                              const struct entry *entry)
{
    const struct gf_file *known = &entry->file;
    struct stat facts;

    if (stat(path, &facts) < 0)
        return (struct gf_file){.is_gone = errno == ENOENT || errno == ENOTDIR};
    if (!S_ISREG(facts.st_mode))
        return (struct gf_file){0};
    if (known->is_hashed && known->is_settled && known->key == gf_file_key(&facts))
        return *known;

    struct gf_file file = {.exists = true};

    file.is_settled = gf_file_is_settled(&facts) || facts.st_size > MAX_REREAD_BYTES;
    file.is_hashed = entry->max_hashed_bytes && facts.st_size <= entry->max_hashed_bytes &&
                     find_hash(table, path, &file, &facts);
    file.key = gf_file_key(&facts);
    file.size = facts.st_size;
    file.mtime_ns = nanoseconds(facts.st_mtim);
    file.ctime_ns = nanoseconds(facts.st_ctim);
    return file;
}

static void renew(void *context, size_t index)
{
    struct gf_files *files = context;
    uint32_t number = files->wanted.items[index];
    struct entry *entry = &files->entries.items[number - 1];

    *entry =
        (struct entry){look_at(files->shared, gf_strings_get(&files->paths, number), entry), -1};
}

void gf_files_look(struct gf_files *files)
{
    gf_each_file(files->wanted.count, renew, files);
    files->wanted.count = 0;
}

void gf_files_list(struct gf_files *files, const struct gf_strings *paths, int64_t max_hashed_bytes,
                   struct gf_buffer *list)
{
    for (size_t i = 0; i < paths->texts.count; i++)
        gf_files_want(files, paths->texts.items[i], max_hashed_bytes);
    gf_files_look(files);
    for (size_t i = 0; i < paths->texts.count; i++) {
        const struct gf_file *file = gf_files_find(files, paths->texts.items[i]);

        if (file->exists)
            gf_list_add(list, gf_file_version(file, max_hashed_bytes).text, paths->texts.items[i]);
    }
}
