/* succession.h - whether a lock's holder may be succeeded. The answer is yes only once none of its
 * tasks can be running, on any host. Nothing here creates or changes a holder's file. */
#ifndef GPUFARM_SUCCESSION_H
#define GPUFARM_SUCCESSION_H

#include "holder.h"

enum gf_succession {
    GF_LOCK_UNDECIDED,
    GF_LOCK_VACANT,
    GF_LOCK_OCCUPIED,
    GF_LOCK_CHANGED_HANDS,
    GF_LOCK_UNREADABLE
};

/* Watches the latest holder until its fate is clear, which may take as long as its lease. It is
 * left in 'seen', with its strings in 'arena'. GF_LOCK_UNREADABLE comes with errno. */
enum gf_succession gf_succession_judge(const char *run_dir, const struct gf_holder *self,
                                       struct gf_arena *arena, struct gf_holder_file *seen);

#endif
