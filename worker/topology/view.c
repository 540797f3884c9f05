/* Turns an hwloc topology, of this host or from a file, into a view. */
#include "view.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/batch/allocation.h"
#include "gpufarm/batch/binding.h"
#include "pci.h"

#define PLUGINS_VARIABLE "HWLOC_PLUGINS_PATH"
#define MAX_XML_BYTES (64 << 20)

struct machine {
    hwloc_topology_t topology;
    struct gf_binding host; /* of an export, only the cores */
};

static void free_machine(struct machine *machine)
{
    if (machine->topology)
        hwloc_topology_destroy(machine->topology);
}

#define AUTO_MACHINE(name) __attribute__((cleanup(free_machine))) struct machine name = {0}

static struct gf_set cpus_in(hwloc_const_cpuset_t bitmap)
{
    struct gf_set cpus;

    hwloc_bitmap_to_ulongs(bitmap, sizeof cpus / sizeof(long), (unsigned long *)cpus.words);
    return cpus;
}

/* The first node beside a core is its ordinary memory; a GPU's or CXL memory comes later. */
static hwloc_obj_t numa_node_of(hwloc_obj_t object)
{
    while (object && !object->memory_arity)
        object = object->parent;
    while (object && object->type != HWLOC_OBJ_NUMANODE)
        object = object->memory_first_child;
    return object;
}

static void list_cores(struct machine *machine)
{
    hwloc_topology_t topology = machine->topology;
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);

    for (hwloc_obj_t object = NULL;
         machine->host.core_count < GF_SET_SIZE &&
         (object = hwloc_get_next_obj_by_depth(topology, depth, object));) {
        struct gf_core *core = &machine->host.cores[machine->host.core_count++];
        hwloc_obj_t package = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_PACKAGE, object);
        hwloc_obj_t numa = numa_node_of(object);
        struct gf_set cpus = cpus_in(object->cpuset);

        core->package = package ? package->logical_index % GF_SET_SIZE : 0;
        core->numa = numa ? numa->os_index % GF_SET_SIZE : 0;
        GF_EACH (cpu, &cpus)
            if (core->cpu_count < GF_MAX_THREADS_PER_CORE)
                core->cpus[core->cpu_count++] = cpu;
    }
}

/* Cores that the job lacks stay in, so that a card is never taken for local to others. */
static int load(struct machine *machine, bool with_pci, bool with_links)
{
    hwloc_topology_t topology = machine->topology;

    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    if (with_pci)
        hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (!with_links)
        hwloc_topology_set_type_filter(topology, HWLOC_OBJ_OS_DEVICE, HWLOC_TYPE_FILTER_KEEP_NONE);
    if (hwloc_topology_load(topology) < 0)
        return -1;
    list_cores(machine);
    return 0;
}

/* Loading hwloc's plugins takes longer than the rest of a farm's start. */
static int init_without_plugins(hwloc_topology_t *topology)
{
    GF_AUTO_FREE char *before = gf_strdup_or_null(getenv(PLUGINS_VARIABLE));

    setenv(PLUGINS_VARIABLE, "", 1);

    int result = hwloc_topology_init(topology);

    if (before)
        setenv(PLUGINS_VARIABLE, before, 1);
    else
        unsetenv(PLUGINS_VARIABLE);
    return result;
}

/* The plugins that know NVLink and XGMI matter only with a choice of neighbours, and would hang on
 * a hanging card. */
static int load_this_host(struct machine *machine, int device_count, bool all_healthy)
{
    static const char *const unneeded[] = {"x86", "linux:io", "pci",      "cuda",
                                           "gl",  "opencl",   "levelzero"};
    bool with_links = device_count > 2 && all_healthy;

    if ((with_links ? hwloc_topology_init : init_without_plugins)(&machine->topology) < 0)
        return -1;
    for (size_t i = 0; i < GF_COUNT(unneeded); i++)
        hwloc_topology_set_components(machine->topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unneeded[i]);
    return load(machine, device_count > 0, with_links);
}

static const char *fact(hwloc_obj_t object, const char *name, const char *fallback)
{
    const char *value = object ? hwloc_obj_get_info_by_name(object, name) : NULL;

    return value ? value : fallback;
}

static int64_t memory_bytes(const struct machine *machine)
{
    struct gf_set nodes = {0};
    uint64_t total = 0;

    for (int i = 0; i < machine->host.core_count; i++)
        gf_set_add(&nodes, machine->host.cores[i].numa);
    GF_EACH (number, &nodes) {
        hwloc_obj_t node = hwloc_get_numanode_obj_by_os_index(machine->topology, number);

        total += node ? node->attr->numanode.local_memory : 0;
    }
    return (int64_t)total;
}

static struct gf_view_header make_header(const struct machine *machine,
                                         const struct gf_devices *devices)
{
    hwloc_obj_t package = hwloc_get_obj_by_type(machine->topology, HWLOC_OBJ_PACKAGE, 0);
    struct gf_view_header header = {.memory_bytes = memory_bytes(machine),
                                    .core_count = machine->host.core_count,
                                    .device_count = devices->count,
                                    .job_device_count = devices->job_count};

    snprintf(header.cpu_model, sizeof header.cpu_model, "%s", fact(package, "CPUModel", ""));
    memcpy(header.why_none, devices->why_none, sizeof header.why_none);
    memcpy(header.warning, devices->warning, sizeof header.warning);
    return header;
}

static struct gf_set cpus_near(hwloc_topology_t topology, hwloc_obj_t card, const char *pci)
{
    hwloc_obj_t place =
        card ? hwloc_get_non_io_ancestor_obj(topology, card) : hwloc_get_root_obj(topology);
    struct gf_set cpus = {0};

    /* For an hwloc that was built without PCI. A card that the kernel lacks too is near every CPU.
     */
    if (!card) {
        GF_AUTO_FREE char *list = gf_read_text("/sys/bus/pci/devices/%s/local_cpulist", pci);

        gf_set_parse(list, &cpus);
    }
    for (; place && gf_set_is_empty(&cpus); place = place->parent)
        cpus = cpus_in(place->cpuset);
    return cpus;
}

static struct gf_view_device locate(const struct machine *machine, hwloc_obj_t card,
                                    const struct gf_device *device)
{
    struct gf_view_device located = {.device = *device};
    struct gf_set cpus = cpus_near(machine->topology, card, device->pci);

    for (int i = 0; i < machine->host.core_count; i++)
        if (machine->host.cores[i].cpu_count && gf_set_has(&cpus, machine->host.cores[i].cpus[0]))
            gf_set_add(&located.local_cores, i);
    return located;
}

static struct gf_core usable_part(const struct gf_core *whole, const struct gf_set *usable)
{
    struct gf_core core = {.numa = whole->numa, .package = whole->package};

    for (int i = 0; i < whole->cpu_count; i++)
        if (gf_set_has(usable, whole->cpus[i]))
            core.cpus[core.cpu_count++] = whole->cpus[i];
    return core;
}

static int add_view(const struct machine *machine, const struct gf_view_header *header,
                    const struct gf_devices *devices, const struct gf_set *usable,
                    struct gf_buffer *view, struct gf_error *err)
{
    size_t square = (size_t)devices->count * devices->count;
    hwloc_obj_t cards[GF_MAX_DEVICES];
    int cpu_count = 0;

    gf_buffer_add(view, header, sizeof *header);
    for (int i = 0; i < devices->count; i++) {
        cards[i] = gf_pci_find(machine->topology, &devices->items[i]);

        struct gf_view_device device = locate(machine, cards[i], &devices->items[i]);

        gf_buffer_add(view, &device, sizeof device);
    }
    for (int i = 0; i < machine->host.core_count; i++) {
        struct gf_core core = usable_part(&machine->host.cores[i], usable);

        gf_buffer_add(view, &core, sizeof core);
        cpu_count += core.cpu_count;
    }
    gf_pci_measure(machine->topology, cards, devices->count,
                   (uint8_t *)gf_buffer_room(view, square));
    gf_buffer_advance(view, square);
    if (!cpu_count)
        return gf_fail(err, "none of the CPUs that may be used on %s is among its first %d",
                       header->host, GF_SET_SIZE);
    return 0;
}

int gf_view_describe(const struct gf_devices *devices, struct gf_buffer *view, struct gf_error *err)
{
    AUTO_MACHINE(machine);

    if (load_this_host(&machine, devices->count, !*devices->warning) < 0)
        return gf_fail_errno(err, "hwloc cannot read this host's topology");
    gf_binding_observe(&machine.host);

    struct gf_view_header header = make_header(&machine, devices);
    struct gf_set usable = gf_binding_choose(&machine.host);
    int64_t limit_bytes = gf_allocation_memory_bytes();

    gethostname(header.host, sizeof header.host - 1);
    header.memory_bytes = GF_MIN(header.memory_bytes, limit_bytes);
    header.job_cpu_count = gf_binding_is_users(&machine.host) ? 0 : gf_allocation_cpu_count();
    return add_view(&machine, &header, devices, &usable, view, err);
}

void gf_view_binding(struct gf_binding *binding)
{
    AUTO_MACHINE(machine);

    load_this_host(&machine, 0, true); /* gf_view_describe reports a failure */
    *binding = machine.host;
    gf_binding_observe(binding);
}

int gf_view_import(const char *xml_path, struct gf_buffer *view, struct gf_error *err)
{
    GF_AUTO_FREE struct gf_devices *devices = gf_alloc(1, sizeof *devices);
    GF_AUTO_BUFFER(xml);
    AUTO_MACHINE(machine);

    if (gf_read_file(xml_path, MAX_XML_BYTES, &xml) < 0)
        return gf_fail_errno(err, "cannot read %s", xml_path);
    if (hwloc_topology_init(&machine.topology) < 0 ||
        hwloc_topology_set_xmlbuffer(machine.topology, gf_buffer_text(&xml), (int)xml.length + 1) <
            0 ||
        load(&machine, true, true) < 0)
        return gf_fail(err,
                       "%s is not a topology that hwloc " HWLOC_VERSION " can read; "
                       "export one with 'lstopo --whole-io FILE.xml', adding "
                       "'--export-xml-flags v2' under hwloc 3",
                       xml_path);
    gf_pci_list(machine.topology, devices);
    snprintf(devices->why_none, sizeof devices->why_none,
             "%s shows no NVIDIA or AMD GPU; export it with 'lstopo --whole-io FILE.xml'",
             xml_path);

    struct gf_view_header header = make_header(&machine, devices);
    struct gf_set usable = cpus_in(hwloc_topology_get_allowed_cpuset(machine.topology));

    snprintf(header.host, sizeof header.host, "%s",
             fact(hwloc_get_root_obj(machine.topology), "HostName", basename(xml_path)));
    return add_view(&machine, &header, devices, &usable, view, err);
}
