/* buffer.h - growing bytes. Zero is empty; once used, 'data' is always terminated. */
#ifndef GPUFARM_BUFFER_H
#define GPUFARM_BUFFER_H

#include <stddef.h>
#include <stdint.h>

struct gf_buffer {
    char *data;
    size_t length;
    size_t capacity;
};

/* Makes room for 'size' more bytes and returns it; gf_buffer_advance keeps what was written. */
char *gf_buffer_room(struct gf_buffer *buffer, size_t size);
void gf_buffer_advance(struct gf_buffer *buffer, size_t size);

void gf_buffer_add(struct gf_buffer *buffer, const void *bytes, size_t size);
void gf_buffer_add_text(struct gf_buffer *buffer, const char *text);
void gf_buffer_add_char(struct gf_buffer *buffer, char byte);
void gf_buffer_add_int(struct gf_buffer *buffer, int64_t value);
void gf_buffer_printf(struct gf_buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The contents as a string, "" when empty. */
const char *gf_buffer_text(const struct gf_buffer *buffer);

/* Removes the first 'size' bytes. */
void gf_buffer_drop(struct gf_buffer *buffer, size_t size);
void gf_buffer_clear(struct gf_buffer *buffer);
void gf_buffer_free(struct gf_buffer *buffer);

/* Declares an empty local buffer, which is freed when its scope ends. */
#define GF_AUTO_BUFFER(name) __attribute__((cleanup(gf_buffer_free))) struct gf_buffer name = {0}

#endif
