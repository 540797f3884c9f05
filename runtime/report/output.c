#include "output.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "gpufarm/base/system.h"

#define BATCH_BYTES ((size_t)64 * 1024)
#define PLAIN_COLUMNS 100
#define PLAIN_ROWS 30
#define LABEL_WIDTH 9
#define NARROWEST_TEXT 12

static const struct gf_label unknown = {"-"};

void gf_output_measure(struct gf_output *out)
{
    struct winsize size;
    bool is_sized = ioctl(out->fd, TIOCGWINSZ, &size) == 0 && size.ws_col && size.ws_row;

    out->is_terminal = isatty(out->fd);
    out->columns = is_sized ? size.ws_col : PLAIN_COLUMNS;
    out->rows = is_sized ? size.ws_row : PLAIN_ROWS;
}

static void write_first(struct gf_output *out, size_t size)
{
    GF_AUTO_BUFFER(escaped);
    const char *rest = gf_buffer_text(&out->text), *end = rest + size, *bracket;

    while (out->in_script && (bracket = memchr(rest, '<', end - rest))) {
        gf_buffer_add(&escaped, rest, bracket - rest);
        gf_buffer_add_text(&escaped, "\\u003c");
        rest = bracket + 1;
    }
    if (!out->error && (gf_write_all(out->fd, escaped.data, escaped.length) < 0 ||
                        gf_write_all(out->fd, rest, end - rest) < 0))
        out->error = errno;
    gf_buffer_drop(&out->text, size);
}

bool gf_output_drain(struct gf_output *out)
{
    if (out->text.length > BATCH_BYTES)
        write_first(out, out->text.length - 1);
    return !out->error;
}

bool gf_output_flush(struct gf_output *out)
{
    write_first(out, out->text.length);
    return !out->error;
}

static int characters_since(const struct gf_buffer *out, size_t start)
{
    int count = 0;

    for (size_t i = start; i < out->length; i++)
        count += (out->data[i] & 0xc0) != 0x80;
    return count;
}

static void add_spaces(struct gf_buffer *out, int count)
{
    if (count > 0) {
        memset(gf_buffer_room(out, count), ' ', count);
        gf_buffer_advance(out, count);
    }
}

void gf_add_cell(struct gf_buffer *out, const char *text, int width)
{
    size_t start = out->length;

    gf_add_excerpt(out, text ? text : unknown.text, width);
    add_spaces(out, width - characters_since(out, start) + 2);
}

void gf_add_figure(struct gf_buffer *out, const char *text, int width)
{
    add_spaces(out, width - (int)strlen(text));
    gf_buffer_add_text(out, text);
    add_spaces(out, 2);
}

/* Cuts in the middle, since the commands of a sweep often differ only at the end. */
static void add_fitted(struct gf_buffer *out, const char *text, size_t width)
{
    size_t start = out->length, size = strlen(text), tail_width = width * 2 / 5;

    gf_add_excerpt(out, text, width);
    if (size <= width || strcmp(out->data + out->length - strlen("..."), "...") != 0)
        return;

    const char *tail = text + size - tail_width;

    while ((*tail & 0xc0) == 0x80)
        tail++;
    out->length = start;
    gf_add_excerpt(out, text, width - tail_width);
    gf_add_excerpt(out, tail, tail_width);
}

void gf_end_line(struct gf_output *out, const char *text, bool fit)
{
    struct gf_buffer *line = &out->text;

    if (fit) {
        const char *newline = memrchr(gf_buffer_text(line), '\n', line->length);
        int used = characters_since(line, newline ? newline + 1 - line->data : 0);

        add_fitted(line, text, GF_MAX(out->columns - used, NARROWEST_TEXT));
    } else {
        gf_add_excerpt(line, text, SIZE_MAX);
    }
    while (line->length && line->data[line->length - 1] == ' ')
        line->length--;
    gf_buffer_add_char(line, '\n');
}

void gf_add_paragraph(struct gf_output *out, const char *label, const char *text)
{
    size_t width = GF_MAX(out->columns - LABEL_WIDTH, NARROWEST_TEXT);

    for (; *text; label = "") {
        size_t length = strlen(text);

        if (length > width) {
            const char *space = memrchr(text, ' ', width + 1);

            length = space ? (size_t)(space - text) : strcspn(text, " ");
        }
        gf_buffer_printf(&out->text, "%-*s%.*s\n", LABEL_WIDTH, label, (int)length, text);
        text += length + strspn(text + length, " ");
    }
}

void gf_end_paragraph(struct gf_output *out, const char *label)
{
    gf_add_paragraph(out, label, gf_buffer_text(&out->scratch));
    gf_buffer_clear(&out->scratch);
}

const char *gf_show_place(struct gf_buffer *out, const struct gf_snapshot_place *place)
{
    gf_buffer_clear(out);
    gf_buffer_add_text(out, place->host);
    if (place->held_count) {
        gf_buffer_add_char(out, ':');
        gf_buffer_add_int(out, place->slot);
    }
    if (place->held_count > 1)
        gf_buffer_printf(out, "+%zu", place->held_count - 1);
    return out->data;
}

void gf_end_with_task(struct gf_output *out, const struct gf_snapshot_task *task, bool fit)
{
    gf_buffer_clear(&out->scratch);
    if (task->name)
        gf_buffer_printf(&out->scratch, "%s: ", task->name);
    gf_buffer_add_text(&out->scratch, task->command ? task->command : "");
    gf_end_line(out, out->scratch.data, fit);
    gf_buffer_clear(&out->scratch);
}

void gf_add_states(struct gf_buffer *out, const struct gf_snapshot *run)
{
    static const enum gf_task_state order[] = {GF_TASK_DONE,   GF_TASK_FAILED,    GF_TASK_BLOCKED,
                                               GF_TASK_STALE,  GF_TASK_CANCELLED, GF_TASK_RUNNING,
                                               GF_TASK_PENDING};
    const char *separator = ":";

    gf_buffer_add_text(out, gf_show_counted(run->order.count, "task").text);
    for (size_t i = 0; i < GF_COUNT(order); i++) {
        if (run->in_state[order[i]]) {
            gf_buffer_printf(out, "%s %zu %s", separator, run->in_state[order[i]],
                             gf_task_state_name(order[i]));
            separator = ",";
        }
    }
}

struct gf_phrase gf_excerpt(const char *text, size_t width)
{
    GF_AUTO_BUFFER(shown);
    struct gf_phrase excerpt;

    gf_add_excerpt(&shown, text, width);
    snprintf(excerpt.text, sizeof excerpt.text, "%s", gf_buffer_text(&shown));
    return excerpt;
}

struct gf_phrase gf_show_flags(unsigned flags)
{
    struct gf_phrase names;
    char *end = stpcpy(names.text, "");

    for (int bit = 0; flags >> bit && gf_flag_name(bit); bit++)
        if (flags >> bit & 1)
            end += sprintf(end, "%s%s", end > names.text ? " " : "", gf_flag_name(bit));
    return names;
}

struct gf_label gf_label(const char *format, ...)
{
    struct gf_label label;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(label.text, sizeof label.text, format, arguments);
    va_end(arguments);
    return label;
}

struct gf_label gf_show_count(size_t count)
{
    return gf_label("%zu", count);
}

struct gf_label gf_show_counted(size_t count, const char *noun)
{
    return gf_label("%zu %s%s", count, noun, gf_plural(count));
}

struct gf_label gf_show_seconds(double seconds)
{
    return seconds >= 0 ? gf_show_duration(llround(fmin(seconds, 1e12) * GF_SECOND)) : unknown;
}

struct gf_label gf_show_us(int64_t duration_us)
{
    return gf_show_seconds((double)duration_us / GF_SECOND);
}

struct gf_label gf_show_bytes(int64_t bytes)
{
    return bytes >= 0 ? gf_show_size(bytes) : unknown;
}

struct gf_label gf_show_percent(double percent)
{
    return percent >= 0 ? gf_label("%d%%", (int)lround(fmin(percent, 999))) : unknown;
}

struct gf_label gf_show_energy(double joules)
{
    if (joules >= 3.6e6)
        return gf_label("%.1fkWh", joules / 3.6e6);
    return joules >= 3600 ? gf_label("%.1fWh", joules / 3600) : gf_label("%.0fJ", joules);
}
