/* mask.h - which CPUs a rank may give to its tasks.
 * Launchers bind a rank to a core or two by default, so that binding is undone, up to what the
 * job holds. A binding that the user asked for is kept. */
#ifndef GPUFARM_MASK_H
#define GPUFARM_MASK_H

#include "gpufarm/node/topology.h"

struct gf_mask_facts {
    const struct gf_core *cores; /* the whole machine's, in hwloc's order */
    int core_count;
    struct gf_set own;      /* this rank's binding */
    struct gf_set cpuset;   /* the widest that the kernel allows it */
    struct gf_set launcher; /* the binding of mpirun or its daemon; empty without one */
    bool launcher_is_daemon;
    bool launcher_asked; /* that process has a binding option on its command line */
};

/* Fills the members after 'core_count'. Call it from the main thread. */
void gf_mask_observe(struct gf_mask_facts *facts);

/* Both read the launcher's variables too. */
bool gf_mask_is_users(const struct gf_mask_facts *facts);
struct gf_set gf_mask_choose(const struct gf_mask_facts *facts);

/* See gf_view_is_cramped and gf_view_pass_on. */
bool gf_mask_is_cramped(const struct gf_mask_facts *facts);
void gf_mask_pass_on(const struct gf_mask_facts *facts, struct gf_env *env);

#endif
