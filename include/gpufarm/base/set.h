/* set.h - small sets of one node's CPUs, cores or cards. Zero is empty. */
#ifndef GPUFARM_SET_H
#define GPUFARM_SET_H

#include <stdbool.h>
#include <stdint.h>

#define GF_SET_SIZE 1024

struct gf_buffer;

struct gf_set {
    uint64_t words[GF_SET_SIZE / 64];
};

#define GF_EACH(member, set)                                                                       \
    for (int(member) = gf_set_next(set, 0); (member) >= 0;                                         \
         (member) = gf_set_next(set, (member) + 1))

static inline bool gf_set_has(const struct gf_set *set, int member)
{
    return set->words[member / 64] >> (member % 64) & 1;
}

static inline void gf_set_add(struct gf_set *set, int member)
{
    set->words[member / 64] |= UINT64_C(1) << (member % 64);
}

static inline void gf_set_remove(struct gf_set *set, int member)
{
    set->words[member / 64] &= ~(UINT64_C(1) << (member % 64));
}

/* The lowest member from 'first' on, or -1. */
int gf_set_next(const struct gf_set *set, int first);
int gf_set_count(const struct gf_set *set);
bool gf_set_is_empty(const struct gf_set *set);
bool gf_set_equals(const struct gf_set *a, const struct gf_set *b);
bool gf_set_overlaps(const struct gf_set *a, const struct gf_set *b);
bool gf_set_includes(const struct gf_set *whole, const struct gf_set *part);

/* These change 'set'. */
void gf_set_unite(struct gf_set *set, const struct gf_set *other);
void gf_set_intersect(struct gf_set *set, const struct gf_set *other);
void gf_set_subtract(struct gf_set *set, const struct gf_set *other);

/* To and from lists such as "0-8,36-44". Parsing returns false for anything else. */
void gf_set_print(const struct gf_set *set, struct gf_buffer *out);
bool gf_set_parse(const char *list, struct gf_set *set);

#endif
