#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../worker/topology/view.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "unit.h"

/* Every generated host has two packages of two NUMA nodes of four cores. Core N has CPUs N and
 * N + 16. Cards are attached to places: a NUMA node from 0 to 3, or one of these. */
enum { PACKAGE_0 = 4, PACKAGE_1, END = -1 };

#define CORES 16
#define ALL_CPUS 0xffffffffU
#define PLACES(...) ((const int[]){__VA_ARGS__, END})

struct host {
    const int *places;
    unsigned allowed_cpus;
    const char *extra_xml;
};

static struct gf_error err;

static void open_object(struct gf_buffer *xml, const char *type, int index, unsigned cpus,
                        unsigned nodes)
{
    gf_buffer_printf(xml,
                     "<object type=\"%s\" os_index=\"%d\" cpuset=\"0x%x\" complete_cpuset=\"0x%x\" "
                     "nodeset=\"0x%x\" complete_nodeset=\"0x%x\"",
                     type, index, cpus, cpus, nodes, nodes);
}

static unsigned cpus_of(int first_core, int count)
{
    return (((1U << count) - 1) << first_core) * (1 + (1U << CORES));
}

/* Card N is on bus 0x10 + N, and a management console is on bus 1. */
static void add_cards(struct gf_buffer *xml, const int *places, int place)
{
    for (int card = 0; places[card] != END; card++)
        if (places[card] == place)
            gf_buffer_printf(
                xml,
                "<object type=\"PCIDev\" pci_busid=\"0000:%02x:00.0\" "
                "pci_type=\"0302 [10de:20b0] [10de:134f] a1\">\n"
                "<object type=\"OSDev\" gp_index=\"%d\" name=\"nvml%d\" osdev_type=\"1\">\n"
                "<info name=\"GPUModel\" value=\"A100\"/>\n</object>\n</object>\n",
                0x10 + card, 1000 + card, card);
    if (place == 0)
        gf_buffer_add_text(xml, "<object type=\"PCIDev\" pci_busid=\"0000:01:00.0\" "
                                "pci_type=\"0300 [1002:515e] [1002:515e] 02\"/>\n");
}

static void add_node(struct gf_buffer *xml, const int *places, int node)
{
    open_object(xml, "Group", node, cpus_of(4 * node, 4), 1U << node);
    gf_buffer_add_text(xml, ">\n");
    open_object(xml, "NUMANode", node, cpus_of(4 * node, 4), 1U << node);
    gf_buffer_add_text(xml, " local_memory=\"1000\"/>\n");
    for (int core = 4 * node; core < 4 * node + 4; core++) {
        open_object(xml, "Core", core, cpus_of(core, 1), 1U << node);
        gf_buffer_add_text(xml, ">\n");
        for (int cpu = core; cpu < 2 * CORES; cpu += CORES) {
            open_object(xml, "PU", cpu, 1U << cpu, 1U << node);
            gf_buffer_add_text(xml, "/>\n");
        }
        gf_buffer_add_text(xml, "</object>\n");
    }
    add_cards(xml, places, node);
    gf_buffer_add_text(xml, "</object>\n");
}

static int import_text(const struct gf_buffer *xml, struct gf_buffer *view)
{
    char path[] = "/tmp/gpufarm-topology-XXXXXX";
    int fd = mkstemp(path);

    ck_assert_int_eq(gf_write_all(fd, xml->data, xml->length), 0);
    close(fd);

    int result = gf_view_import(path, view, &err);

    unlink(path);
    return result;
}

static struct gf_buffer view_of(struct host host)
{
    struct gf_buffer xml = {0}, view = {0};

    gf_buffer_add_text(&xml, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                             "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
                             "<topology version=\"2.0\">\n");
    open_object(&xml, "Machine", 0, ALL_CPUS, 0xf);
    gf_buffer_printf(&xml, " allowed_cpuset=\"0x%x\" allowed_nodeset=\"0xf\">\n",
                     host.allowed_cpus ? host.allowed_cpus : ALL_CPUS);
    for (int package = 0; package < 2; package++) {
        open_object(&xml, "Package", package, cpus_of(8 * package, 8), 3U << 2 * package);
        gf_buffer_add_text(&xml, ">\n");
        add_node(&xml, host.places, 2 * package);
        add_node(&xml, host.places, 2 * package + 1);
        add_cards(&xml, host.places, PACKAGE_0 + package);
        gf_buffer_add_text(&xml, "</object>\n");
    }
    gf_buffer_printf(&xml, "</object>\n%s</topology>\n", host.extra_xml ? host.extra_xml : "");
    ck_assert_msg(import_text(&xml, &view) == 0, "%s", err.text);
    gf_buffer_free(&xml);
    return view;
}

/* Frees the views. */
static struct gf_layout *merge(struct gf_buffer *views, int count, int cpu_slots)
{
    const struct gf_buffer *list[] = {&views[0], &views[count - 1]};
    struct gf_layout *layout = gf_layout_create(list, count, cpu_slots);

    for (int i = 0; i < count; i++)
        gf_buffer_free(&views[i]);
    return layout;
}

static struct gf_layout *layout_of(struct host host, int cpu_slots)
{
    struct gf_buffer view = view_of(host);

    return merge(&view, 1, cpu_slots);
}

/* Compares each card's CPUs, parted by spaces, and destroys the layout. */
static void expect_cpus(struct gf_layout *layout, const char *expected)
{
    struct gf_buffer text = {0};

    for (int card = 0; card < layout->card_count; card++) {
        struct gf_set cpus, nodes;

        gf_layout_locate(layout, &layout->cards[card].home, &cpus, &nodes);
        gf_buffer_add_text(&text, card ? " " : "");
        gf_set_print(&cpus, &text);
    }
    ck_assert_str_eq(gf_buffer_text(&text), expected);
    gf_buffer_free(&text);
    gf_layout_destroy(layout);
}

static void expect_shares(const int *places, unsigned allowed_cpus, const char *expected)
{
    expect_cpus(layout_of((struct host){places, allowed_cpus, NULL}, 0), expected);
}

static void grant_only(const struct gf_buffer *view, unsigned cards)
{
    struct gf_view opened = gf_view_open(view->data);

    for (int i = 0; i < opened.header->device_count; i++)
        ((struct gf_view_device *)opened.devices)[i].device.granted = cards >> i & 1;
}

START_TEST(cards_get_even_shares_of_whole_local_cores)
{
    expect_shares(PLACES(3, 1, 1), 0, "12-15,28-31 4-5,20-21 6-7,22-23");
    expect_shares(PLACES(PACKAGE_0, PACKAGE_0), 0, "0-3,16-19 4-7,20-23");
    expect_shares(PLACES(PACKAGE_1, PACKAGE_1, PACKAGE_1), 0, "8-9,24-25 10-11,26-27 13-14,29-30");
}
END_TEST

START_TEST(nested_localities_share_evenly)
{
    expect_shares(PLACES(PACKAGE_0, PACKAGE_0, PACKAGE_0, 1), 0,
                  "0-1,16-17 2-3,18-19 6-7,22-23 4-5,20-21");
}
END_TEST

START_TEST(cards_share_cores_only_when_there_are_too_few)
{
    expect_shares(PLACES(0, 0, 0, 0, 2), 0x0303, "0 0 1 1 8-9");
}
END_TEST

START_TEST(a_card_without_local_cores_takes_the_nearest)
{
    struct gf_layout *layout = layout_of((struct host){PLACES(0, 2), 0xf0f0, NULL}, 0);

    ck_assert_ptr_nonnull(strstr(layout->warning, "no core that is local to 2 GPUs"));
    expect_cpus(layout, "4-7 12-15");
    expect_shares(PLACES(0, 2), 0x0f00, "8-9 10-11");
}
END_TEST

START_TEST(nearest_cores_reach_outward_through_spare_ones)
{
    static const uint16_t expected[] = {6, 7, 4, 5, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11};
    struct gf_layout *layout = layout_of((struct host){.places = PLACES(1, 1, 2)}, 0);

    ck_assert_mem_eq(layout->cards[1].nearest_cores, expected, sizeof expected);
    ck_assert_str_eq(layout->cards[1].device.model, "A100");
    ck_assert_int_eq(layout->memory_bytes, 4000);
    gf_layout_destroy(layout);
}
END_TEST

START_TEST(distances_follow_links_then_nodes_then_packages)
{
    static const char links[] =
        "<distances2hetero nbobjs=\"3\" kind=\"25\" name=\"NVLinkBandwidth\">\n"
        "<indexes length=\"33\">OSDev:1000 OSDev:1004 OSDev:1005 </indexes>\n"
        "<u64values length=\"22\">0 50 25 50 0 0 25 0 0 </u64values>\n</distances2hetero>\n";
    static const int closest_first[] = {0, 4, 5, 1, 2, 3};
    struct gf_layout *layout = layout_of((struct host){PLACES(0, 0, 1, 2, 3, 3), 0, links}, 0);
    const uint8_t *distances = layout->cards[0].distances;

    ck_assert_int_eq(distances[0], 0);
    for (size_t i = 1; i < GF_COUNT(closest_first); i++)
        ck_assert_int_lt(distances[closest_first[i - 1]], distances[closest_first[i]]);
    gf_layout_destroy(layout);
}
END_TEST

START_TEST(ranks_that_see_the_same_cards_drive_even_shares)
{
    struct host host = {.places = PLACES(0, 1, 2, 3)};
    struct gf_buffer views[] = {view_of(host), view_of(host)};
    struct gf_layout *layout = merge(views, 2, 0);
    int driven_by_second = 0;

    for (int card = 0; card < layout->card_count; card++)
        driven_by_second += layout->cards[card].owner;
    ck_assert_int_eq(driven_by_second, 2);
    expect_cpus(layout, "0-3,16-19 4-7,20-23 8-11,24-27 12-15,28-31");
}
END_TEST

START_TEST(a_card_is_driven_by_a_rank_that_was_granted_it)
{
    struct gf_buffer views[] = {view_of((struct host){.places = PLACES(0, 0, 0)}),
                                view_of((struct host){.places = PLACES(0)})};

    grant_only(&views[0], 0x4);

    struct gf_layout *layout = merge(views, 2, 0);

    ck_assert_str_eq(layout->cards[1].device.pci, "0000:12:00.0");
    ck_assert_int_eq(layout->cards[0].owner, 1);
    ck_assert_int_eq(layout->cards[1].owner, 0);
    ck_assert_mem_eq(layout->members[0].devices, ((int[]){0, 2}), 2 * sizeof(int));
    ck_assert_mem_eq(layout->members[1].devices, ((int[]){0, -1}), 2 * sizeof(int));
    expect_cpus(layout, "0-1,16-17 2-3,18-19");
}
END_TEST

START_TEST(ranks_that_the_user_bound_drive_the_cards_near_them)
{
    struct gf_buffer views[] = {view_of((struct host){PLACES(0, 2), 0x0300, NULL}),
                                view_of((struct host){PLACES(0, 2), 0x0003, NULL})};
    struct gf_layout *layout = merge(views, 2, 0);

    ck_assert_int_eq(layout->cards[0].owner, 1);
    ck_assert_int_eq(layout->core_count, 4);
    expect_cpus(layout, "0-1 8-9");
}
END_TEST

START_TEST(cpu_slots_divide_the_cores_and_may_exceed_them)
{
    struct host host = {(const int[]){END}, 0x1f1f, NULL};
    struct gf_buffer views[] = {view_of(host), view_of(host)};
    struct gf_layout *layout = merge(views, 2, GF_SET_SIZE);

    ck_assert_int_eq(layout->card_count, GF_SET_SIZE);
    for (int slot = 0; slot < GF_SET_SIZE; slot++) {
        ck_assert_int_eq(gf_set_count(&layout->cards[slot].home), 1);
        ck_assert_int_eq(layout->cards[slot].owner, slot >= GF_SET_SIZE / 2);
    }
    gf_layout_destroy(layout);
    expect_cpus(layout_of(host, 4), "0-1 2-3 8-9 10-11");
}
END_TEST

START_TEST(files_without_a_topology_or_a_card_are_explained)
{
    struct gf_layout *layout = layout_of((struct host){.places = (const int[]){END}}, 0);
    struct gf_buffer text = {0}, view = {0};

    ck_assert_ptr_nonnull(strstr(layout->why_none, "shows no NVIDIA or AMD GPU"));
    expect_cpus(layout, "");
    gf_buffer_add_text(&text, "<html></html>\n");
    ck_assert_int_eq(import_text(&text, &view), -1);
    ck_assert_ptr_nonnull(strstr(err.text, "is not a topology"));
    gf_buffer_free(&text);
}
END_TEST

UNIT_MAIN("topology", cards_get_even_shares_of_whole_local_cores, nested_localities_share_evenly,
          cards_share_cores_only_when_there_are_too_few,
          a_card_without_local_cores_takes_the_nearest,
          nearest_cores_reach_outward_through_spare_ones,
          distances_follow_links_then_nodes_then_packages,
          ranks_that_see_the_same_cards_drive_even_shares,
          a_card_is_driven_by_a_rank_that_was_granted_it,
          ranks_that_the_user_bound_drive_the_cards_near_them,
          cpu_slots_divide_the_cores_and_may_exceed_them,
          files_without_a_topology_or_a_card_are_explained)
