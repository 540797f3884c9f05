/* packing.h - plans tasks of known durations onto equal cards, more tightly than longest first.
 * With only a few tasks for each card, that can end a tenth later than it need. */
#ifndef GPUFARM_PACKING_H
#define GPUFARM_PACKING_H

#include <stdbool.h>
#include <stddef.h>

/* Replaces each task's duration by the time from its planned start to the plan's end. Starting the
 * highest of those on whichever card is free ends no later than the plan.
 * Returns false, and changes nothing, if longest first is as good. */
bool gf_pack(float *seconds, size_t count, size_t cards);

#endif
