/* text.h - users' bytes, kept as text wherever they are shown or run. */
#ifndef GPUFARM_TEXT_H
#define GPUFARM_TEXT_H

#include <stdbool.h>
#include <stddef.h>

struct gf_buffer;

bool gf_starts_with(const char *text, const char *prefix);

/* False if either is NULL, which stands for unknown. */
bool gf_same_text(const char *a, const char *b);

/* "" for one, "s" otherwise. */
const char *gf_plural(size_t count);

/* Length of the valid UTF-8 character that starts 'bytes', or 0. 'size' is at least 1. */
size_t gf_utf8_length(const char *bytes, size_t size);

/* Appends 'bytes' with control characters and invalid UTF-8 as \xNN. Keeps newlines and tabs. */
void gf_add_printable(struct gf_buffer *out, const char *bytes, size_t size);

/* The same on one line of at most 'width' characters, ending in "..." when cut. */
void gf_add_excerpt(struct gf_buffer *out, const char *text, size_t width);

/* Appends 'word' so that a shell reads it back as one word. */
void gf_add_quoted(struct gf_buffer *out, const char *word);

#endif
