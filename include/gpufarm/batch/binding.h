/* binding.h - which CPUs a rank may give to its tasks.
 * Launchers bind a rank to a core or two by default, so that binding is undone, up to what the
 * job holds. A binding that the user asked for is always kept. */
#ifndef GPUFARM_BINDING_H
#define GPUFARM_BINDING_H

#include "gpufarm/base/cpus.h"

struct gf_env;

struct gf_binding {
    struct gf_core cores[GF_SET_SIZE]; /* the whole machine's, in hwloc's order */
    int core_count;
    struct gf_set own;      /* this rank's binding */
    struct gf_set cpuset;   /* the widest that the kernel allows it */
    struct gf_set launcher; /* the binding of mpirun or its daemon; empty without one */
    bool launcher_is_daemon;
    bool launcher_asked; /* that process has a binding option on its command line */
};

/* Fills the members after 'core_count'. Call it from the main thread, before MPI starts. The other
 * functions judge by these members and by the launcher's variables. */
void gf_binding_observe(struct gf_binding *binding);

bool gf_binding_is_users(const struct gf_binding *binding);
struct gf_set gf_binding_choose(const struct gf_binding *binding);

/* Whether a control group keeps this rank's step from CPUs of the job that a new step would get. */
bool gf_binding_is_too_narrow(const struct gf_binding *binding);

/* Prepares 'env' for the launcher of such a step, so that the new ranks may use the CPUs that this
 * one may. Otherwise it would pass on its default binding as the user's own. */
void gf_binding_pass_on(const struct gf_binding *binding, struct gf_env *env);

#endif
