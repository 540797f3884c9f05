/* reasons.h - why each task of a plan runs or does not, in a few words. */
#ifndef GPUFARM_RESUME_REASONS_H
#define GPUFARM_RESUME_REASONS_H

#include "gpufarm/farm/plan.h"

struct gf_reasons;

/* Borrows both. The plan has been made, and not recorded. */
struct gf_reasons *gf_reasons_create(const struct gf_plan *plan, const struct gf_config *config);
void gf_reasons_destroy(struct gf_reasons *reasons);

/* Both append printable text: the reason, and "file:line". */
void gf_add_reason(struct gf_buffer *out, const struct gf_reasons *reasons, uint32_t index);
void gf_add_place_of(struct gf_buffer *out, const struct gf_plan *plan, uint32_t index);

#endif
