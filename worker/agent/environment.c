#include "environment.h"

#include "gpufarm/batch/batch.h"
#include "gpufarm/batch/job.h"
#include "gpufarm/worker/worker.h"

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

void gf_environment_welcome(struct gf_env *env, const struct gf_message *message)
{
    gf_env_export(env, "GPUFARM_RUN_DIR", message->texts[GF_WELCOME_RUN_DIR]);
    gf_env_set(env, GF_SESSION_VARIABLE, message->texts[GF_WELCOME_TOKEN]);

    /* Python would hold its output back from a live log, and lose it when the task is stopped. */
    if (!gf_env_get(env, "PYTHONUNBUFFERED"))
        gf_env_export(env, "PYTHONUNBUFFERED", "1");
}

struct gf_set gf_environment_for_place(struct gf_env *env, const struct gf_cards *cards,
                                       const struct gf_message *message)
{
    const struct gf_order *order = message->body;
    struct gf_set cpus;

    gf_set_parse(message->texts[GF_ORDER_CPUS], &cpus);

    struct gf_set devices = gf_cards_expose(cards, message->texts[GF_ORDER_SLOTS], env);

    gf_env_export_int(env, "GPUFARM_GPUS", gf_set_count(&devices));
    gf_env_export_int(env, "GPUFARM_SLOT", order->slot);
    gf_env_export_int(env, "GPUFARM_CORES", order->cores);
    gf_job_export_share(env, &(struct gf_job_share){.cards = gf_set_count(&devices),
                                                    .cores = order->cores,
                                                    .cpus = gf_set_count(&cpus),
                                                    .threads = order->threads});
    return devices;
}
