#include "cards.h"

#include <stdlib.h>

#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/node/gpu.h"
#include "gpufarm/transport/protocol.h"

struct gf_cards {
    const struct gf_devices *devices;
    const struct gf_welcome *welcome;
    struct gf_telemetry *telemetry;
};

struct gf_cards *gf_cards_open(const struct gf_devices *devices, const struct gf_message *message,
                               struct gf_set *occupied_slots)
{
    const struct gf_welcome *welcome = message->body;
    struct gf_cards *cards = gf_alloc(1, sizeof *cards);
    struct gf_set owned = {0}, occupied = {0};

    *cards = (struct gf_cards){devices, welcome, NULL};
    if (!devices->count)
        return cards;
    GF_EACH (slot, &welcome->owned_slots)
        gf_set_add(&owned, welcome->devices[slot]);
    cards->telemetry =
        gf_telemetry_start(devices, &owned, message->texts[GF_WELCOME_TOKEN], &occupied);
    GF_EACH (slot, &welcome->owned_slots)
        if (gf_set_has(&occupied, welcome->devices[slot]))
            gf_set_add(occupied_slots, slot);
    return cards;
}

void gf_cards_close(struct gf_cards *cards)
{
    if (cards)
        gf_telemetry_stop(cards->telemetry);
    free(cards);
}

struct gf_telemetry *gf_cards_telemetry(const struct gf_cards *cards)
{
    return cards->telemetry;
}

struct gf_set gf_cards_expose(const struct gf_cards *cards, const char *list, struct gf_env *env)
{
    struct gf_set slots, devices = {0};
    int chosen[GF_MAX_DEVICES], count = 0;

    gf_set_parse(cards->devices->count ? list : "", &slots);
    GF_EACH (slot, &slots) {
        chosen[count] = cards->welcome->devices[slot];
        gf_set_add(&devices, chosen[count++]);
    }
    gf_devices_expose(cards->devices, chosen, count, env);
    return devices;
}

void gf_cards_check(void *context, const struct gf_message *request, struct gf_buffer *answers)
{
    const struct gf_cards *cards = context;
    const int *slot = request->body;
    struct gf_error fault;
    bool faulty = gf_device_check(cards->devices, cards->welcome->devices[*slot], &fault) < 0;

    gf_message_put(answers, GF_MESSAGE(GF_CHECKED, slot, faulty ? fault.text : NULL));
}

void gf_cards_report(struct gf_cards *cards, struct gf_buffer *messages)
{
    struct gf_sample sample;

    while (cards->telemetry && gf_telemetry_next_sample(cards->telemetry, &sample)) {
        GF_EACH (slot, &cards->welcome->owned_slots) {
            if (cards->welcome->devices[slot] == sample.device) {
                sample.device = slot;
                gf_message_put(messages, GF_MESSAGE(GF_SAMPLED, &sample, NULL));
                break;
            }
        }
    }
}
