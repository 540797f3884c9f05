#include "slots.h"

#include <stdio.h>

#include "gpufarm/base/exit.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/json.h"

static void add_slot(struct gf_buffer *out, struct gf_hosts *hosts, int host, int slot, bool json)
{
    const struct gf_layout *layout = gf_host_layout(hosts, host);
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

int gf_show_slots(struct gf_hosts *hosts, bool json)
{
    GF_AUTO_BUFFER(out);
    GF_AUTO_BUFFER(shown);

    if (!gf_hosts_slot_count(hosts)) {
        gf_hosts_explain_no_cards(hosts);
        return GF_EXIT_USAGE;
    }
    if (json)
        gf_json_open_array(&out, NULL);
    else
        gf_buffer_printf(&out, "%-16s %4s  %-6s  %-12s  %-4s  %-20s  %s\n", "HOST", "SLOT",
                         "VENDOR", "PCI", "NUMA", "CPUS", "MODEL");
    for (int host = 0; host < gf_hosts_count(hosts); host++)
        for (int slot = 0; slot < gf_host_layout(hosts, host)->card_count; slot++)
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
