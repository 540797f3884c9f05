#include "pci.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "view.h"

hwloc_obj_t gf_pci_find(hwloc_topology_t topology, const struct gf_device *device)
{
    char id[sizeof device->pci];
    hwloc_obj_t card = hwloc_get_pcidev_by_busidstring(topology, device->pci);

    if (card || !*device->pci)
        return card;

    /* A partition of an MI300 shows its number as a PCI function that does not exist. */
    memcpy(id, device->pci, sizeof id);
    id[strlen(id) - 1] = '0';
    return hwloc_get_pcidev_by_busidstring(topology, id);
}

static enum gf_vendor gpu_vendor(const struct hwloc_pcidev_attr_s *pci)
{
    bool vga = pci->class_id == 0x0300;

    if (!vga && pci->class_id != 0x0302 && pci->class_id != 0x0380 && pci->class_id != 0x1200)
        return GF_VENDOR_NONE;
    if (pci->vendor_id == 0x10de)
        return GF_VENDOR_NVIDIA;

    /* Servers' management consoles use ATI's Rage and ES1000 chips. */
    bool console = vga && pci->device_id >= 0x4000 && pci->device_id < 0x6000;

    return pci->vendor_id == 0x1002 && !console ? GF_VENDOR_AMD : GF_VENDOR_NONE;
}

/* What hwloc says about a card, under either name, or "". Its vendor back ends know best. */
static const char *fact(hwloc_obj_t card, const char *name, const char *other_name)
{
    const char *value = NULL;

    for (hwloc_obj_t child = card->io_first_child; child && !value; child = child->next_sibling)
        if (!(value = hwloc_obj_get_info_by_name(child, name)))
            value = hwloc_obj_get_info_by_name(child, other_name);
    if (!value)
        value = hwloc_obj_get_info_by_name(card, other_name);
    return value ? value : "";
}

void gf_pci_list(hwloc_topology_t topology, struct gf_devices *devices)
{
    for (hwloc_obj_t card = NULL; (card = hwloc_get_next_pcidev(topology, card));) {
        const struct hwloc_pcidev_attr_s *pci = &card->attr->pcidev;

        if (gpu_vendor(pci) == GF_VENDOR_NONE || devices->count == GF_MAX_DEVICES)
            continue;

        struct gf_device *device = &devices->items[devices->count++];
        uint32_t kibibytes = strtoul(fact(card, "CUDAGlobalMemorySize", "RSMIVRAMSize"), NULL, 10);

        *device = (struct gf_device){
            .vendor = gpu_vendor(pci), .memory_bytes = kibibytes * INT64_C(1024), .granted = true};
        snprintf(device->pci, sizeof device->pci, "%04x:%02x:%02x.%x", pci->domain & 0xfffff,
                 pci->bus, pci->dev, pci->func);
        snprintf(device->uuid, sizeof device->uuid, "%s", fact(card, "NVIDIAUUID", "AMDUUID"));
        snprintf(device->model, sizeof device->model, "%s", fact(card, "GPUModel", "PCIDevice"));
    }
}

static int row_of(const struct hwloc_distances_s *links, hwloc_obj_t card)
{
    for (unsigned i = 0; i < links->nbobjs; i++)
        if (links->objs[i] && links->objs[i]->type == HWLOC_OBJ_OS_DEVICE &&
            links->objs[i]->parent == card)
            return (int)i;
    return -1;
}

/* Directly and through NVSwitches, which are the PCI devices among the links' ends. */
static uint64_t bandwidth(const struct hwloc_distances_s *links, int from, int to)
{
    if (from < 0 || to < 0 || from == to)
        return 0;

    const hwloc_uint64_t *out = links->values + from * links->nbobjs;
    const hwloc_uint64_t *in = links->values + to * links->nbobjs;
    uint64_t total = out[to];

    for (unsigned i = 0; i < links->nbobjs; i++)
        if (links->objs[i] && links->objs[i]->type == HWLOC_OBJ_PCI_DEVICE)
            total += GF_MIN(out[i], in[i]);
    return total;
}

static void measure_links(hwloc_topology_t topology, const char *name, const hwloc_obj_t *cards,
                          int count, uint8_t *distances)
{
    const int steps = GF_DISTANCE_PCI - GF_DISTANCE_LINK - 1;
    struct hwloc_distances_s *links;
    int rows[GF_MAX_DEVICES] = {0};
    unsigned found = 1;
    uint64_t best = 0;

    if (hwloc_distances_get_by_name(topology, name, &found, &links, 0) < 0 || !found)
        return;
    for (int i = 0; i < count; i++)
        rows[i] = row_of(links, cards[i]);
    for (int pair = 0; pair < count * count; pair++)
        best = GF_MAX(best, bandwidth(links, rows[pair / count], rows[pair % count]));
    for (int pair = 0; best && pair < count * count; pair++) {
        uint64_t speed = bandwidth(links, rows[pair / count], rows[pair % count]);

        if (speed)
            distances[pair] = GF_DISTANCE_LINK + steps * (best - speed) / best;
    }
    hwloc_distances_release(topology, links);
}

static bool is_below(hwloc_obj_t object, hwloc_obj_t ancestor)
{
    while (object && object != ancestor)
        object = object->parent;
    return object;
}

static uint8_t tree_distance(hwloc_obj_t a, hwloc_obj_t b)
{
    hwloc_obj_t common = a;
    int hops = 0;

    if (!a || !b)
        return GF_DISTANCE_HOST;
    for (; !is_below(b, common); common = common->parent)
        hops++;
    for (; b != common; b = b->parent)
        hops++;
    if (hwloc_obj_type_is_io(common->type))
        return GF_MIN(GF_DISTANCE_PCI + hops, GF_DISTANCE_NUMA - 1);
    if (hwloc_bitmap_weight(common->nodeset) == 1)
        return GF_DISTANCE_NUMA;
    while (common && common->type != HWLOC_OBJ_PACKAGE)
        common = common->parent;
    return common ? GF_DISTANCE_PACKAGE : GF_DISTANCE_HOST;
}

void gf_pci_measure(hwloc_topology_t topology, const hwloc_obj_t *cards, int count,
                    uint8_t *distances)
{
    for (int a = 0; a < count; a++)
        for (int b = 0; b < count; b++)
            distances[a * count + b] = a == b ? 0 : tree_distance(cards[a], cards[b]);
    measure_links(topology, "NVLinkBandwidth", cards, count, distances);
    measure_links(topology, "XGMIBandwidth", cards, count, distances);
}
