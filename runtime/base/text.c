#include "gpufarm/base/text.h"

#include <string.h>

#include "gpufarm/base/buffer.h"

#define ESCAPE_WIDTH 4 /* \xNN */

bool gf_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool gf_same_text(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

const char *gf_plural(size_t count)
{
    return count == 1 ? "" : "s";
}

size_t gf_utf8_length(const char *bytes, size_t size)
{
    static const unsigned smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    unsigned char lead = bytes[0];

    if (lead < 0x80)
        return 1;

    size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    unsigned code = lead & (0x7fU >> length);

    if (lead < 0xc0 || lead > 0xf4 || length > size)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    if (code < smallest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return 0;
    return length;
}

/* Length of the first character if a terminal only draws it, otherwise 0. */
static size_t drawable_length(const char *bytes, size_t size)
{
    const unsigned char *at = (const unsigned char *)bytes;
    size_t length = gf_utf8_length(bytes, size);
    bool control = at[0] < 0x20 || at[0] == 0x7f || (length == 2 && at[0] == 0xc2 && at[1] < 0xa0);

    return control ? 0 : length;
}

/* Returns how many bytes it consumed. */
static size_t add_character(struct gf_buffer *out, const char *bytes, size_t drawable)
{
    if (!drawable) {
        gf_buffer_printf(out, "\\x%02x", (unsigned char)bytes[0]);
        return 1;
    }
    gf_buffer_add(out, bytes, drawable);
    return drawable;
}

void gf_add_printable(struct gf_buffer *out, const char *bytes, size_t size)
{
    for (size_t at = 0; at < size;) {
        bool layout = bytes[at] == '\n' || bytes[at] == '\t';

        at += add_character(out, bytes + at, layout ? 1 : drawable_length(bytes + at, size - at));
    }
}

void gf_add_excerpt(struct gf_buffer *out, const char *text, size_t width)
{
    size_t size = strlen(text), shown = 0, cut = out->length;

    for (size_t at = 0; at < size;) {
        const char *character = text[at] == '\n' || text[at] == '\t' ? " " : text + at;
        size_t drawable = drawable_length(character, size - at);

        shown += drawable ? 1 : ESCAPE_WIDTH;
        if (shown > width) {
            out->length = cut;
            gf_buffer_add_text(out, "...");
            return;
        }
        at += add_character(out, character, drawable);
        if (shown + 3 <= width)
            cut = out->length;
    }
}

void gf_add_quoted(struct gf_buffer *out, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=./:,@%";

    if (*word && !word[strspn(word, plain)]) {
        gf_buffer_add_text(out, word);
        return;
    }
    gf_buffer_add_char(out, '\'');
    for (; *word; word++) {
        if (*word == '\'')
            gf_buffer_add_text(out, "'\\''");
        else
            gf_buffer_add_char(out, *word);
    }
    gf_buffer_add_char(out, '\'');
}
