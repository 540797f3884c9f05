/* The job's hosts: which ranks share one, and what each rank drives there. */
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/env.h"
#include "gpufarm/run/journal.h"
#include "gpufarm/run/record.h"
#include "state.h"

static void lay_out(struct gf_master *master, struct host *host)
{
    const struct gf_buffer **views = gf_alloc(host->ranks.count, sizeof *views);

    for (size_t i = 0; i < host->ranks.count; i++)
        views[i] = &master->peers[host->ranks.items[i]].view;
    host->layout = gf_layout_create(views, (int)host->ranks.count, master->config->cpu_slots);
    host->slots = gf_alloc(host->layout->card_count, sizeof *host->slots);
    master->slot_count += host->layout->card_count;
    for (size_t i = 0; i < host->ranks.count; i++)
        gf_buffer_free(&master->peers[host->ranks.items[i]].view);
    free(views);
}

void gf_hosts_arrange(struct gf_master *master)
{
    struct gf_strings names = {0}, warnings = {0};

    for (int rank = 0; rank < master->peer_count; rank++) {
        struct peer *peer = &master->peers[rank];

        peer->host = (int)gf_strings_add(&names, gf_view_host(&peer->view)) - 1;
        if (master->hosts.count < names.texts.count)
            GF_PUSH(master->hosts, (struct host){0});

        struct host *host = &master->hosts.items[peer->host];

        peer->member = (int)host->ranks.count;
        GF_PUSH(host->ranks, rank);
    }
    for (size_t i = 0; i < master->hosts.count; i++)
        lay_out(master, &master->hosts.items[i]);

    /* Hosts are usually alike, so each warning is given once. */
    for (size_t i = 0; i < master->hosts.count; i++) {
        const struct gf_layout *layout = master->hosts.items[i].layout;
        bool left_out = !layout->card_count && master->slot_count;
        const char *warning = left_out ? layout->why_none : layout->warning;
        size_t given = warnings.texts.count;

        if (*warning && gf_strings_add(&warnings, warning) > given)
            gf_say("%s: %s%s", layout->host, left_out ? "no usable GPU: " : "", warning);
    }
    gf_strings_free(&names);
    gf_strings_free(&warnings);
}

void gf_hosts_explain_no_cards(const struct gf_master *master)
{
    const struct gf_layout *layout = master->hosts.items[0].layout;

    gf_say("no usable GPU on %s: %s", layout->host, layout->why_none);
    gf_say("to run without GPUs, add --cpu-slots N");
}

void gf_hosts_welcome(struct gf_master *master, const char *dead_tokens)
{
    struct gf_buffer environment = {0};

    if (master->config->environment)
        gf_env_pack(master->config->environment, &environment);
    for (int rank = 0; rank < master->peer_count; rank++) {
        const struct peer *peer = &master->peers[rank];
        const struct gf_layout *layout = master->hosts.items[peer->host].layout;
        size_t size = sizeof(struct gf_welcome) + layout->card_count * sizeof(int16_t);
        struct gf_welcome *welcome = gf_alloc(1, size);

        if (environment.length && peer->host != master->peers[GF_MASTER_RANK].host)
            gf_transport_send(
                master->transport, rank,
                &(struct gf_message){GF_ENVIRONMENT, environment.data, environment.length, {NULL}});
        welcome->session = master->session;
        for (int slot = 0; slot < layout->card_count; slot++) {
            welcome->devices[slot] = (int16_t)layout->members[peer->member].devices[slot];
            if (layout->cards[slot].owner == peer->member)
                gf_set_add(&welcome->owned_slots, slot);
        }
        gf_transport_send(master->transport, rank,
                          &(struct gf_message){GF_WELCOME,
                                               welcome,
                                               size,
                                               {master->plan.directory, master->run_dir,
                                                layout->host, master->token, dead_tokens}});
        free(welcome);
    }
    gf_buffer_free(&environment);
}

/* Replaces both buffers' contents with lists. */
void gf_locate(const struct gf_layout *layout, const struct gf_set *cores, struct gf_buffer *cpus,
               struct gf_buffer *numa_nodes)
{
    struct gf_set cpu_set = {0}, numa_set = {0};

    gf_layout_locate(layout, cores, &cpu_set, &numa_set);
    gf_buffer_clear(cpus);
    gf_buffer_clear(numa_nodes);
    gf_set_print(&cpu_set, cpus);
    gf_set_print(&numa_set, numa_nodes);
}

static const char *known(const char *text)
{
    return *text ? text : NULL;
}

void gf_hosts_record(struct gf_master *master)
{
    for (size_t i = 0; i < master->hosts.count; i++) {
        const struct gf_layout *layout = master->hosts.items[i].layout;

        for (int slot = 0; slot < layout->card_count; slot++) {
            const struct gf_device *device = &layout->cards[slot].device;

            gf_locate(layout, &layout->cards[slot].home, &master->cpus, &master->numa_nodes);

            struct gf_record record = {GF_RECORD_SLOT,
                                       .slot = {.host = layout->host,
                                                .slot = slot,
                                                .cpus = master->cpus.data,
                                                .numa = master->numa_nodes.data,
                                                .cpu_model = known(layout->cpu_model),
                                                .vendor = gf_vendor_name(device->vendor),
                                                .model = known(device->model),
                                                .uuid = known(device->uuid),
                                                .pci = known(device->pci),
                                                .driver_version = known(device->driver_version),
                                                .runtime_version = known(device->runtime_version),
                                                .memory_bytes = device->memory_bytes > 0
                                                                    ? device->memory_bytes
                                                                    : GF_UNKNOWN}};

            gf_run_apply(master->plan.run, &record);
        }
    }
}

/* The caller frees it. */
char *gf_slot_name(const struct gf_master *master, int host, int slot)
{
    const struct gf_layout *layout = master->hosts.items[host].layout;
    const struct gf_device *device = &layout->cards[slot].device;

    if (device->vendor == GF_VENDOR_NONE)
        return gf_format("%s slot %d", layout->host, slot);
    return gf_format("%s slot %d (%s, %s)", layout->host, slot, device->pci, device->uuid);
}

void gf_hosts_free(struct gf_master *master)
{
    for (size_t i = 0; i < master->hosts.count; i++) {
        struct host *host = &master->hosts.items[i];

        for (int slot = 0; slot < host->layout->card_count; slot++) {
            free(host->slots[slot].shared.items);
            free(host->slots[slot].fault);
            free(host->slots[slot].retirement);
        }
        free(host->slots);
        free(host->ranks.items);
        gf_layout_destroy(host->layout);
    }
    free(master->hosts.items);
}
