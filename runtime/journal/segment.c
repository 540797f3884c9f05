#include "segment.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "codec.h"
#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"

#define READ_BYTES ((size_t)256 << 10)
#define LONGEST_LINE ((size_t)128 << 20)

struct reader {
    struct gf_segment_position *position;
    gf_segment_consumer *consume;
    void *context;
    struct gf_buffer unread; /* the bytes from the position on */
    struct gf_arena arena;
    bool is_newer;
};

/* Damage that takes a newline joins two lines, and may have spared the second. */
static const char *last_line_start(const char *text, const char *end)
{
    const char *last = text;

    for (const char *at = text; (at = memmem(at, end - at, GF_LINE_START, strlen(GF_LINE_START)));)
        last = at++;
    return last;
}

static void take_line(struct reader *reader, const char *text, const char *end)
{
    struct gf_record record;

    reader->position->offset += end - text;
    reader->position->line++;
    while (end > text && (end[-1] == '\n' || end[-1] == '\r'))
        end--;
    if (end == text)
        return;
    gf_arena_reset(&reader->arena);

    enum gf_decoding decoding = gf_record_decode(text, end - text, &reader->arena, &record);

    if (decoding == GF_LINE_DAMAGED) {
        reader->consume(reader->context, NULL);
        text = last_line_start(text, end);
        decoding = gf_record_decode(text, end - text, &reader->arena, &record);
    }
    if (decoding == GF_LINE_RECORD)
        reader->consume(reader->context, &record);
    reader->is_newer = decoding == GF_LINE_NEWER;
}

/* Only the last 'fresh' unread bytes can hold a newline. */
static void take_lines(struct reader *reader, size_t fresh)
{
    const char *line = reader->unread.data, *end = line + reader->unread.length;

    for (const char *at = end - fresh; !reader->is_newer && (at = memchr(at, '\n', end - at));) {
        take_line(reader, line, ++at);
        line = at;
    }
    if (!reader->is_newer && (size_t)(end - line) > LONGEST_LINE) {
        take_line(reader, line, end);
        line = end;
    }
    gf_buffer_drop(&reader->unread, line - reader->unread.data);
}

/* Returns 0, or -1 with errno. */
static int take_file(struct reader *reader, int fd)
{
    while (!reader->is_newer) {
        off_t offset = (off_t)(reader->position->offset + reader->unread.length);
        char *room = gf_buffer_room(&reader->unread, READ_BYTES);
        ssize_t size = TEMP_FAILURE_RETRY(pread(fd, room, READ_BYTES, offset));

        if (size <= 0)
            return (int)size;
        gf_buffer_advance(&reader->unread, size);
        take_lines(reader, size);
    }
    return 0;
}

/* Whether a writer that was cut short could have left these bytes. */
static bool is_torn_line(const struct gf_buffer *tail)
{
    for (size_t i = 0; i < tail->length; i++)
        if ((unsigned char)tail->data[i] < ' ' || tail->data[i] == '\xff')
            return false;
    return memcmp(gf_buffer_text(tail), GF_LINE_START,
                  GF_MIN(tail->length, strlen(GF_LINE_START))) == 0;
}

int gf_segment_read(const char *path, struct gf_segment_position *position,
                    gf_segment_consumer *consume, void *context, struct gf_error *err)
{
    struct reader reader = {.position = position, .consume = consume, .context = context};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int result = 0;

    if (fd < 0 || take_file(&reader, fd) < 0)
        result = gf_fail_errno(err, "cannot read %s", path);
    if (reader.is_newer) {
        *position = (struct gf_segment_position){0}; /* so that it is refused again */
        result = gf_fail(err,
                         "%s was written by a newer gpufarm, and this version reads only journal "
                         "format %d: use the newer one, or another --run-dir",
                         path, GF_JOURNAL_FORMAT);
    }
    position->damaged_tail = !is_torn_line(&reader.unread);
    gf_buffer_free(&reader.unread);
    gf_arena_free(&reader.arena);
    if (fd >= 0)
        close(fd);
    return result;
}
