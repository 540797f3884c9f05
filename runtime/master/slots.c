/* --show-slots. */
#include <stdio.h>

#include "gpufarm/run/json.h"
#include "state.h"

static void add_slot(struct gf_buffer *out, const struct gf_layout *layout, int slot, bool json)
{
    const struct gf_device *device = &layout->cards[slot].device;
    const char *vendor = gf_vendor_name(device->vendor);
    struct gf_buffer cpus = {0}, numa_nodes = {0};

    gf_locate(layout, &layout->cards[slot].home, &cpus, &numa_nodes);
    if (json) {
        gf_json_open_object(out, NULL);
        gf_json_text(out, "host", layout->host);
        gf_json_int(out, "slot", slot);
        gf_json_text(out, "vendor", vendor);
        gf_json_text(out, "pci", vendor ? device->pci : NULL);
        gf_json_text(out, "cpus", cpus.data);
        gf_json_int(out, "numa", layout->cores[gf_set_next(&layout->cards[slot].home, 0)].numa);
        gf_json_text(out, "numa_nodes", numa_nodes.data);
        gf_json_text(out, "model", *device->model ? device->model : NULL);
        gf_json_text(out, "uuid", *device->uuid ? device->uuid : NULL);
        gf_json_close_object(out);
    } else {
        gf_buffer_printf(out, "%-16s %4d  %-6s  %-12s  %-4s  %-20s  %s\n", layout->host, slot,
                         vendor ? vendor : "-", vendor ? device->pci : "-",
                         gf_buffer_text(&numa_nodes), cpus.data,
                         vendor ? device->model : "CPU slot");
    }
    gf_buffer_free(&cpus);
    gf_buffer_free(&numa_nodes);
}

int gf_show_slots(const struct gf_master *master)
{
    struct gf_buffer out = {0}, shown = {0};
    bool json = master->config->json;

    if (!master->slot_count) {
        gf_hosts_explain_no_cards(master);
        return GF_EXIT_USAGE;
    }
    if (json)
        gf_json_open_array(&out, NULL);
    else
        gf_buffer_printf(&out, "%-16s %4s  %-6s  %-12s  %-4s  %-20s  %s\n", "HOST", "SLOT",
                         "VENDOR", "PCI", "NUMA", "CPUS", "MODEL");
    for (size_t i = 0; i < master->hosts.count; i++)
        for (int slot = 0; slot < master->hosts.items[i].layout->card_count; slot++)
            add_slot(&out, master->hosts.items[i].layout, slot, json);
    if (json) {
        gf_json_close_array(&out);
        puts(out.data);
    } else {
        gf_add_printable(&shown, out.data, out.length);
        fputs(shown.data, stdout);
    }
    fflush(stdout);
    gf_buffer_free(&out);
    gf_buffer_free(&shown);
    return GF_EXIT_DONE;
}
