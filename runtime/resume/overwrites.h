/* overwrites.h - which of the times that a task's file was written over cost it a result. */
#ifndef GPUFARM_RESUME_OVERWRITES_H
#define GPUFARM_RESUME_OVERWRITES_H

#include "gpufarm/farm/plan.h"

struct gf_overwrites;

/* Borrows 'work', whose list must not grow between questions. Costs nothing until one is found. */
struct gf_overwrites *gf_overwrites_create(const struct gf_work *work);
void gf_overwrites_destroy(struct gf_overwrites *overwrites);

/* A file that the entry has lost to another task, or NULL. */
const char *gf_overwritten_file(struct gf_overwrites *overwrites, uint32_t index);

#endif
