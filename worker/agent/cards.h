/* cards.h - this rank's cards: their readings and health checks. The master speaks of slots and the
 * GPU module of this rank's devices, and only this module knows which is which. */
#ifndef GPUFARM_AGENT_CARDS_H
#define GPUFARM_AGENT_CARDS_H

#include "gpufarm/node/telemetry.h"
#include "threads.h"

struct gf_cards;
struct gf_env;

/* Borrows its arguments. Waits for a first reading, and fills the slots that strangers use. */
struct gf_cards *gf_cards_open(const struct gf_devices *devices, const struct gf_message *welcome,
                               struct gf_set *occupied_slots);

/* Accepts NULL. */
void gf_cards_close(struct gf_cards *cards);

/* NULL on CPU slots. */
struct gf_telemetry *gf_cards_telemetry(const struct gf_cards *cards);

/* Shows the slots in a list such as "0-3" to a task, and returns their devices. */
struct gf_set gf_cards_expose(const struct gf_cards *cards, const char *slots, struct gf_env *env);

/* Answers GF_CHECK with GF_CHECKED. The context is the cards. */
gf_job gf_cards_check;

/* Appends a GF_SAMPLED for each new reading. */
void gf_cards_report(struct gf_cards *cards, struct gf_buffer *messages);

#endif
