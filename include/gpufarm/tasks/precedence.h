/* precedence.h - whether one task waits for another, at any distance.
 * All answers together take linear time. A graph so tangled that they would take longer gets "yes"
 * from then on, so act only on "no". */
#ifndef GPUFARM_PRECEDENCE_H
#define GPUFARM_PRECEDENCE_H

#include <stdbool.h>
#include <stdint.h>

struct gf_precedence;
struct gf_task_list;

/* Borrows 'list', which must not grow meanwhile. */
struct gf_precedence *gf_precedence_create(const struct gf_task_list *list);

/* Accepts NULL. */
void gf_precedence_destroy(struct gf_precedence *precedence);

/* Every index of the list, each after those that it waits for. */
const uint32_t *gf_precedence_order(const struct gf_precedence *precedence);

/* Whether either of these entries waits for the other. */
bool gf_are_ordered(struct gf_precedence *precedence, uint32_t a, uint32_t b);

#endif
