/* sequels.h - which inputs were rewritten by a later step of their reader's own pipeline, as when
 * training goes on from a checkpoint that has been evaluated. Running the reader again could only
 * make it read the wrong file. */
#ifndef GPUFARM_RESUME_SEQUELS_H
#define GPUFARM_RESUME_SEQUELS_H

#include "gpufarm/farm/plan.h"

struct gf_sequels;

/* Borrows 'work', which must not change meanwhile. */
struct gf_sequels *gf_sequels_create(const struct gf_work *work);
void gf_sequels_destroy(struct gf_sequels *sequels); /* accepts NULL */

/* Whether the file is as a task left it that waits for this entry; or one that has no order with
 * it, stands later in the list and ran in the same session. */
bool gf_is_sequels_work(struct gf_sequels *sequels, uint32_t index, const char *path);

#endif
