#include "segment.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "codec.h"
#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"

#define LONGEST_LINE ((size_t)128 << 20)

struct reader {
    struct gf_segment_position *position;
    gf_segment_consumer *consume;
    void *context;
    struct gf_arena *arena;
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
    gf_arena_reset(reader->arena);

    enum gf_decoding decoding = gf_record_decode(text, end - text, reader->arena, &record);

    if (decoding == GF_LINE_DAMAGED) {
        reader->consume(reader->context, NULL);
        text = last_line_start(text, end);
        decoding = gf_record_decode(text, end - text, reader->arena, &record);
    }
    if (decoding == GF_LINE_RECORD)
        reader->consume(reader->context, &record);
    reader->is_newer = decoding == GF_LINE_NEWER;
}

/* Only the last 'fresh' unread bytes can hold a newline. */
static void take_lines(struct reader *reader, struct gf_buffer *unread, size_t fresh)
{
    const char *line = unread->data, *end = line + unread->length;

    for (const char *at = end - fresh; !reader->is_newer && (at = memchr(at, '\n', end - at));) {
        take_line(reader, line, ++at);
        line = at;
    }
    if (!reader->is_newer && (size_t)(end - line) > LONGEST_LINE) {
        take_line(reader, line, end);
        line = end;
    }
    gf_buffer_drop(unread, line - unread->data);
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
    GF_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    GF_AUTO_BUFFER(unread); /* the bytes from the position on */
    GF_AUTO_ARENA(arena);
    struct reader reader = {position, consume, context, &arena, .is_newer = false};
    ssize_t size = fd < 0 ? -1 : lseek(fd, (off_t)position->offset, SEEK_SET);

    while (size >= 0 && !reader.is_newer && (size = gf_read_some(fd, &unread)) > 0)
        take_lines(&reader, &unread, size);
    position->damaged_tail = !is_torn_line(&unread);
    if (reader.is_newer) {
        *position = (struct gf_segment_position){0}; /* so that it is refused again */
        return gf_fail(err,
                       "%s was written by a newer gpufarm, and this version reads only journal "
                       "format %d: use the newer one, or another --run-dir",
                       path, GF_JOURNAL_FORMAT);
    }
    return size < 0 ? gf_fail_errno(err, "cannot read %s", path) : 0;
}
