#include "hosts.h"

#include <stdio.h>
#include <stdlib.h>

#include "farm.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/map.h"
#include "gpufarm/run/json.h"
#include "peers.h"

/* Hosts are usually alike, so each warning is given once. */
static void warn(const struct gf_hosts *hosts)
{
    struct gf_strings warnings = {0};

    for (int i = 0; i < hosts->count; i++) {
        const struct gf_layout *layout = hosts->layouts[i];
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
    GF_AUTO_FREE const struct gf_buffer **members = gf_alloc(rank_count, sizeof *members);
    struct gf_strings names = {0};

    hosts->layouts = gf_alloc(rank_count, sizeof *hosts->layouts);
    hosts->ranks = gf_alloc(rank_count, sizeof *hosts->ranks);
    hosts->of_rank = gf_alloc(rank_count, sizeof *hosts->of_rank);
    for (int rank = 0; rank < rank_count; rank++) {
        hosts->of_rank[rank] = (int)gf_strings_add(&names, gf_view_host(&views[rank])) - 1;
        GF_PUSH(hosts->ranks[hosts->of_rank[rank]], rank);
    }
    hosts->count = (int)names.texts.count;
    for (int host = 0; host < hosts->count; host++) {
        for (size_t i = 0; i < hosts->ranks[host].count; i++)
            members[i] = &views[hosts->ranks[host].items[i]];
        hosts->layouts[host] = gf_layout_create(members, (int)hosts->ranks[host].count, cpu_slots);
        hosts->slot_count += hosts->layouts[host]->card_count;
    }
    warn(hosts);
    gf_strings_free(&names);
    return hosts;
}

void gf_hosts_destroy(struct gf_hosts *hosts)
{
    if (!hosts)
        return;
    for (int i = 0; i < hosts->count; i++) {
        free(hosts->ranks[i].items);
        gf_layout_destroy(hosts->layouts[i]);
    }
    free(hosts->layouts);
    free(hosts->ranks);
    free(hosts->of_rank);
    gf_buffer_free(&hosts->slots);
    gf_buffer_free(&hosts->cpus);
    gf_buffer_free(&hosts->numa_nodes);
    free(hosts);
}

struct gf_cluster *gf_hosts_cluster(const struct gf_hosts *hosts)
{
    struct gf_cluster *cluster = gf_cluster_create();

    for (int i = 0; i < hosts->count; i++)
        gf_cluster_add_node(cluster, hosts->layouts[i], hosts->ranks[i].items);
    return cluster;
}

void gf_hosts_explain_no_cards(const struct gf_hosts *hosts)
{
    gf_say("no usable GPU on %s: %s", hosts->layouts[0]->host, hosts->layouts[0]->why_none);
    gf_say("to run without GPUs, add --cpu-slots N");
}

struct gf_message *gf_hosts_welcome_for(const struct gf_hosts *hosts, int host, int member,
                                        uint32_t session, struct gf_message message)
{
    const struct gf_layout *layout = hosts->layouts[host];
    size_t size = sizeof(struct gf_welcome) + layout->card_count * sizeof(int16_t);
    GF_AUTO_FREE struct gf_welcome *welcome = gf_alloc(1, size);

    welcome->session = session;
    for (int slot = 0; slot < layout->card_count; slot++) {
        welcome->devices[slot] = (int16_t)layout->members[member].devices[slot];
        if (layout->cards[slot].owner == member)
            gf_set_add(&welcome->owned_slots, slot);
    }
    message.body = welcome;
    message.body_size = size;
    message.texts[GF_WELCOME_HOST] = layout->host;
    return gf_message_copy(&message);
}

void gf_hosts_welcome(const struct gf_farm *farm, uint32_t session,
                      const struct gf_message *message)
{
    GF_AUTO_BUFFER(environment);

    if (farm->config->environment)
        gf_env_pack(farm->config->environment, &environment);
    for (int host = 0; host < farm->hosts->count; host++) {
        for (int member = 0; member < farm->hosts->layouts[host]->member_count; member++) {
            GF_AUTO_FREE struct gf_message *welcome =
                gf_hosts_welcome_for(farm->hosts, host, member, session, *message);

            if (environment.length && host != farm->hosts->of_rank[GF_MASTER_RANK])
                gf_peers_send(farm->peers, farm->hosts->ranks[host].items[member],
                              &(struct gf_message){
                                  GF_ENVIRONMENT, environment.data, environment.length, {NULL}});
            gf_peers_send(farm->peers, farm->hosts->ranks[host].items[member], welcome);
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
    const struct gf_layout *layout = hosts->layouts[host];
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
    for (int host = 0; host < hosts->count; host++) {
        const struct gf_layout *layout = hosts->layouts[host];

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
    const struct gf_layout *layout = hosts->layouts[host];
    const struct gf_device *device = &layout->cards[slot].device;

    if (device->vendor == GF_VENDOR_NONE)
        return gf_format("%s slot %d", layout->host, slot);
    return gf_format("%s slot %d (%s, %s)", layout->host, slot, device->pci, device->uuid);
}

static void add_slot(struct gf_buffer *out, struct gf_hosts *hosts, int host, int slot, bool json)
{
    const struct gf_layout *layout = hosts->layouts[host];
    const struct gf_device *device = &layout->cards[slot].device;
    const char *vendor = gf_vendor_name(device->vendor);
    struct gf_place_names place =
        gf_hosts_describe(hosts, host, &(struct gf_set){0}, &layout->cards[slot].home);

    if (json) {
        gf_json_open_object(out, NULL);
        gf_json_text(out, "host", layout->host);
        gf_json_int(out, "slot", slot);
        gf_json_text(out, "vendor", vendor);
        gf_json_text(out, "pci", vendor ? device->pci : NULL);
        gf_json_text(out, "cpus", place.cpus);
        gf_json_int(out, "numa", layout->cores[gf_set_next(&layout->cards[slot].home, 0)].numa);
        gf_json_text(out, "numa_nodes", place.numa_nodes);
        gf_json_text(out, "model", *device->model ? device->model : NULL);
        gf_json_text(out, "uuid", *device->uuid ? device->uuid : NULL);
        gf_json_close_object(out);
    } else {
        gf_buffer_printf(out, "%-16s %4d  %-6s  %-12s  %-4s  %-20s  %s\n", layout->host, slot,
                         vendor ? vendor : "-", vendor ? device->pci : "-", place.numa_nodes,
                         place.cpus, vendor ? device->model : "CPU slot");
    }
}

int gf_hosts_show_slots(struct gf_hosts *hosts, bool json)
{
    GF_AUTO_BUFFER(out);
    GF_AUTO_BUFFER(shown);

    if (!hosts->slot_count) {
        gf_hosts_explain_no_cards(hosts);
        return GF_EXIT_USAGE;
    }
    if (json)
        gf_json_open_array(&out, NULL);
    else
        gf_buffer_printf(&out, "%-16s %4s  %-6s  %-12s  %-4s  %-20s  %s\n", "HOST", "SLOT",
                         "VENDOR", "PCI", "NUMA", "CPUS", "MODEL");
    for (int host = 0; host < hosts->count; host++)
        for (int slot = 0; slot < hosts->layouts[host]->card_count; slot++)
            add_slot(&out, hosts, host, slot, json);
    if (json) {
        gf_json_close_array(&out);
        puts(out.data);
    } else {
        gf_add_printable(&shown, out.data, out.length);
        fputs(shown.data, stdout);
    }
    fflush(stdout);
    return GF_EXIT_DONE;
}
