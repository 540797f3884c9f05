/* segment.h - streams the records of one journal file. */
#ifndef GPUFARM_SEGMENT_H
#define GPUFARM_SEGMENT_H

#include <stdbool.h>
#include <stdint.h>

struct gf_error;
struct gf_record;

/* How far a segment has been read. Zero is its start. */
struct gf_segment_position {
    uint64_t offset;
    uint64_t line;     /* the latest one, from 1 */
    bool damaged_tail; /* what follows the last newline is not the beginning of a record */
};

/* Takes each record in order, and NULL for each damaged line. */
typedef void gf_segment_consumer(void *context, const struct gf_record *record);

/* Reads the whole lines after 'position', which follows along.
 * Returns 0, or -1 with 'err' filled when the file is unreadable or of a newer format. */
int gf_segment_read(const char *path, struct gf_segment_position *position,
                    gf_segment_consumer *consume, void *context, struct gf_error *err);

#endif
