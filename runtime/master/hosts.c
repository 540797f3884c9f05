#include "hosts.h"

#include <stdlib.h>

#include "farm.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/map.h"
#include "peers.h"

struct host {
    struct gf_layout *layout;
    GF_ARRAY(int) ranks;
};

struct gf_hosts {
    GF_ARRAY(struct host) all;
    GF_ARRAY(int) of_rank;
    int slot_count;
    struct gf_buffer slots, cpus, numa_nodes;
};

/* Hosts are usually alike, so each warning is given once. */
static void warn(const struct gf_hosts *hosts)
{
    struct gf_strings warnings = {0};

    for (size_t i = 0; i < hosts->all.count; i++) {
        const struct gf_layout *layout = hosts->all.items[i].layout;
        bool left_out = !layout->card_count && hosts->slot_count;
        const char *warning = left_out ? layout->why_none : layout->warning;
        size_t given = warnings.texts.count;

        if (*warning && gf_strings_add(&warnings, warning) > given)
            gf_say("%s: %s%s", layout->host, left_out ? "no usable GPU: " : "", warning);
    }
    gf_strings_free(&warnings);
}

struct gf_hosts *gf_hosts_create(const struct gf_buffer *views, int rank_count, int cpu_slots)
{
    struct gf_hosts *hosts = gf_alloc(1, sizeof *hosts);
    const struct gf_buffer **members = gf_alloc(rank_count, sizeof *members);
    struct gf_strings names = {0};

    for (int rank = 0; rank < rank_count; rank++) {
        int host = (int)gf_strings_add(&names, gf_view_host(&views[rank])) - 1;

        if (hosts->all.count < names.texts.count)
            GF_PUSH(hosts->all, (struct host){0});
        GF_PUSH(hosts->all.items[host].ranks, rank);
        GF_PUSH(hosts->of_rank, host);
    }
    for (struct host *host = hosts->all.items; host < hosts->all.items + hosts->all.count; host++) {
        for (size_t i = 0; i < host->ranks.count; i++)
            members[i] = &views[host->ranks.items[i]];
        host->layout = gf_layout_create(members, (int)host->ranks.count, cpu_slots);
        hosts->slot_count += host->layout->card_count;
    }
    warn(hosts);
    gf_strings_free(&names);
    free(members);
    return hosts;
}

void gf_hosts_destroy(struct gf_hosts *hosts)
{
    if (!hosts)
        return;
    for (size_t i = 0; i < hosts->all.count; i++) {
        free(hosts->all.items[i].ranks.items);
        gf_layout_destroy(hosts->all.items[i].layout);
    }
    free(hosts->all.items);
    free(hosts->of_rank.items);
    gf_buffer_free(&hosts->slots);
    gf_buffer_free(&hosts->cpus);
    gf_buffer_free(&hosts->numa_nodes);
    free(hosts);
}

int gf_hosts_count(const struct gf_hosts *hosts)
{
    return (int)hosts->all.count;
}

int gf_hosts_slot_count(const struct gf_hosts *hosts)
{
    return hosts->slot_count;
}

int gf_host_of(const struct gf_hosts *hosts, int rank)
{
    return hosts->of_rank.items[rank];
}

const struct gf_layout *gf_host_layout(const struct gf_hosts *hosts, int host)
{
    return hosts->all.items[host].layout;
}

struct gf_cluster *gf_hosts_cluster(const struct gf_hosts *hosts)
{
    struct gf_cluster *cluster = gf_cluster_create();

    for (size_t i = 0; i < hosts->all.count; i++)
        gf_cluster_add_node(cluster, hosts->all.items[i].layout, hosts->all.items[i].ranks.items);
    return cluster;
}

void gf_hosts_explain_no_cards(const struct gf_hosts *hosts)
{
    const struct gf_layout *layout = hosts->all.items[0].layout;

    gf_say("no usable GPU on %s: %s", layout->host, layout->why_none);
    gf_say("to run without GPUs, add --cpu-slots N");
}

static void welcome_member(const struct gf_farm *farm, const struct host *host, int member,
                           uint32_t session, struct gf_message message)
{
    const struct gf_layout *layout = host->layout;
    size_t size = sizeof(struct gf_welcome) + layout->card_count * sizeof(int16_t);
    struct gf_welcome *welcome = gf_alloc(1, size);

    welcome->session = session;
    for (int slot = 0; slot < layout->card_count; slot++) {
        welcome->devices[slot] = (int16_t)layout->members[member].devices[slot];
        if (layout->cards[slot].owner == member)
            gf_set_add(&welcome->owned_slots, slot);
    }
    message.body = welcome;
    message.body_size = size;
    message.texts[GF_WELCOME_HOST] = layout->host;
    gf_peers_send(farm->peers, host->ranks.items[member], &message);
    free(welcome);
}

void gf_hosts_welcome(const struct gf_farm *farm, uint32_t session,
                      const struct gf_message *message)
{
    GF_AUTO_BUFFER(environment);

    if (farm->config->environment)
        gf_env_pack(farm->config->environment, &environment);
    for (int i = 0; i < gf_hosts_count(farm->hosts); i++) {
        const struct host *host = &farm->hosts->all.items[i];

        for (int member = 0; member < host->layout->member_count; member++) {
            if (environment.length && i != gf_host_of(farm->hosts, GF_MASTER_RANK))
                gf_peers_send(farm->peers, host->ranks.items[member],
                              &(struct gf_message){
                                  GF_ENVIRONMENT, environment.data, environment.length, {NULL}});
            welcome_member(farm, host, member, session, *message);
        }
    }
}

static const char *print_set(const struct gf_set *set, struct gf_buffer *out)
{
    gf_buffer_clear(out);
    gf_set_print(set, out);
    return gf_buffer_text(out);
}

struct gf_place_names gf_hosts_describe(struct gf_hosts *hosts, int host,
                                        const struct gf_set *cards, const struct gf_set *cores)
{
    const struct gf_layout *layout = hosts->all.items[host].layout;
    struct gf_set cpus = {0}, numa_nodes = {0};
    int slot = gf_set_next(cards, 0);

    gf_layout_locate(layout, cores, &cpus, &numa_nodes);
    return (struct gf_place_names){slot >= 0 ? slot : layout->card_count + gf_set_next(cores, 0),
                                   layout->host, print_set(cards, &hosts->slots),
                                   print_set(&cpus, &hosts->cpus),
                                   print_set(&numa_nodes, &hosts->numa_nodes)};
}

static const char *known(const char *text)
{
    return *text ? text : NULL;
}

void gf_hosts_record(struct gf_hosts *hosts, struct gf_run *run)
{
    for (int host = 0; host < gf_hosts_count(hosts); host++) {
        const struct gf_layout *layout = gf_host_layout(hosts, host);

        for (int slot = 0; slot < layout->card_count; slot++) {
            const struct gf_device *device = &layout->cards[slot].device;
            struct gf_place_names place =
                gf_hosts_describe(hosts, host, &(struct gf_set){0}, &layout->cards[slot].home);
            struct gf_slot_record record = {
                .host = layout->host,
                .slot = slot,
                .cpus = place.cpus,
                .numa = known(place.numa_nodes),
                .cpu_model = known(layout->cpu_model),
                .vendor = gf_vendor_name(device->vendor),
                .model = known(device->model),
                .uuid = known(device->uuid),
                .pci = known(device->pci),
                .driver_version = known(device->driver_version),
                .runtime_version = known(device->runtime_version),
                .memory_bytes = device->memory_bytes > 0 ? device->memory_bytes : GF_UNKNOWN};

            gf_run_apply(run, &(struct gf_record){GF_RECORD_SLOT, .slot = record});
        }
    }
}

char *gf_slot_name(const struct gf_hosts *hosts, int host, int slot)
{
    const struct gf_layout *layout = gf_host_layout(hosts, host);
    const struct gf_device *device = &layout->cards[slot].device;

    if (device->vendor == GF_VENDOR_NONE)
        return gf_format("%s slot %d", layout->host, slot);
    return gf_format("%s slot %d (%s, %s)", layout->host, slot, device->pci, device->uuid);
}
