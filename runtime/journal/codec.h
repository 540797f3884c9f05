/* codec.h - records as the lines of a journal. */
#ifndef GPUFARM_CODEC_H
#define GPUFARM_CODEC_H

#include <stddef.h>

#include "gpufarm/run/record.h"

/* Every line starts so. No other part of a line can, because strings escape their quotes. */
#define GF_LINE_START "{\"type\":\""

struct gf_arena;
struct gf_buffer;

enum gf_decoding {
    GF_LINE_RECORD,
    GF_LINE_UNKNOWN, /* sound, but of a type that a later release added */
    GF_LINE_DAMAGED,
    GF_LINE_NEWER, /* it starts a segment of a later format */
};

/* Appends the line and its newline. */
void gf_record_encode(const struct gf_record *record, struct gf_buffer *out);

/* 'line' lacks its newline. The record's strings live in 'arena'. */
enum gf_decoding gf_record_decode(const char *line, size_t size, struct gf_arena *arena,
                                  struct gf_record *record);

#endif
