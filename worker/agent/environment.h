/* environment.h - tasks' environment: what all have in common, and what each place adds. */
#ifndef GPUFARM_AGENT_ENVIRONMENT_H
#define GPUFARM_AGENT_ENVIRONMENT_H

#include "cards.h"
#include "gpufarm/base/env.h"
#include "gpufarm/transport/protocol.h"

/* What all tasks of a rank run with. The agent fills it before it says GF_READY, and from then on
 * nothing changes it. */
struct gf_setting {
    const struct gf_terms *terms;
    struct gf_message *welcome;
    struct gf_cards *cards;
    struct gf_env env;
};

void gf_environment_init(struct gf_env *env, char *const *inherited);

/* These add what GF_ENVIRONMENT and GF_WELCOME say. */
void gf_environment_adopt(struct gf_env *env, const struct gf_message *message);
void gf_environment_welcome(struct gf_env *env, const struct gf_message *message);

/* Adds an order's place to a copy of the common environment, and returns that place's devices. */
struct gf_set gf_environment_for_place(struct gf_env *env, const struct gf_cards *cards,
                                       const struct gf_message *order);

#endif
