#include "lines.h"

#include <errno.h>
#include <string.h>

#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "problems.h"

#define MAX_LINE_MIB 16
#define MAX_LINE_BYTES ((size_t)MAX_LINE_MIB << 20)
#define MAX_FILE_GIB 4
#define MAX_LINES 100000000
#define READ_BYTES 65536
#define MAX_UNSETTLED_BYTES 4096

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define DOS_END_OF_FILE "\x1a"

static bool give_up(struct gf_lines *lines)
{
    lines->gave_up = true;
    return false;
}

static bool too_long(struct gf_lines *lines, uint32_t number)
{
    gf_problem(lines->problems, number,
               "the line is longer than %d MiB: keep data in a file of its own", MAX_LINE_MIB);
    return give_up(lines);
}

/* Returns false at the end of the file. */
static bool read_more(struct gf_lines *lines)
{
    if (lines->fd < 0)
        return false;
    if (lines->taken)
        gf_buffer_drop(&lines->bytes, lines->taken);
    lines->taken = 0;

    ssize_t size = gf_read_some(lines->fd, &lines->bytes);

    if (size < 0) {
        gf_problem(lines->problems, 0, "cannot read it: %s", strerror(errno));
        return give_up(lines);
    }
    if (!size)
        lines->fd = -1; /* a terminal would ask again */
    return size > 0;
}

/* Looks at the start of the file. Carriage returns end lines only where nothing else does. */
static bool begin(struct gf_lines *lines)
{
    while (lines->bytes.length < READ_BYTES && read_more(lines))
        ;

    const char *start = gf_buffer_text(&lines->bytes);
    bool ascii_in_pairs = lines->bytes.length >= 4 && !start[0] == !start[2] &&
                          !start[1] == !start[3] && !start[0] != !start[1];

    if (gf_starts_with(start, "\xff\xfe") || gf_starts_with(start, "\xfe\xff") || ascii_in_pairs) {
        gf_problem(lines->problems, 1,
                   "the file is in UTF-16: save it as UTF-8, or use iconv -f UTF-16 -t UTF-8");
        return give_up(lines);
    }
    lines->terminator = !strchr(start, '\n') && strchr(start, '\r') ? '\r' : '\n';
    return !lines->gave_up;
}

/* Makes 'bytes' hold the whole of the next line, and measures it. */
static bool find_end(struct gf_lines *lines, size_t *length)
{
    *length = 0;
    do {
        const char *start = gf_buffer_text(&lines->bytes) + lines->taken;
        const char *end = strchrnul(start + *length, lines->terminator);

        *length = end - start;
        if (*length > MAX_LINE_BYTES)
            return too_long(lines, lines->number);
        if (*end)
            return true;
        if (lines->taken + *length < lines->bytes.length) {
            gf_problem(lines->problems, lines->number,
                       "a NUL byte: this is a binary file, not a list of commands");
            return give_up(lines);
        }
    } while (read_more(lines));
    return *length && !lines->gave_up;
}

static bool next_part(struct gf_lines *lines, struct gf_line *part)
{
    size_t length;

    if (lines->gave_up || (!lines->terminator && !begin(lines)))
        return false;
    lines->number++;
    if (!find_end(lines, &length))
        return false;
    lines->total_bytes += length + 1;
    if (lines->number > MAX_LINES || lines->total_bytes > (uint64_t)MAX_FILE_GIB << 30) {
        gf_problem(lines->problems, lines->number,
                   "the file has more than %d lines or %d GiB: split it", MAX_LINES, MAX_FILE_GIB);
        return give_up(lines);
    }

    char *text = lines->bytes.data + lines->taken;

    lines->taken = GF_MIN(lines->taken + length + 1, lines->bytes.length);
    while (length && strchr("\r" DOS_END_OF_FILE, text[length - 1]))
        length--;
    text[length] = '\0';
    *part = (struct gf_line){text, length, lines->number};
    return true;
}

/* Keeps only the last token for the lexer to read again, so that joining takes linear time. */
static void settle(struct gf_lines *lines)
{
    const struct gf_words *words = &lines->words;
    struct gf_buffer *unsettled = &lines->unsettled;

    unsettled->length--;
    gf_buffer_drop(unsettled, gf_last_token(words)->start);
    if (unsettled->length > MAX_UNSETTLED_BYTES) {
        gf_buffer_clear(unsettled);
        gf_buffer_add_char(unsettled, strchr("'\"", words->open) ? words->open : 'x');
    }
}

/* Appends a part as bash would read it, and says whether another follows. A backslash continues
 * nothing in a comment or when escaped, and stays, with its newline, inside single quotes. */
static bool join(struct gf_lines *lines, const struct gf_line *part)
{
    size_t backslashes = 0;

    while (backslashes < part->length && part->text[part->length - 1 - backslashes] == '\\')
        backslashes++;
    gf_buffer_add(&lines->joined, part->text, part->length);
    if (backslashes % 2 == 0)
        return false;
    gf_buffer_add(&lines->unsettled, part->text, part->length);
    gf_words_split(&lines->words, lines->unsettled.data, lines->unsettled.length);
    if (!lines->words.open)
        return false;
    if (lines->words.open == '\'')
        gf_buffer_add_char(&lines->joined, '\n');
    else
        lines->joined.data[--lines->joined.length] = '\0';
    settle(lines);
    return true;
}

static bool join_continued(struct gf_lines *lines, struct gf_line *line)
{
    struct gf_line part = *line;

    gf_buffer_clear(&lines->joined);
    gf_buffer_clear(&lines->unsettled);
    while (join(lines, &part) && lines->joined.length <= MAX_LINE_BYTES && next_part(lines, &part))
        ;
    if (lines->joined.length > MAX_LINE_BYTES)
        return too_long(lines, line->number);
    line->text = lines->joined.data;
    line->length = lines->joined.length;
    return !lines->gave_up;
}

/* A byte order mark can start any line of files that were concatenated. */
static void unindent(struct gf_line *line)
{
    const char *text = line->text;

    if (text[0] == BYTE_ORDER_MARK[0] && gf_starts_with(text, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);
    while (*text == ' ' || (*text >= '\t' && *text <= '\r'))
        text++;
    line->length -= text - line->text;
    line->text = text;
}

bool gf_lines_next(struct gf_lines *lines, struct gf_line *line)
{
    while (next_part(lines, line)) {
        unindent(line);
        if (line->length && line->text[line->length - 1] == '\\') {
            if (!join_continued(lines, line))
                return false;
            unindent(line);
        }
        if (line->length)
            return true;
    }
    return false;
}

void gf_lines_free(struct gf_lines *lines)
{
    gf_buffer_free(&lines->bytes);
    gf_buffer_free(&lines->joined);
    gf_buffer_free(&lines->unsettled);
    gf_words_free(&lines->words);
}
