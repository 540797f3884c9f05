/* Merges the views of a host's ranks: one list of cores, one of cards, and a rank for each card. */
#include <assert.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/text.h"
#include "share.h"
#include "view.h"

/* A device, as some rank that was granted it sees it. */
struct sighting {
    const struct gf_view *view;
    const struct gf_view_device *seen;
    int twin; /* tells apart partitions that have one PCI id and no UUID of their own */
};

struct merger {
    struct gf_layout *layout;
    struct gf_view *views;
    int core_numbers[GF_SET_SIZE]; /* from the machine's to the layout's; -1 for an unusable one */
    struct gf_set *local;          /* for each card */
    struct gf_set *package;
};

const char *gf_view_host(const struct gf_buffer *view)
{
    return gf_view_open(view->data).header->host;
}

static void add_cpus(struct gf_core *core, const struct gf_core *more)
{
    struct gf_set known = gf_core_cpus(core);

    for (int i = 0; i < more->cpu_count && core->cpu_count < GF_MAX_THREADS_PER_CORE; i++)
        if (!gf_set_has(&known, more->cpus[i]))
            core->cpus[core->cpu_count++] = more->cpus[i];
    core->numa = more->numa;
    core->package = more->package;
}

static void merge_cores(struct merger *merger)
{
    struct gf_layout *layout = merger->layout;
    int machine_cores = 0;

    for (int member = 0; member < layout->member_count; member++)
        machine_cores = GF_MAX(machine_cores, merger->views[member].header->core_count);
    layout->cores = gf_alloc(machine_cores, sizeof *layout->cores);
    for (int i = 0; i < machine_cores; i++) {
        struct gf_core *core = &layout->cores[layout->core_count];

        for (int member = 0; member < layout->member_count; member++) {
            const struct gf_view *view = &merger->views[member];

            if (i < view->header->core_count && view->cores[i].cpu_count) {
                add_cpus(core, &view->cores[i]);
                gf_set_add(&layout->members[member].cores, layout->core_count);
            }
        }
        merger->core_numbers[i] = core->cpu_count ? layout->core_count++ : -1;
    }
}

static void make_room(struct merger *merger, int cards)
{
    struct gf_layout *layout = merger->layout;

    layout->card_count = cards;
    layout->cards = gf_alloc(cards, sizeof *layout->cards);
    merger->local = gf_alloc(cards, sizeof *merger->local);
    merger->package = gf_alloc(cards, sizeof *merger->package);
    for (int member = 0; member < layout->member_count; member++)
        layout->members[member].devices = gf_alloc(cards, sizeof(int));
}

static int by_card(const void *left, const void *right)
{
    const struct sighting *a = left, *b = right;
    int order = gf_device_compare(&a->seen->device, &b->seen->device);

    return order ? order : a->twin - b->twin;
}

/* The index of the same device in another view, or -1. */
static int find_in(const struct gf_view *view, const struct sighting *sighting)
{
    for (int i = 0, twin = 0; i < view->header->device_count; i++)
        if (gf_device_compare(&view->devices[i].device, &sighting->seen->device) == 0 &&
            twin++ == sighting->twin)
            return i;
    return -1;
}

static void locate_card(struct merger *merger, int card, const struct sighting *sighting)
{
    const struct gf_layout *layout = merger->layout;
    struct gf_set packages = {0};

    GF_EACH (core, &sighting->seen->local_cores) {
        gf_set_add(&packages, sighting->view->cores[core].package);
        if (merger->core_numbers[core] >= 0)
            gf_set_add(&merger->local[card], merger->core_numbers[core]);
    }
    for (int core = 0; core < layout->core_count; core++)
        if (gf_set_has(&packages, layout->cores[core].package))
            gf_set_add(&merger->package[card], core);
}

/* The device as a member sees it, if that member was granted it. */
static const struct gf_device *grant(const struct merger *merger, int member, int card)
{
    int index = merger->layout->members[member].devices[card];
    const struct gf_view_device *devices = merger->views[member].devices;

    return index >= 0 && devices[index].device.granted ? &devices[index].device : NULL;
}

/* A rank that has the card's local cores, and among those the one that drives the fewest. */
static void choose_owner(struct merger *merger, int card, int *loads)
{
    struct gf_layout *layout = merger->layout;
    int best = 0, least = 2 * GF_SET_SIZE;

    for (int member = 0; member < layout->member_count; member++) {
        bool near = gf_set_overlaps(&layout->members[member].cores, &merger->local[card]);
        int cost = loads[member] + (near ? 0 : GF_SET_SIZE);

        if (grant(merger, member, card) && cost < least) {
            least = cost;
            best = member;
        }
    }
    loads[best]++;
    layout->cards[card].owner = best;
    layout->cards[card].device = *grant(merger, best, card);
}

/* Cards that only one rank may drive go first, so that the others can even out the load. */
static void choose_owners(struct merger *merger)
{
    const struct gf_layout *layout = merger->layout;
    GF_AUTO_FREE int *loads = gf_alloc(layout->member_count, sizeof *loads);
    struct gf_set contested = {0};

    for (int card = 0; card < layout->card_count; card++) {
        int grants = 0;

        for (int member = 0; member < layout->member_count; member++)
            grants += grant(merger, member, card) != NULL;
        if (grants > 1)
            gf_set_add(&contested, card);
        else
            choose_owner(merger, card, loads);
    }
    GF_EACH (card, &contested)
        choose_owner(merger, card, loads);
}

/* Makes a card of each device that any rank was granted. */
static void merge_cards(struct merger *merger)
{
    struct gf_layout *layout = merger->layout;
    GF_AUTO_FREE struct sighting *cards = gf_alloc(GF_SET_SIZE, sizeof *cards);
    size_t count = 0;

    for (struct gf_view *view = merger->views; view < merger->views + layout->member_count;
         view++) {
        for (int i = 0, twin = 0; i < view->header->device_count; i++) {
            const struct gf_view_device *seen = &view->devices[i];

            twin = i && gf_device_compare(&seen->device, &seen[-1].device) == 0 ? twin + 1 : 0;
            if (seen->device.granted && count < GF_SET_SIZE) /* lsearch adds what it cannot find */
                lsearch(&(struct sighting){view, seen, twin}, cards, &count, sizeof *cards,
                        by_card);
        }
    }
    qsort(cards, count, sizeof *cards, by_card);
    make_room(merger, (int)count);
    for (int card = 0; card < layout->card_count; card++) {
        locate_card(merger, card, &cards[card]);
        for (int member = 0; member < layout->member_count; member++)
            layout->members[member].devices[card] = find_in(&merger->views[member], &cards[card]);
    }
    choose_owners(merger);
}

static void add_cpu_slots(struct merger *merger, int count)
{
    make_room(merger, count);
    for (int slot = 0; slot < count; slot++)
        merger->layout->cards[slot].owner = slot * merger->layout->member_count / count;
}

/* As a rank that reaches both measured it; failing that, by their cores. */
static uint8_t distance(const struct merger *merger, int a, int b)
{
    const struct gf_layout *layout = merger->layout;
    bool real = layout->cards[a].device.vendor != GF_VENDOR_NONE;

    for (int member = 0; real && member < layout->member_count; member++) {
        const struct gf_view *view = &merger->views[member];
        const int *index = layout->members[member].devices;

        if (index[a] >= 0 && index[b] >= 0)
            return view->distances[index[a] * view->header->device_count + index[b]];
    }

    const struct gf_core *one = &layout->cores[layout->cards[a].nearest_cores[0]];
    const struct gf_core *other = &layout->cores[layout->cards[b].nearest_cores[0]];

    if (one->numa == other->numa)
        return GF_DISTANCE_NUMA;
    return one->package == other->package ? GF_DISTANCE_PACKAGE : GF_DISTANCE_HOST;
}

/* Each warning starts with the separator. */
static void warn_of_waste(const struct merger *merger, int cpu_slots, struct gf_buffer *warnings)
{
    struct gf_layout *layout = merger->layout;
    const struct gf_view_header *first = merger->views->header;
    int cpus = 0, far = 0;

    for (int core = 0; core < layout->core_count; core++)
        cpus += layout->cores[core].cpu_count;
    for (int card = 0; !cpu_slots && card < layout->card_count; card++)
        far += !gf_set_overlaps(&layout->cards[card].home, &merger->local[card]);
    if (!layout->lacks_cards && layout->card_count &&
        layout->card_count < first->job_device_count && !cpu_slots) {
        layout->lacks_cards = true;
        gf_buffer_printf(
            warnings,
            "; the job holds %d GPUs, but this step was given only %d; to use them all, start it "
            "with an srun that has neither --gpus-per-task nor --gres",
            first->job_device_count, layout->card_count);
    }

    /* One thread a core is a choice; fewer cores than that is a loss. */
    if (2 * cpus < first->job_cpu_count ||
        (cpus < first->job_cpu_count && layout->core_count < layout->card_count && !cpu_slots))
        gf_buffer_printf(
            warnings,
            "; the job holds %d CPUs, but this step can use only %d; to use them all, start it "
            "with 'srun --ntasks-per-node=1 --cpus-per-task=%d'",
            first->job_cpu_count, cpus, first->job_cpu_count);
    if (far)
        gf_buffer_printf(
            warnings,
            "; the job was given no core that is local to %d GPU%s, so farther ones are used", far,
            gf_plural(far));
}

static void merge_facts(const struct merger *merger, int cpu_slots)
{
    struct gf_layout *layout = merger->layout;
    const struct gf_view_header *first = merger->views->header;
    GF_AUTO_BUFFER(warnings);

    memcpy(layout->host, first->host, sizeof layout->host);
    memcpy(layout->cpu_model, first->cpu_model, sizeof layout->cpu_model);
    if (!layout->card_count)
        memcpy(layout->why_none, first->why_none, sizeof layout->why_none);
    for (int member = 0; member < layout->member_count; member++) {
        const struct gf_view_header *header = merger->views[member].header;

        layout->memory_bytes = GF_MAX(layout->memory_bytes, header->memory_bytes);
        layout->lacks_cards |= *header->warning != '\0';
        if (!strstr(gf_buffer_text(&warnings), header->warning))
            gf_buffer_printf(&warnings, "; %s", header->warning);
    }
    warn_of_waste(merger, cpu_slots, &warnings);
    if (warnings.length)
        snprintf(layout->warning, sizeof layout->warning, "%s", warnings.data + strlen("; "));
}

struct gf_layout *gf_layout_create(const struct gf_buffer *const *views, int count, int cpu_slots)
{
    struct gf_layout *layout = gf_alloc(1, sizeof *layout);
    struct merger merger = {.layout = layout, .views = gf_alloc(count, sizeof *merger.views)};

    assert(count > 0);
    layout->member_count = count;
    layout->members = gf_alloc(count, sizeof *layout->members);
    for (int member = 0; member < count; member++)
        merger.views[member] = gf_view_open(views[member]->data);
    merge_cores(&merger);
    if (cpu_slots > 0)
        add_cpu_slots(&merger, GF_MIN(cpu_slots, GF_SET_SIZE));
    else
        merge_cards(&merger);
    gf_share_cores(layout, merger.local, merger.package);
    for (int a = 0; a < layout->card_count; a++) {
        layout->cards[a].distances = gf_alloc(layout->card_count, 1);
        for (int b = 0; b < layout->card_count; b++)
            layout->cards[a].distances[b] = a == b ? 0 : distance(&merger, a, b);
    }
    merge_facts(&merger, cpu_slots);
    free(merger.views);
    free(merger.local);
    free(merger.package);
    return layout;
}

void gf_layout_destroy(struct gf_layout *layout)
{
    if (!layout)
        return;
    for (int card = 0; card < layout->card_count; card++) {
        free(layout->cards[card].nearest_cores);
        free(layout->cards[card].distances);
    }
    for (int member = 0; member < layout->member_count; member++)
        free(layout->members[member].devices);
    free(layout->cores);
    free(layout->cards);
    free(layout->members);
    free(layout);
}

void gf_layout_locate(const struct gf_layout *layout, const struct gf_set *cores,
                      struct gf_set *cpus, struct gf_set *numa_nodes)
{
    *cpus = *numa_nodes = (struct gf_set){0};
    GF_EACH (index, cores) {
        const struct gf_core *core = &layout->cores[index];

        for (int i = 0; i < core->cpu_count; i++)
            gf_set_add(cpus, core->cpus[i]);
        gf_set_add(numa_nodes, core->numa);
    }
}
