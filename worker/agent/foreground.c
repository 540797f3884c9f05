#include "gpufarm/worker/foreground.h"

#include <unistd.h>

#include "environment.h"
#include "gpufarm/base/cpus.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/batch/job.h"
#include "gpufarm/worker/worker.h"

struct gf_cards *gf_foreground_open(const struct gf_devices *devices,
                                    const struct gf_message *welcome, struct gf_set *occupied_slots)
{
    return gf_cards_open(devices, welcome, occupied_slots);
}

void gf_foreground_start(struct gf_cards *cards, const struct gf_message *welcome,
                         const struct gf_message *order)
{
    struct gf_set cpus, numa_nodes;
    struct gf_error err;
    struct gf_env env;
    int port = gf_claim_port();

    gf_environment_init(&env, environ);
    gf_environment_welcome(&env, welcome);
    gf_environment_for_place(&env, cards, order);
    gf_cards_close(cards);
    if (port > 0)
        gf_job_export_port(&env, port);
    gf_export_task(&env, order);
    gf_set_parse(order->texts[GF_ORDER_CPUS], &cpus);
    gf_set_parse(order->texts[GF_ORDER_NUMA_NODES], &numa_nodes);
    if (gf_bind(&cpus, &numa_nodes, &err) < 0) {
        gf_say("%s", err.text);
        _exit(GF_EXIT_BROKEN);
    }
    gf_become_task(order->texts[GF_ORDER_COMMAND], order->texts[GF_ORDER_DIR], &env);
}
