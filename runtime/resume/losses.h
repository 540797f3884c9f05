/* losses.h - which tasks no longer have the files that they wrote.
 * Files that went while a dependent ran were tidied away. That is recorded, and is no loss. */
#ifndef GPUFARM_RESUME_LOSSES_H
#define GPUFARM_RESUME_LOSSES_H

#include "gpufarm/farm/plan.h"

struct gf_losses;

/* Looks at the files of the entries from 'first' on. After a run, 'closing' spares it those of
 * every task that no dependent can have tidied up after. Borrows 'work'. */
struct gf_losses *gf_losses_find(const struct gf_work *work, uint32_t first, bool closing);

/* Accepts NULL. */
void gf_losses_destroy(struct gf_losses *losses);

/* Such as "out.pt is gone", or NULL. */
const char *gf_loss_of(const struct gf_losses *losses, uint32_t index);

/* For a mark that accepts the entry's loss: the list of what it still has. NULL without a loss. */
const char *gf_losses_remainder(const struct gf_losses *losses, uint32_t index);

/* What keeps tasks from overwriting each other's files, or NULL if none did. */
const char *gf_losses_remedy(const struct gf_losses *losses);

/* Marks the tasks whose files were tidied away, so that nobody looks for those again. */
void gf_losses_record(const struct gf_losses *losses);

#endif
