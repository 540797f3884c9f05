/* Nodes, the marks on their cards, and booking. */
#include <assert.h>
#include <stdlib.h>

#include "gpufarm/run/attempt.h"
#include "nodes.h"

struct gf_cluster *gf_cluster_create(void)
{
    return gf_alloc(1, sizeof(struct gf_cluster));
}

void gf_cluster_destroy(struct gf_cluster *cluster)
{
    for (size_t i = 0; i < cluster->nodes.count; i++)
        free(cluster->nodes.items[i].cards);
    free(cluster->nodes.items);
    free(cluster->cards.items);
    free(cluster->card_sizes.items);
    free(cluster);
}

int64_t gf_cluster_smallest_card(const struct gf_cluster *cluster, int64_t bytes)
{
    int64_t best = INT64_MAX;

    for (size_t i = 0; i < cluster->card_sizes.count; i++)
        if (cluster->card_sizes.items[i] >= bytes)
            best = GF_MIN(best, cluster->card_sizes.items[i]);
    return best;
}

void gf_cluster_add_node(struct gf_cluster *cluster, const struct gf_layout *layout,
                         const int *ranks)
{
    struct node node = {layout, ranks, cluster->totals.cards + 1,
                        .cards = gf_alloc(layout->card_count, sizeof(struct card))};
    struct gf_set homes = {0}, shared_homes = {0};

    for (int member = 0; member < layout->member_count; member++)
        gf_set_unite(&node.spare_cores, &layout->members[member].cores);
    for (int i = 0; i < layout->card_count; i++) {
        if (gf_set_overlaps(&homes, &layout->cards[i].home))
            gf_set_unite(&shared_homes, &layout->cards[i].home);
        gf_set_unite(&homes, &layout->cards[i].home);
    }
    gf_set_subtract(&node.spare_cores, &homes);
    for (int i = 0; i < layout->card_count; i++) {
        int64_t bytes = layout->cards[i].device.memory_bytes;

        if (gf_cluster_smallest_card(cluster, bytes) != bytes)
            GF_PUSH(cluster->card_sizes, bytes);
        node.cards[i].node = (int)cluster->nodes.count;
        node.cards[i].home_overlaps = gf_set_overlaps(&shared_homes, &layout->cards[i].home);
        gf_set_add(&node.open_cards, i);
        GF_PUSH(cluster->cards, &node.cards[i]);
        cluster->totals.cpu_slots = layout->cards[i].device.vendor == GF_VENDOR_NONE;
    }
    cluster->totals.cards += layout->card_count;
    cluster->totals.usable_cards += layout->card_count;
    GF_PUSH(cluster->nodes, node);
}

const struct gf_cluster_totals *gf_cluster_totals(const struct gf_cluster *cluster)
{
    return &cluster->totals;
}

int gf_cluster_card_id(const struct gf_cluster *cluster, int node, int index)
{
    return cluster->nodes.items[node].first_id + index;
}

struct gf_card_info gf_cluster_card(const struct gf_cluster *cluster, int id)
{
    const struct card *card = cluster->cards.items[id - 1];
    const struct node *node = &cluster->nodes.items[card->node];
    const struct gf_card *spec = &node->layout->cards[id - node->first_id];

    return (struct gf_card_info){card->node, id - node->first_id, node->ranks[spec->owner],
                                 spec->device.exclusive};
}

static void note_change(struct gf_cluster *cluster, int node)
{
    cluster->changed_nodes[cluster->changes++ % REMEMBERED_CHANGES] = node;
}

void gf_cluster_mark_card(struct gf_cluster *cluster, int id, unsigned marks)
{
    struct card *card = cluster->cards.items[id - 1];
    struct node *node = &cluster->nodes.items[card->node];

    if (marks == card->marks)
        return;
    assert(!(card->marks & ~marks & GF_CARD_RETIRED));
    if (marks & ~card->marks & GF_CARD_RETIRED) {
        gf_set_remove(&node->open_cards, id - node->first_id);
        cluster->totals.usable_cards--;
    }
    card->marks = marks;
    cluster->markings++;
    note_change(cluster, card->node);
}

void gf_cluster_lose_rank(struct gf_cluster *cluster, int rank)
{
    for (size_t i = 0; i < cluster->nodes.count; i++)
        for (int member = 0; member < cluster->nodes.items[i].layout->member_count; member++)
            if (cluster->nodes.items[i].ranks[member] == rank)
                gf_set_add(&cluster->nodes.items[i].lost_members, member);
}

/* 'sign' is 1 to book and -1 to release, here and below. */
static void count_on_card(struct node *node, int index, const struct gf_part *part, int sign,
                          int64_t now_us)
{
    struct card *card = &node->cards[index];

    card->task_time_us += card->tasks * (now_us - card->changed_us);
    card->changed_us = now_us;
    card->tasks += sign;
    card->pooled_tasks += sign * part->pooled;
    card->automatic_tasks += sign * (part->usage.ways > 0);
    card->share += sign * part->share;
    card->memory_bytes += sign * part->gpu_memory_bytes;
    card->usage.gpu_memory_bytes += (float)sign * part->usage.gpu_memory_bytes;
    card->usage.cpu_cores += (float)sign * part->usage.cpu_cores;
    if (!card->tasks)
        card->usage = (struct gf_expected_usage){0}; /* drops the rounding errors */
    assert(card->tasks >= 0 && card->share >= 0 && card->share <= GF_WHOLE_CARD);
    assert(card->memory_bytes <= node->layout->cards[index].device.memory_bytes);
    if (card->share == GF_WHOLE_CARD || card->marks & GF_CARD_RETIRED)
        gf_set_remove(&node->open_cards, index);
    else
        gf_set_add(&node->open_cards, index);
}

static void count_on_node(struct node *node, const struct gf_part *part, int sign)
{
    node->memory_bytes += sign * part->memory_bytes;
    node->expected_rss_bytes += sign * (int64_t)part->usage.rss_bytes;
    assert(node->memory_bytes >= 0 && node->memory_bytes <= node->layout->memory_bytes);
    assert(gf_set_overlaps(&node->exclusive_cores, &part->cores) == (sign < 0 && !part->pooled));
    if (!part->pooled)
        (sign > 0 ? gf_set_unite : gf_set_subtract)(&node->exclusive_cores, &part->cores);
}

/* Notes where allocation 'number', which is about to be booked on this card, meets others. */
static void note_sharing(struct node *node, struct card *card, const struct gf_part *part,
                         uint64_t number)
{
    if (card->tasks)
        card->card_shared_by = number;
    if (part->pooled && card->pooled_tasks)
        card->cores_shared_by = number;
    for (int i = 0; part->pooled && card->home_overlaps && i < node->layout->card_count; i++)
        if (node->cards[i].pooled_tasks && !gf_set_has(&part->cards, i) &&
            gf_set_overlaps(&node->layout->cards[i].home, &part->cores))
            card->cores_shared_by = node->cards[i].cores_shared_by = number;
}

struct gf_allocation *gf_cluster_book(struct gf_cluster *cluster, const struct gf_part *parts,
                                      int count, int64_t now_us, int64_t end_us)
{
    struct gf_allocation *allocation = gf_realloc(NULL, sizeof *allocation + count * sizeof *parts);

    *allocation = (struct gf_allocation){now_us, ++cluster->bookings, .count = count};
    for (int i = 0; i < count; i++) {
        struct node *node = &cluster->nodes.items[parts[i].node];

        allocation->parts[i] = parts[i];
        count_on_node(node, &parts[i], 1);
        GF_EACH (index, &parts[i].cards) {
            struct card *card = &node->cards[index];

            note_sharing(node, card, &parts[i], allocation->number);
            card->busy_until_us = card->tasks ? GF_MAX(card->busy_until_us, end_us) : end_us;
            card->usage.ways = parts[i].usage.ways;
            count_on_card(node, index, &parts[i], 1, now_us);
            allocation->task_time_us = card->task_time_us;
        }
    }
    return allocation;
}

void gf_cluster_release(struct gf_cluster *cluster, struct gf_allocation *allocation,
                        int64_t now_us)
{
    allocation->crowding = 1;
    for (int i = 0; i < allocation->count; i++) {
        const struct gf_part *part = &allocation->parts[i];
        struct node *node = &cluster->nodes.items[part->node];

        count_on_node(node, part, -1);
        GF_EACH (index, &part->cards) {
            const struct card *card = &node->cards[index];

            count_on_card(node, index, part, -1, now_us);
            if (card->card_shared_by >= allocation->number)
                allocation->flags |= GF_FLAG_SHARED_CARD;
            if (part->lent_cores || (part->pooled && card->cores_shared_by >= allocation->number))
                allocation->flags |= GF_FLAG_SHARED_CORES;
            if (now_us > allocation->since_us)
                allocation->crowding = (float)(card->task_time_us - allocation->task_time_us) /
                                       (float)(now_us - allocation->since_us);
        }
        note_change(cluster, part->node);
    }
}
