#include "gpufarm/run/json.h"

#include <math.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/text.h"

#define REPLACEMENT_CHARACTER 0xfffd
/* Byte 0xNN that is not UTF-8 travels as the private character U+EFNN. */
#define STAND_IN_BASE 0xef00
#define STAND_IN_LEAD '\xee'
#define STAND_IN_LENGTH 3

static bool ends_a_value(char last)
{
    return last == '"' || (last >= '0' && last <= '9') || last == '}' || last == ']' ||
           last == 'e' || last == 'l';
}

/* Keys are the program's own words, so they need no escaping. */
static void begin_value(struct gf_buffer *out, const char *key)
{
    size_t length = key ? strlen(key) : 0;
    char *start = gf_buffer_room(out, length + sizeof ",\"\":"), *at = start;

    if (out->length && ends_a_value(start[-1]))
        *at++ = ',';
    if (key) {
        *at++ = '"';
        at = mempcpy(at, key, length);
        *at++ = '"';
        *at++ = ':';
    }
    gf_buffer_advance(out, at - start);
}

static void add_literal(struct gf_buffer *out, const char *key, const char *literal)
{
    begin_value(out, key);
    gf_buffer_add_text(out, literal);
}

void gf_json_open_object(struct gf_buffer *out, const char *key)
{
    add_literal(out, key, "{");
}

void gf_json_close_object(struct gf_buffer *out)
{
    gf_buffer_add_char(out, '}');
}

void gf_json_open_array(struct gf_buffer *out, const char *key)
{
    add_literal(out, key, "[");
}

void gf_json_close_array(struct gf_buffer *out)
{
    gf_buffer_add_char(out, ']');
}

static bool is_plain(unsigned char byte)
{
    return byte >= 0x20 && byte < 0x7f && byte != '"' && byte != '\\';
}

static bool is_stand_in(const char *text)
{
    return text[0] == STAND_IN_LEAD && (text[1] & 0xfe) == 0xbe && (text[2] & 0xc0) == 0x80;
}

/* Adds the first character, which is not plain, and returns how many bytes it took. */
static size_t add_special(struct gf_buffer *out, const char *text, size_t size, bool exact)
{
    static const char bare[] = "\"\\\n\t\r", escaped[] = "\"\\ntr";
    const unsigned char *bytes = (const unsigned char *)text;
    const char *common = strchr(bare, *text);
    size_t length = exact && is_stand_in(text) ? 0 : gf_utf8_length(text, size);

    if (common)
        gf_buffer_add(out, (char[]){'\\', escaped[common - bare]}, 2);
    else if (!length)
        gf_buffer_printf(out, "\\u%04x", exact ? STAND_IN_BASE + bytes[0] : REPLACEMENT_CHARACTER);
    else if (length == 1 || (bytes[0] == 0xc2 && bytes[1] < 0xa0)) /* terminals obey these */
        gf_buffer_printf(out, "\\u%04x", bytes[length - 1]);
    else
        gf_buffer_add(out, text, length);
    return length ? length : 1;
}

static void add_string(struct gf_buffer *out, const char *key, const char *text, bool exact)
{
    if (!text) {
        add_literal(out, key, "null");
        return;
    }

    const char *end = text + strlen(text);

    begin_value(out, key);

    char *start = gf_buffer_room(out, end - text + 2), *at = start;

    *at++ = '"';
    for (;;) {
        while (is_plain(*text))
            *at++ = *text++;
        if (text == end)
            break;
        gf_buffer_advance(out, at - start);
        text += add_special(out, text, end - text, exact);
        start = at = gf_buffer_room(out, end - text + 1);
    }
    *at++ = '"';
    gf_buffer_advance(out, at - start);
}

void gf_json_text(struct gf_buffer *out, const char *key, const char *text)
{
    add_string(out, key, text, false);
}

void gf_json_exact_text(struct gf_buffer *out, const char *key, const char *text)
{
    add_string(out, key, text, true);
}

void gf_json_restore_text(char *text)
{
    char *to = strchr(text, STAND_IN_LEAD);

    if (!to)
        return;
    for (const char *from = to; *from;) {
        if (is_stand_in(from)) {
            *to++ = (char)((from[1] & 0x03) << 6 | (from[2] & 0x3f));
            from += STAND_IN_LENGTH;
        } else {
            *to++ = *from++;
        }
    }
    *to = '\0';
}

void gf_json_bool(struct gf_buffer *out, const char *key, bool value)
{
    add_literal(out, key, value ? "true" : "false");
}

/* Returns whether the caller has digits to add. */
static bool begin_number(struct gf_buffer *out, const char *key, bool known)
{
    begin_value(out, key);
    if (!known)
        gf_buffer_add_text(out, "null");
    return known;
}

void gf_json_int(struct gf_buffer *out, const char *key, int64_t value)
{
    if (begin_number(out, key, value >= 0))
        gf_buffer_add_int(out, value);
}

void gf_json_real(struct gf_buffer *out, const char *key, double value)
{
    if (begin_number(out, key, isfinite(value) && value >= 0))
        gf_buffer_printf(out, "%.9g", value);
}

void gf_json_seconds(struct gf_buffer *out, const char *key, int64_t duration_us)
{
    if (!begin_number(out, key, duration_us >= 0))
        return;
    gf_buffer_add_int(out, duration_us / GF_SECOND);

    /* A leading 1 holds the fraction's zeros in place, and then becomes the point. */
    size_t point = out->length;
    int64_t fraction = GF_SECOND + duration_us % GF_SECOND;

    while (fraction >= 100 && fraction % 10 == 0)
        fraction /= 10;
    gf_buffer_add_int(out, fraction);
    out->data[point] = '.';
}
