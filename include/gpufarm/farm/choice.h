/* choice.h - what --only and --redo make of each task of a plan.
 * Every parent of a task that may run either may run too, or has ended. */
#ifndef GPUFARM_CHOICE_H
#define GPUFARM_CHOICE_H

#include "gpufarm/run/run.h"

struct gf_choice;
struct gf_config;
struct gf_work;

/* Whether either option was given. */
bool gf_is_choosing(const struct gf_config *config);

/* Borrows both. A job that was 'requeued' has already redone what it should. */
struct gf_choice *gf_choice_create(const struct gf_config *config, const struct gf_work *work,
                                   bool requeued);

/* Accepts NULL. */
void gf_choice_destroy(struct gf_choice *choice);

/* Takes in the entries that have got their ids since the last call, whose edges start at
 * 'first_edge'. The first call must have all that the session starts with. */
void gf_choice_extend(struct gf_choice *choice, size_t first_edge);

/* Ends the choosing: what is added from now on is to run. Returns 0, or -1 after telling the user
 * which words mean nothing. */
int gf_choice_close(struct gf_choice *choice);

enum gf_role gf_choice_role(const struct gf_choice *choice, uint32_t index);
bool gf_choice_redoes(const struct gf_choice *choice, uint32_t index);

/* Tells the run the roles of the new entries, which it lists. */
void gf_choice_apply(struct gf_choice *choice);

#endif
