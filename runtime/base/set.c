#include "gpufarm/base/set.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"

#define WORDS (GF_SET_SIZE / 64)

int gf_set_next(const struct gf_set *set, int first)
{
    uint64_t wanted = ~UINT64_C(0) << (first % 64);

    for (int i = first / 64; i < WORDS; i++, wanted = ~UINT64_C(0))
        if (set->words[i] & wanted)
            return i * 64 + __builtin_ctzll(set->words[i] & wanted);
    return -1;
}

int gf_set_count(const struct gf_set *set)
{
    int count = 0;

    for (int i = 0; i < WORDS; i++)
        if (set->words[i])
            count += __builtin_popcountll(set->words[i]);
    return count;
}

bool gf_set_is_empty(const struct gf_set *set)
{
    return gf_set_next(set, 0) < 0;
}

bool gf_set_equals(const struct gf_set *a, const struct gf_set *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

bool gf_set_overlaps(const struct gf_set *a, const struct gf_set *b)
{
    uint64_t common = 0;

    for (int i = 0; i < WORDS; i++)
        common |= a->words[i] & b->words[i];
    return common != 0;
}

bool gf_set_includes(const struct gf_set *whole, const struct gf_set *part)
{
    struct gf_set outside = *part;

    gf_set_subtract(&outside, whole);
    return gf_set_is_empty(&outside);
}

void gf_set_unite(struct gf_set *set, const struct gf_set *other)
{
    for (int i = 0; i < WORDS; i++)
        set->words[i] |= other->words[i];
}

void gf_set_intersect(struct gf_set *set, const struct gf_set *other)
{
    for (int i = 0; i < WORDS; i++)
        set->words[i] &= other->words[i];
}

void gf_set_subtract(struct gf_set *set, const struct gf_set *other)
{
    for (int i = 0; i < WORDS; i++)
        set->words[i] &= ~other->words[i];
}

void gf_set_print(const struct gf_set *set, struct gf_buffer *out)
{
    for (int first = gf_set_next(set, 0); first >= 0;) {
        int last = first;

        while (last + 1 < GF_SET_SIZE && gf_set_has(set, last + 1))
            last++;
        gf_buffer_add_int(out, first);
        if (last > first) {
            gf_buffer_add_char(out, '-');
            gf_buffer_add_int(out, last);
        }
        first = gf_set_next(set, last + 1);
        if (first >= 0)
            gf_buffer_add_char(out, ',');
    }
}

bool gf_set_parse(const char *list, struct gf_set *set)
{
    *set = (struct gf_set){0};
    for (char *end; isdigit((unsigned char)*list); list = end + (*end == ',')) {
        unsigned long first = strtoul(list, &end, 10), last = first;

        if (*end == '-' && isdigit((unsigned char)end[1]))
            last = strtoul(end + 1, &end, 10);
        if (last < first || last >= GF_SET_SIZE || (*end && *end != ','))
            return false;
        while (first <= last)
            gf_set_add(set, (int)first++);
    }
    return !*list;
}
