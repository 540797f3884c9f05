/* Tasks' environment: what all have in common, and what each place adds. */
#include <stdlib.h>
#include <string.h>

#include "gpufarm/batch/batch.h"
#include "gpufarm/batch/job.h"
#include "state.h"

static const char *const hosts_own_variables[] = {GF_BATCH_HOST_VARIABLES,
                                                  "SSH_*",
                                                  "XDG_*",
                                                  "HOST",
                                                  "HOSTNAME",
                                                  "DISPLAY",
                                                  "KRB5CCNAME",
                                                  "TMPDIR"};

void gf_environment_init(struct gf_env *env, char *const *inherited)
{
    gf_env_init(env, inherited);
    gf_job_enter(env);
}

/* mpirun gives other hosts a login environment, in which the same line could do other work. */
void gf_environment_adopt(struct gf_env *env, const struct gf_message *message)
{
    struct gf_env sent, masters;

    gf_env_unpack(&sent, message->body, message->body_size);
    gf_environment_init(&masters, sent.entries.items);
    for (size_t i = 0; i < GF_COUNT(hosts_own_variables); i++)
        gf_env_unset_matching(&masters, hosts_own_variables[i]);
    gf_env_merge(env, &masters);
    gf_env_free(&masters);
    gf_env_free(&sent);
}

static void expose_cards(struct place *place, const struct gf_agent *agent)
{
    struct gf_set slots;
    int chosen[GF_MAX_DEVICES], count = 0;

    gf_set_parse(place->slots, &slots);
    if (agent->devices->count) {
        GF_EACH (slot, &slots) {
            chosen[count] = agent->welcome->devices[slot];
            gf_set_add(&place->devices, chosen[count++]);
        }
    }
    gf_devices_expose(agent->devices, chosen, count, &place->env);
    gf_env_export_int(&place->env, "GPUFARM_GPUS", count);
}

void gf_place_init(struct place *place, const struct gf_agent *agent,
                   const struct gf_message *message)
{
    const struct gf_order *order = message->body;
    struct gf_set cpus;

    *place = (struct place){.slot = order->slot,
                            .cores = order->cores,
                            .threads = order->threads,
                            .slots = gf_strdup(message->texts[GF_ORDER_SLOTS]),
                            .cpus = gf_strdup(message->texts[GF_ORDER_CPUS]),
                            .numa_nodes = gf_strdup(message->texts[GF_ORDER_NUMA_NODES])};
    gf_env_init(&place->env, agent->env.entries.items);
    expose_cards(place, agent);
    gf_env_export_int(&place->env, "GPUFARM_SLOT", place->slot);
    gf_env_export_int(&place->env, "GPUFARM_CORES", place->cores);
    gf_set_parse(place->cpus, &cpus);
    gf_job_export_share(&place->env, &(struct gf_job_share){.cards = gf_set_count(&place->devices),
                                                            .cores = place->cores,
                                                            .cpus = gf_set_count(&cpus),
                                                            .threads = place->threads});
}

bool gf_place_matches(const struct place *place, const struct gf_message *message)
{
    const struct gf_order *order = message->body;

    return place->slots && place->slot == order->slot && place->threads == order->threads &&
           strcmp(place->slots, message->texts[GF_ORDER_SLOTS]) == 0 &&
           strcmp(place->cpus, message->texts[GF_ORDER_CPUS]) == 0;
}

void gf_place_free(struct place *place)
{
    free(place->slots);
    free(place->cpus);
    free(place->numa_nodes);
    gf_env_free(&place->env);
}
