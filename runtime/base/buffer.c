#include "gpufarm/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "gpufarm/base/alloc.h"

char *gf_buffer_room(struct gf_buffer *buffer, size_t size)
{
    if (buffer->length + size >= buffer->capacity) {
        buffer->data = gf_reserve(buffer->data, &buffer->capacity, buffer->length + size + 1, 1);
        buffer->data[buffer->length] = '\0';
    }
    return buffer->data + buffer->length;
}

void gf_buffer_advance(struct gf_buffer *buffer, size_t size)
{
    buffer->length += size;
    buffer->data[buffer->length] = '\0';
}

void gf_buffer_add(struct gf_buffer *buffer, const void *bytes, size_t size)
{
    char *room = gf_buffer_room(buffer, size);

    if (size)
        memcpy(room, bytes, size);
    gf_buffer_advance(buffer, size);
}

void gf_buffer_add_text(struct gf_buffer *buffer, const char *text)
{
    gf_buffer_add(buffer, text, strlen(text));
}

void gf_buffer_add_char(struct gf_buffer *buffer, char byte)
{
    gf_buffer_add(buffer, &byte, 1);
}

/* Several times quicker than printf, and the journal is mostly numbers. */
void gf_buffer_add_int(struct gf_buffer *buffer, int64_t value)
{
    char digits[20];
    char *end = digits + sizeof digits;
    char *first = end;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;

    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *--first = '-';
    gf_buffer_add(buffer, first, end - first);
}

void gf_buffer_printf(struct gf_buffer *buffer, const char *format, ...)
{
    size_t size = 128;

    for (;;) {
        va_list arguments;

        va_start(arguments, format);
        int length = vsnprintf(gf_buffer_room(buffer, size), size + 1, format, arguments);
        va_end(arguments);
        if (length < 0 || (size_t)length <= size) {
            gf_buffer_advance(buffer, GF_MAX(length, 0));
            return;
        }
        size = length;
    }
}

const char *gf_buffer_text(const struct gf_buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

void gf_buffer_drop(struct gf_buffer *buffer, size_t size)
{
    if (size) {
        buffer->length -= size;
        memmove(buffer->data, buffer->data + size, buffer->length + 1);
    }
}

void gf_buffer_clear(struct gf_buffer *buffer)
{
    gf_buffer_drop(buffer, buffer->length);
}

void gf_buffer_free(struct gf_buffer *buffer)
{
    gf_free_variable(&buffer->data);
    *buffer = (struct gf_buffer){0};
}
