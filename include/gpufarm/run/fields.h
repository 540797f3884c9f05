/* fields.h - moves plain structs to and from flat JSON objects, as a table of fields describes. */
#ifndef GPUFARM_FIELDS_H
#define GPUFARM_FIELDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GF_MOST_FIELDS 48

struct cJSON;
struct gf_arena;
struct gf_buffer;
struct gf_record;
struct gf_strings;

enum gf_field_kind {
    GF_FIELD_TEXT,  /* const char *; left out when NULL */
    GF_FIELD_BOOL,  /* left out when false */
    GF_FIELD_COUNT, /* uint32_t; left out when it has its usual value */
    GF_FIELD_INT,   /* left out when unknown */
    GF_FIELD_INT64, /* the same */
    GF_FIELD_KEY,   /* uint64_t, in hexadecimal because a JSON number holds only 53 bits */
    GF_FIELD_ENUM,  /* by name */
    GF_FIELD_FLAGS, /* an attempt's, as an array of names; left out when empty */
};

/* A table ends with an entry that has no name. Keys and enums are required, the rest optional. */
struct gf_field {
    const char *name;
    size_t offset;
    enum gf_field_kind kind;
    uint32_t usual;
    const char *(*name_of)(int value); /* of an enum's value or a flag's bit; NULL past the last */

    /* For a field of an attempt that the report's JSON and CSV show as it is. */
    struct gf_column {
        int place; /* among those fields, from 1 */
        const char *name;
        int64_t unit; /* the report shows the value over this power of ten; 0 for a whole number */
    } column;
};

/* The members of an attempt, by their offsets in a gf_record. */
extern const struct gf_field gf_attempt_fields[];

/* The value of an INT or INT64 field. */
static inline int64_t gf_field_number(const struct gf_field *field, const void *value)
{
    return field->kind == GF_FIELD_INT ? *(const int *)value : *(const int64_t *)value;
}

/* Adds members to the object that is open in 'out'. */
void gf_fields_write(const struct gf_field *fields, const void *object, struct gf_buffer *out);

/* Parses one JSON object into 'arena', or returns NULL. Threads may do so at the same time. */
const struct cJSON *gf_fields_parse(const char *text, size_t size, struct gf_arena *arena);

/* Sets every field, ignoring members that the table lacks. Strings point into 'json', which can be
 * read only once. Returns false when a member is missing or malformed. */
bool gf_fields_read(const struct gf_field *fields, const struct cJSON *json, void *object);

/* Replaces the record's strings with their copies in 'strings'. */
void gf_record_keep(struct gf_record *record, struct gf_strings *strings);

/* Adds the member "flags". */
void gf_json_flags(struct gf_buffer *out, unsigned flags);

/* Writes the low 'digits' hexadecimal digits, unterminated. */
void gf_put_hex(char *to, uint64_t value, int digits);

#endif
