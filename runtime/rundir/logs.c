/* A pack is a series of frames, each a header line and then a piece of one attempt's output.
 * A writer that is killed may leave its frame short, and others may append after it. */
#include "gpufarm/run/logs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/system.h"
#include "gpufarm/run/layout.h"

#define FOLDER_ENTRIES 2000
#define PACK_SUFFIX ".pack"
#define FRAME_MARK "\036gpufarm "
#define HEADER_BYTES 64
#define FRAME_BYTES ((size_t)1 << 24)
#define READ_BYTES 65536

struct header {
    uint64_t task_id;
    uint64_t attempt;
    uint64_t size;
};

struct piece {
    uint64_t offset;
    uint32_t size;
    uint32_t previous; /* of the same attempt, counted from 1 */
};

struct pack {
    GF_ARRAY(struct piece) pieces;
    struct gf_map last_pieces; /* by attempt */
    size_t indexed_bytes;
    size_t last_frame; /* where the last piece's header starts */
};

struct gf_log_reader {
    char *run_dir;
    struct gf_strings pack_paths; /* numbers the packs */
    GF_ARRAY(struct pack) packs;
};

struct range {
    uint64_t offset;
    uint64_t size;
};

typedef GF_ARRAY(struct range) ranges;

static void add_part(struct gf_buffer *out, const char *prefix, uint64_t number)
{
    gf_buffer_add_text(out, prefix);
    gf_buffer_add_int(out, (int64_t)number);
}

void gf_log_path(struct gf_buffer *out, enum gf_log_mode mode, uint32_t session, uint64_t serial,
                 const char *host, uint32_t task_id, uint32_t attempt)
{
    uint64_t folder = serial / FOLDER_ENTRIES;

    if (mode == GF_LOGS_NONE)
        return;
    add_part(out, "logs/", session);
    if (mode == GF_LOGS_PACKED) {
        gf_buffer_printf(out, "/%.*s" PACK_SUFFIX, (int)strcspn(host, "/"), host);
        return;
    }
    if (folder >= FOLDER_ENTRIES)
        add_part(out, "/more", folder / FOLDER_ENTRIES);
    add_part(out, "/", folder % FOLDER_ENTRIES);
    add_part(out, "/", task_id);
    add_part(out, ".", attempt);
    gf_buffer_add_text(out, ".log");
}

static bool is_pack(const struct gf_log_name *name)
{
    const char *suffix = strrchr(name->path, '.');

    return suffix && strcmp(suffix, PACK_SUFFIX) == 0;
}

int gf_log_open(const char *run_dir, const struct gf_log_name *name)
{
    GF_AUTO_FREE char *path = gf_format("%s/%s", run_dir, name->path);

    return gf_create_file(run_dir, path, O_WRONLY | O_APPEND);
}

int gf_log_append(int fd, const struct gf_log_name *name, const void *bytes, size_t size)
{
    if (!is_pack(name))
        return gf_write_all(fd, bytes, size);
    for (size_t done = 0; done < size;) {
        char header[HEADER_BYTES];
        size_t part = GF_MIN(size - done, FRAME_BYTES);
        int length = snprintf(header, sizeof header, FRAME_MARK "%u %u %zu\n", name->task_id,
                              name->attempt, part);
        struct iovec frame[] = {{header, length}, {(char *)bytes + done, part}};
        ssize_t written = TEMP_FAILURE_RETRY(writev(fd, frame, GF_COUNT(frame)));

        if (written < 0)
            return -1;
        /* After a short write, the rest gets a frame of its own or the error that explains it. */
        done += GF_MAX(written - length, 0);
    }
    return 0;
}

struct gf_log_reader *gf_log_reader_create(const char *run_dir)
{
    struct gf_log_reader *reader = gf_alloc(1, sizeof *reader);

    reader->run_dir = gf_strdup(run_dir);
    return reader;
}

void gf_log_reader_destroy(struct gf_log_reader *reader)
{
    if (!reader)
        return;
    for (size_t i = 0; i < reader->packs.count; i++) {
        free(reader->packs.items[i].pieces.items);
        gf_map_free(&reader->packs.items[i].last_pieces);
    }
    free(reader->packs.items);
    gf_strings_free(&reader->pack_paths);
    free(reader->run_dir);
    free(reader);
}

/* Returns what follows the number and its terminator, or NULL. */
static const char *parse_number(const char *at, const char *end, char terminator, uint64_t *number)
{
    if (!at)
        return NULL;
    for (*number = 0; at < end && *at >= '0' && *at <= '9' && *number <= UINT32_MAX; at++)
        *number = *number * 10 + (*at - '0');
    return at < end && *at == terminator ? at + 1 : NULL;
}

/* Returns where the frame's output starts, or NULL when no header is at 'at'. */
static const char *parse_header(const char *at, const char *end, struct header *header)
{
    size_t length = strlen(FRAME_MARK);

    if ((size_t)(end - at) < length || memcmp(at, FRAME_MARK, length) != 0)
        return NULL;
    at = parse_number(at + length, end, ' ', &header->task_id);
    at = parse_number(at, end, ' ', &header->attempt);
    at = parse_number(at, end, '\n', &header->size);
    return at && header->size <= FRAME_BYTES ? at : NULL;
}

static const char *find_mark(const char *at, const char *end)
{
    const char *mark = memmem(at, end - at, FRAME_MARK, strlen(FRAME_MARK));

    return mark ? mark : end;
}

/* A frame is whole if another, or the end of the pack, follows it. Only one that is not gets
 * searched for the next mark, so a task may print marks of its own. */
static size_t true_size(const char *output, size_t promised, const char *end)
{
    size_t left = end - output;

    if (promised <= left && (promised == left || output[promised] == FRAME_MARK[0]))
        return promised;
    return GF_MIN(promised, (size_t)(find_mark(output, end) - output));
}

static uint64_t attempt_key(uint64_t task_id, uint64_t attempt)
{
    return attempt << 32 | task_id;
}

/* Starts again at the last frame, which may have been unfinished. */
static void index_frames(struct pack *pack, const char *start, const char *end)
{
    for (const char *at = start + pack->last_frame; at < end;) {
        struct header header;
        const char *output = parse_header(at, end, &header);

        if (!output) {
            at = find_mark(at + 1, end);
            continue;
        }
        if (!pack->pieces.count || at > start + pack->last_frame) {
            uint64_t key = attempt_key(header.task_id, header.attempt);
            struct piece piece = {output - start, 0, gf_map_get(&pack->last_pieces, key)};

            GF_PUSH(pack->pieces, piece);
            gf_map_put(&pack->last_pieces, key, pack->pieces.count);
            pack->last_frame = at - start;
        }
        at = output + true_size(output, header.size, end);
        pack->pieces.items[pack->pieces.count - 1].size = at - output;
    }
}

static struct pack *indexed_pack(struct gf_log_reader *reader, const char *path, int fd,
                                 size_t size)
{
    uint32_t number = gf_strings_add(&reader->pack_paths, path);

    if (number > reader->packs.count)
        GF_PUSH(reader->packs, (struct pack){0});

    struct pack *pack = &reader->packs.items[number - 1];

    if (size > pack->indexed_bytes) {
        char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

        if (bytes == MAP_FAILED)
            return NULL;
        index_frames(pack, bytes, bytes + size);
        munmap(bytes, size);
        pack->indexed_bytes = size;
    }
    return pack;
}

/* Adds the last 'limit' bytes of a range, and returns how many they are. */
static size_t add_tail(ranges *found, uint64_t offset, uint64_t size, size_t limit)
{
    size_t wanted = GF_MIN(size, limit);

    GF_PUSH(*found, (struct range){offset + size - wanted, wanted});
    return wanted;
}

/* Lists where a log's last 'limit' bytes are, the newest first. Returns 0, or -1 with errno. */
static int locate(struct gf_log_reader *reader, int fd, const struct gf_log_name *name,
                  size_t limit, ranges *found)
{
    uint64_t key = attempt_key(name->task_id, name->attempt);
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -1;
    if (!is_pack(name)) {
        add_tail(found, 0, status.st_size, limit);
        return 0;
    }

    const struct pack *pack = indexed_pack(reader, name->path, fd, status.st_size);

    if (!pack)
        return -1;
    for (uint32_t number = gf_map_get(&pack->last_pieces, key); number && limit;) {
        const struct piece *piece = &pack->pieces.items[number - 1];

        limit -= add_tail(found, piece->offset, piece->size, limit);
        number = piece->previous;
    }
    return 0;
}

static void skip(ranges *unread, uint64_t size)
{
    for (; unread->count; unread->count--) {
        struct range *range = &unread->items[unread->count - 1];

        if (size < range->size) {
            *range = (struct range){range->offset + size, range->size - size};
            return;
        }
        size -= range->size;
    }
}

/* Passes on what is left of the last 'limit' bytes without the first '*position' of those. */
static int read_log(struct gf_log_reader *reader, const struct gf_log_name *name, size_t limit,
                    uint64_t *position, void (*take)(void *context, const char *bytes, size_t size),
                    void *context, struct gf_error *err)
{
    if (!name->path)
        return 0;
    /* Someone else's journal must not be able to name the reader's own files. */
    if (strstr(name->path, "../"))
        return gf_fail(err, "the log %s is outside the run directory", name->path);

    GF_AUTO_FREE char *path = gf_format("%s/%s", reader->run_dir, name->path);
    GF_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    GF_AUTO_FREE ranges unread = {0};

    if (fd < 0 ? errno != ENOENT : locate(reader, fd, name, limit, &unread) < 0)
        return gf_fail_errno(err, "cannot read %s", path);
    skip(&unread, *position);
    while (unread.count) {
        struct range *range = &unread.items[unread.count - 1];
        char bytes[READ_BYTES];
        ssize_t size = TEMP_FAILURE_RETRY(
            pread(fd, bytes, GF_MIN(range->size, sizeof bytes), (off_t)range->offset));

        if (size < 0)
            return gf_fail_errno(err, "cannot read %s", path);
        if (size)
            take(context, bytes, size);
        *position += size;
        *range = (struct range){range->offset + size, range->size - size};
        if (!size || !range->size) /* the file may have been cut */
            unread.count--;
    }
    return 0;
}

int gf_log_read(struct gf_log_reader *reader, const struct gf_log_name *name, size_t limit,
                void (*take)(void *context, const char *bytes, size_t size), void *context,
                struct gf_error *err)
{
    return read_log(reader, name, limit, &(uint64_t){0}, take, context, err);
}

int gf_log_read_on(struct gf_log_reader *reader, const struct gf_log_name *name, uint64_t *position,
                   void (*take)(void *context, const char *bytes, size_t size), void *context,
                   struct gf_error *err)
{
    return read_log(reader, name, SIZE_MAX, position, take, context, err);
}
