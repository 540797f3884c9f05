#include "rank.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/signals.h"
#include "gpufarm/batch/launch.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/farm/master.h"
#include "gpufarm/node/topology.h"
#include "gpufarm/transport/message.h"
#include "gpufarm/transport/network.h"
#include "gpufarm/transport/transport.h"
#include "gpufarm/worker/agent.h"

enum { SIGNALLED = 1, WOKEN = 2 };

struct rank {
    struct gf_transport *transport;
    struct gf_master *master;
    struct gf_agent *agent;
    bool over;
    bool together;
};

static void deliver(void *context, int from, const struct gf_message *message)
{
    struct rank *rank = context;

    if (message->type == GF_WELCOME)
        gf_signals_defer();
    if (message->type == GF_EXIT) {
        rank->over = true;
        rank->together = *(const bool *)message->body;
    } else if (message->type < GF_FIRST_TO_AGENT) {
        gf_master_receive(rank->master, from, message);
    } else {
        gf_agent_receive(rank->agent, message);
    }
}

static void loop(struct rank *rank)
{
    for (;;) {
        gf_transport_receive(rank->transport, deliver, rank);

        int64_t timeout_us = rank->master ? gf_master_step(rank->master) : GF_NEVER;
        eventfd_t wakes;

        if (rank->master)
            gf_transport_flush(rank->transport, false);
        gf_transport_receive_own(rank->transport, deliver, rank);
        if (rank->over)
            return;
        if (gf_agent_is_cut_off(rank->agent)) {
            gf_say("rank %d has lost the master, and has ended its tasks",
                   gf_transport_rank(rank->transport));
            return;
        }

        unsigned readable = gf_agent_wait(rank->agent, timeout_us);

        for (int number; readable & SIGNALLED && (number = gf_signals_next());)
            gf_agent_signal(rank->agent, number);
        if (readable & WOKEN)
            eventfd_read(gf_master_wake_fd(rank->master), &wakes);
    }
}

/* Before MPI starts, since that may bind this process. */
static int look_around(const struct gf_config *config, struct gf_devices *devices,
                       struct gf_buffer *view, struct gf_error *err)
{
    if (config->topology_file)
        return gf_view_import(config->topology_file, view, err);
    if (!config->cpu_slots)
        gf_devices_discover(devices);
    return gf_view_describe(devices, view, err);
}

int gf_rank_run(const struct gf_config *config, const struct gf_launch *launch,
                const struct gf_env *inherited)
{
    GF_AUTO_FREE struct gf_devices *devices = gf_alloc(1, sizeof *devices);
    GF_AUTO_BUFFER(view);
    struct gf_error err;
    int signal_fd = gf_signals_install();

    bool blind = look_around(config, devices, &view, &err) < 0;
    struct gf_network *network = launch->ranks > 1 ? gf_network_open(launch->one_host) : NULL;

    if (network && launch->is_repairable && gf_network_agree(launch->partial)) {
        gf_network_close(network, true, GF_EXIT_BROKEN);
        return GF_RANK_NEEDS_REPAIR;
    }

    struct rank rank = {.transport = gf_transport_create(network)};

    gf_launch_begin(launch);
    if (gf_transport_rank(rank.transport) == GF_MASTER_RANK)
        rank.master = gf_master_create(config, rank.transport);
    rank.agent =
        gf_agent_create(&config->terms, devices, inherited->entries.items, rank.transport,
                        (int[]){signal_fd, rank.master ? gf_master_wake_fd(rank.master) : -1});
    gf_transport_send(
        rank.transport, GF_MASTER_RANK,
        &(struct gf_message){
            GF_HELLO, view.data, view.length, {config->task_file, blind ? err.text : NULL}});
    loop(&rank);

    int status = rank.over ? GF_EXIT_DONE : GF_EXIT_BROKEN;

    if (rank.master)
        status = gf_master_exit_status(rank.master);
    gf_agent_destroy(rank.agent);
    gf_master_destroy(rank.master);
    gf_transport_destroy(rank.transport);
    gf_launch_end(launch, rank.together, status);
    gf_network_close(network, rank.together, status);
    return status;
}
