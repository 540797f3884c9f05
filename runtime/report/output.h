/* output.h - streams a view to a descriptor, and lays out text for terminals. */
#ifndef GPUFARM_REPORT_OUTPUT_H
#define GPUFARM_REPORT_OUTPUT_H

#include <stdbool.h>

#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"
#include "snapshot.h"

struct gf_output {
    struct gf_buffer text;    /* not yet written */
    struct gf_buffer scratch; /* for a text on its way there; empty between paragraphs */
    int fd;
    int error;      /* errno of the first write that failed; later text is dropped */
    bool in_script; /* the text is JSON inside a page, where "<" must be escaped */
    bool is_terminal;
    int columns;
    int rows;
};

/* Learns the size of the terminal; anything else is given a usual one. */
void gf_output_measure(struct gf_output *out);

/* Writes once enough has gathered, keeping the last byte for json.h. False once writing failed. */
bool gf_output_drain(struct gf_output *out);
bool gf_output_flush(struct gf_output *out);

/* Appends users' text, cut or padded to 'width', and two spaces. */
void gf_add_cell(struct gf_buffer *out, const char *text, int width);

/* Appends the program's own text right-aligned, and two spaces. */
void gf_add_figure(struct gf_buffer *out, const char *text, int width);

/* Ends a line with users' text: cut to fit when 'fit', otherwise whole. */
void gf_end_line(struct gf_output *out, const char *text, bool fit);

/* Appends "Label  text" with printable text, wrapped under itself; nothing for an empty one. */
void gf_add_paragraph(struct gf_output *out, const char *label, const char *text);

/* The same for the text in 'scratch', which it empties. */
void gf_end_paragraph(struct gf_output *out, const char *label);

/* Replaces 'out' with "host:slot", or the host alone for an attempt without a slot. */
const char *gf_show_place(struct gf_buffer *out, const struct gf_snapshot_place *place);

/* Ends a line with "name: command", or the command alone. It uses 'scratch'. */
void gf_end_with_task(struct gf_output *out, const struct gf_snapshot_task *task, bool fit);

/* Appends "12 tasks: 10 done, 2 failed". */
void gf_add_states(struct gf_buffer *out, const struct gf_snapshot *run);

/* Like a gf_label, for longer texts. */
struct gf_phrase {
    char text[4 * 300 + 1];
};

/* What gf_add_excerpt would append, for a width of up to 300. */
struct gf_phrase gf_excerpt(const char *text, size_t width);

/* Their names, with blanks between them. */
struct gf_phrase gf_show_flags(unsigned flags);

struct gf_label gf_label(const char *format, ...) __attribute__((format(printf, 1, 2)));
struct gf_label gf_show_energy(double joules);
struct gf_label gf_show_count(size_t count);
struct gf_label gf_show_counted(size_t count, const char *noun); /* 1 task, 2 tasks */

/* Each shows a negative value or NAN as "-". */
struct gf_label gf_show_seconds(double seconds);
struct gf_label gf_show_us(int64_t duration_us);
struct gf_label gf_show_bytes(int64_t bytes);
struct gf_label gf_show_percent(double percent);

#endif
