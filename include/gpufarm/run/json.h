/* json.h - writes JSON straight into a buffer, so that millions of records need no tree. */
#ifndef GPUFARM_JSON_H
#define GPUFARM_JSON_H

#include <stdbool.h>
#include <stdint.h>

struct gf_buffer;

/* Every call adds one value, and the comma before it if one is due. 'key' names a member of an
 * object, and is NULL elsewhere. To stream, write the buffer out but keep its last byte. */
void gf_json_open_object(struct gf_buffer *out, const char *key);
void gf_json_close_object(struct gf_buffer *out);
void gf_json_open_array(struct gf_buffer *out, const char *key);
void gf_json_close_array(struct gf_buffer *out);

/* NULL becomes null. The result is valid UTF-8 whatever the bytes. */
void gf_json_text(struct gf_buffer *out, const char *key, const char *text);
void gf_json_bool(struct gf_buffer *out, const char *key, bool value);

/* Like gf_json_text, but keeps the bytes that are not UTF-8, as private characters.
 * gf_json_restore_text turns the parsed string back into the original, in place. */
void gf_json_exact_text(struct gf_buffer *out, const char *key, const char *text);
void gf_json_restore_text(char *text);

/* A negative or non-finite value is unknown, and becomes null. */
void gf_json_int(struct gf_buffer *out, const char *key, int64_t value);
void gf_json_real(struct gf_buffer *out, const char *key, double value);
void gf_json_seconds(struct gf_buffer *out, const char *key, int64_t duration_us);

#endif
