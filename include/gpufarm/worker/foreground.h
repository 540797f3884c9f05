/* foreground.h - what an agent and its worker do for a task, for one that gets this terminal. */
#ifndef GPUFARM_FOREGROUND_H
#define GPUFARM_FOREGROUND_H

struct gf_cards;
struct gf_devices;
struct gf_message;
struct gf_set;

/* Fills the slots that other processes are using. */
struct gf_cards *gf_foreground_open(const struct gf_devices *devices,
                                    const struct gf_message *welcome,
                                    struct gf_set *occupied_slots);

/* Closes 'cards', and becomes the task of a GF_START order. */
_Noreturn void gf_foreground_start(struct gf_cards *cards, const struct gf_message *welcome,
                                   const struct gf_message *order);

#endif
