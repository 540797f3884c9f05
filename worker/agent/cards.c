/* Readings and health checks of this rank's cards, both made in threads. The master speaks of
 * slots; the GPU module speaks of this rank's devices. */
#include <stdlib.h>

#include "gpufarm/node/telemetry.h"
#include "state.h"

void gf_cards_start(struct gf_agent *agent, const char *token)
{
    const struct gf_welcome *welcome = agent->welcome;
    struct gf_set owned = {0}, occupied = {0};

    if (!agent->devices->count)
        return;
    GF_EACH (slot, &welcome->owned_slots)
        gf_set_add(&owned, welcome->devices[slot]);
    agent->telemetry = gf_telemetry_start(agent->devices, &owned, token, &occupied);
    GF_EACH (slot, &welcome->owned_slots)
        if (gf_set_has(&occupied, welcome->devices[slot]))
            gf_set_add(&agent->occupied_slots, slot);
}

static void *run_check(void *argument)
{
    struct check *check = argument;

    check->faulty = gf_device_check(check->devices, check->device, &check->fault) < 0;
    check->done = true;
    return NULL;
}

void gf_cards_check(struct gf_agent *agent, int slot)
{
    struct check *check = gf_alloc(1, sizeof *check);

    check->devices = agent->devices;
    check->slot = slot;
    check->device = agent->welcome->devices[slot];
    check->thread = gf_start_thread(run_check, check);
    GF_PUSH(agent->checks, check);
}

void gf_cards_report(struct gf_agent *agent)
{
    struct gf_sample sample;

    for (size_t i = agent->checks.count; i-- > 0;) {
        struct check *check = agent->checks.items[i];

        if (!check->done)
            continue;
        pthread_join(check->thread, NULL);
        gf_agent_tell(
            agent, GF_MESSAGE(GF_CHECKED, &check->slot, check->faulty ? check->fault.text : NULL));
        free(check);
        agent->checks.items[i] = agent->checks.items[--agent->checks.count];
    }
    while (agent->telemetry && gf_telemetry_next_sample(agent->telemetry, &sample)) {
        GF_EACH (slot, &agent->welcome->owned_slots) {
            if (agent->welcome->devices[slot] == sample.device) {
                sample.device = slot;
                gf_agent_tell(agent, GF_MESSAGE(GF_SAMPLED, &sample, NULL));
                break;
            }
        }
    }
}

void gf_cards_stop(struct gf_agent *agent)
{
    for (size_t i = 0; i < agent->checks.count; i++) {
        pthread_join(agent->checks.items[i]->thread, NULL);
        free(agent->checks.items[i]);
    }
    free(agent->checks.items);
    gf_telemetry_stop(agent->telemetry);
}
