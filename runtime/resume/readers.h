/* readers.h - finds the order between tasks that only their files show. */
#ifndef GPUFARM_RESUME_READERS_H
#define GPUFARM_RESUME_READERS_H

#include "gpufarm/farm/plan.h"

/* Makes each task wait for those in 'rerun' that wrote a file which it read, unless the two have an
 * order already or that would make a cycle. Returns whether any edge was added. */
bool gf_readers_follow(const struct gf_work *work, const gf_task_indices *rerun);

#endif
