/* units.h - times, sizes and counts as people write and read them. */
#ifndef GPUFARM_UNITS_H
#define GPUFARM_UNITS_H

#include <stdint.h>

struct gf_error;

/* Each returns 0, or -1 with 'err' quoting the text and saying what to write instead. */
int gf_parse_duration(const char *text, int64_t *duration_us, struct gf_error *err);
int gf_parse_size(const char *text, int64_t *bytes, struct gf_error *err);
int gf_parse_int(const char *text, int min, int max, int *value, struct gf_error *err);

/* Returned by value, so that 'gf_show_size(n).text' can be an argument. */
struct gf_label {
    char text[32];
};

struct gf_label gf_show_duration(int64_t duration_us); /* 12ms, 3.25s, 4m05s, 2h10m */
struct gf_label gf_show_size(int64_t bytes);           /* 512B, 1.5GiB */

#endif
