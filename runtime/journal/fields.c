#include "gpufarm/run/fields.h"

#include <cJSON.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/run/attempt.h"
#include "gpufarm/run/json.h"

#define KEY_DIGITS 16
#define LARGEST_EXACT_NUMBER (INT64_C(1) << 53)

void gf_put_hex(char *to, uint64_t value, int digits)
{
    for (; digits--; value >>= 4)
        to[digits] = "0123456789abcdef"[value & 0xf];
}

void gf_json_flags(struct gf_buffer *out, unsigned flags)
{
    gf_json_open_array(out, "flags");
    for (int bit = 0; flags >> bit && gf_flag_name(bit); bit++)
        if (flags >> bit & 1)
            gf_json_text(out, NULL, gf_flag_name(bit));
    gf_json_close_array(out);
}

static void write_field(const struct gf_field *field, const void *value, struct gf_buffer *out)
{
    char digits[KEY_DIGITS + 1] = "";
    int64_t number;

    switch (field->kind) {
    case GF_FIELD_TEXT:
        if (*(const char *const *)value)
            gf_json_exact_text(out, field->name, *(const char *const *)value);
        break;
    case GF_FIELD_BOOL:
        if (*(const bool *)value)
            gf_json_bool(out, field->name, true);
        break;
    case GF_FIELD_COUNT:
        if (*(const uint32_t *)value != field->usual)
            gf_json_int(out, field->name, *(const uint32_t *)value);
        break;
    case GF_FIELD_INT:
    case GF_FIELD_INT64:
        number = gf_field_number(field, value);
        if (number >= 0 && number <= LARGEST_EXACT_NUMBER)
            gf_json_int(out, field->name, number);
        break;
    case GF_FIELD_KEY:
        gf_put_hex(digits, *(const uint64_t *)value, KEY_DIGITS);
        gf_json_text(out, field->name, digits);
        break;
    case GF_FIELD_ENUM:
        gf_json_text(out, field->name, field->name_of(*(const int *)value));
        break;
    case GF_FIELD_FLAGS:
        if (*(const unsigned *)value)
            gf_json_flags(out, *(const unsigned *)value);
        break;
    }
}

void gf_fields_write(const struct gf_field *fields, const void *object, struct gf_buffer *out)
{
    for (const struct gf_field *field = fields; field->name; field++)
        write_field(field, (const char *)object + field->offset, out);
}

/* cJSON's hooks are global and take no argument. Outside gf_fields_parse they are malloc's. */
static _Thread_local struct gf_arena *parsing_into;

static void *allocate(size_t size)
{
    return parsing_into ? gf_arena_alloc(parsing_into, size) : malloc(size);
}

static void release(void *memory)
{
    if (!parsing_into)
        free(memory);
}

__attribute__((constructor)) static void install_hooks(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){allocate, release});
}

const cJSON *gf_fields_parse(const char *text, size_t size, struct gf_arena *arena)
{
    const char *end;

    parsing_into = arena;

    const cJSON *json = cJSON_ParseWithLengthOpts(text, size, &end, false);

    parsing_into = NULL;
    return cJSON_IsObject(json) && end == text + size ? json : NULL;
}

static bool read_key(const char *digits, uint64_t *key)
{
    char *end;

    if (!digits)
        return false;
    *key = strtoull(digits, &end, 16);
    return end == digits + KEY_DIGITS && !*end;
}

/* -1 for a name that this release does not know. */
static int value_named(const struct gf_field *field, const cJSON *name)
{
    for (int value = 0; name->valuestring && field->name_of(value); value++)
        if (strcmp(field->name_of(value), name->valuestring) == 0)
            return value;
    return -1;
}

static unsigned read_flags(const struct gf_field *field, const cJSON *names)
{
    unsigned flags = 0;

    for (const cJSON *name = names->child; name; name = name->next) {
        int bit = value_named(field, name);

        flags |= bit < 0 ? 0 : 1U << bit;
    }
    return flags;
}

/* GF_UNKNOWN unless it is a number from 0 to 'most'. */
static int64_t read_number(const cJSON *member, int64_t most)
{
    bool fits =
        member->type == cJSON_Number && member->valuedouble >= 0 && member->valuedouble <= most;

    return fits ? (int64_t)member->valuedouble : GF_UNKNOWN;
}

/* An absent member reads as a null one. */
static bool read_field(const struct gf_field *field, const cJSON *member, void *value)
{
    bool absent = member->type == cJSON_NULL;
    int64_t count;

    switch (field->kind) {
    case GF_FIELD_TEXT:
        if (member->valuestring)
            gf_json_restore_text(member->valuestring);
        return (*(const char **)value = member->valuestring) || absent;
    case GF_FIELD_BOOL:
        return (*(bool *)value = member->type == cJSON_True) || member->type == cJSON_False ||
               absent;
    case GF_FIELD_COUNT:
        count = absent ? field->usual : read_number(member, UINT32_MAX);
        *(uint32_t *)value = (uint32_t)count;
        return count >= 0;
    case GF_FIELD_INT:
        return (*(int *)value = (int)read_number(member, INT_MAX)) >= 0 || absent;
    case GF_FIELD_INT64:
        return (*(int64_t *)value = read_number(member, LARGEST_EXACT_NUMBER)) >= 0 || absent;
    case GF_FIELD_KEY:
        return read_key(member->valuestring, value);
    case GF_FIELD_ENUM:
        return (*(int *)value = value_named(field, member)) >= 0;
    case GF_FIELD_FLAGS:
        *(unsigned *)value = read_flags(field, member);
        return member->type == cJSON_Array || absent;
    }
    return false;
}

/* Members usually come in the table's order, so the search starts after the previous match. */
static int find_field(const struct gf_field *fields, int count, int first, const char *name)
{
    for (int i = 0, at = first; i < count; i++, at++) {
        if (at == count)
            at = 0;
        if (fields[at].name[0] == name[0] && strcmp(fields[at].name, name) == 0)
            return at;
    }
    return -1;
}

bool gf_fields_read(const struct gf_field *fields, const cJSON *json, void *object)
{
    static const cJSON absent = {.type = cJSON_NULL};
    const cJSON *members[GF_MOST_FIELDS];
    int count = 0, next = 0;

    while (fields[count].name)
        members[count++] = &absent;
    for (const cJSON *member = json->child; member; member = member->next) {
        int at = find_field(fields, count, next, member->string);

        if (at >= 0) {
            members[at] = member;
            next = at + 1;
        }
    }
    for (int at = 0; at < count; at++)
        if (!read_field(&fields[at], members[at], (char *)object + fields[at].offset))
            return false;
    return true;
}
