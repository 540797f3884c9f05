/* rank.h - the life of one rank: an agent and, on rank 0, the master, in one loop. */
#ifndef GPUFARM_RANK_H
#define GPUFARM_RANK_H

struct gf_config;
struct gf_env;
struct gf_launch;

/* Returns the exit status. Only rank 0 gives the run's, so that launchers report it once. */
int gf_rank_run(const struct gf_config *config, const struct gf_launch *launch,
                const struct gf_env *inherited);

#endif
