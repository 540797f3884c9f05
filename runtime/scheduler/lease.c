#include "lease.h"

#include <assert.h>
#include <stdlib.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"

/* A lease's number holds its place in the table, and its serial so that a stale one matches
 * nothing. */
#define PLACE_BITS 24
#define PLACE_OF(number) ((uint32_t)(number) & ((1U << PLACE_BITS) - 1))

#define MIN_OVERTAKEN_US (200 * GF_MILLISECOND)

struct entry {
    struct gf_lease lease;
    uint64_t starts_before; /* the farm's count of starts when it was granted */
    uint32_t older, newer;  /* in the ring of waiting leases; 'newer' also links the free entries */
    uint32_t rank_epoch;
};

struct rank {
    bool barred;    /* from having a backlog */
    bool listed;    /* in 'short_ranks' */
    uint32_t kind;  /* of its latest start */
    uint32_t epoch; /* counts the changes of 'kind' */
    int running;    /* inheritable leases of this epoch */
    int waiting;
};

struct gf_lease_table {
    GF_ARRAY(struct entry) entries; /* the first is no lease, but the head of the ring */
    uint32_t first_free;
    uint64_t grants, starts;
    struct gf_lease_counts counts;
    GF_ARRAY(struct rank) ranks;
    GF_ARRAY(int) short_ranks; /* whose backlogs may have room */
    size_t short_ranks_taken;
};

struct gf_lease_table *gf_lease_table_create(void)
{
    struct gf_lease_table *table = gf_alloc(1, sizeof *table);

    GF_PUSH(table->entries, (struct entry){0});
    return table;
}

void gf_lease_table_destroy(struct gf_lease_table *table)
{
    for (size_t i = 0; i < table->entries.count; i++)
        free(table->entries.items[i].lease.allocation);
    free(table->entries.items);
    free(table->ranks.items);
    free(table->short_ranks.items);
    free(table);
}

const struct gf_lease_counts *gf_lease_counts(const struct gf_lease_table *table)
{
    return &table->counts;
}

static struct entry *entry_of(const struct gf_lease_table *table, uint64_t number)
{
    return &table->entries.items[PLACE_OF(number)];
}

const struct gf_lease *gf_lease_find(const struct gf_lease_table *table, uint64_t number)
{
    bool found = number && PLACE_OF(number) < table->entries.count &&
                 entry_of(table, number)->lease.number == number;

    return found ? &entry_of(table, number)->lease : NULL;
}

const struct gf_lease *gf_lease_next(const struct gf_lease_table *table, size_t *cursor)
{
    while (++*cursor < table->entries.count)
        if (table->entries.items[*cursor].lease.number)
            return &table->entries.items[*cursor].lease;
    return NULL;
}

const struct gf_lease *gf_lease_oldest_waiting(const struct gf_lease_table *table)
{
    uint32_t place = table->entries.items[0].newer;

    return place ? &table->entries.items[place].lease : NULL;
}

const struct gf_lease *gf_lease_grant(struct gf_lease_table *table, struct gf_lease terms)
{
    uint32_t place = table->first_free ? table->first_free : table->entries.count;

    if (!table->first_free)
        GF_PUSH(table->entries, (struct entry){0});
    while (table->ranks.count <= (size_t)terms.rank)
        GF_PUSH(table->ranks, (struct rank){0});
    assert(place == PLACE_OF(place));

    struct entry *entries = table->entries.items;

    table->first_free = entries[place].newer;
    terms.serial = ++table->grants;
    terms.number = terms.serial << PLACE_BITS | place;
    terms.state = GF_LEASE_WAITING;
    entries[place] = (struct entry){terms, table->starts, .older = entries[0].older};
    entries[entries[0].older].newer = place;
    entries[0].older = place;
    table->ranks.items[terms.rank].waiting++;
    table->counts.total++;
    table->counts.of[GF_LEASE_WAITING]++;
    return &entries[place].lease;
}

static void leave_backlog(struct gf_lease_table *table, const struct entry *entry)
{
    struct rank *rank = &table->ranks.items[entry->lease.rank];

    assert(rank->waiting > 0);
    table->entries.items[entry->older].newer = entry->newer;
    table->entries.items[entry->newer].older = entry->older;
    rank->waiting--;
    if (!rank->listed)
        GF_PUSH(table->short_ranks, entry->lease.rank);
    rank->listed = true;
}

/* The only change of a lease's state. 'from' has a bit for each state that it may be in. */
static struct entry *move(struct gf_lease_table *table, const struct gf_lease *lease, unsigned from,
                          enum gf_lease_state to)
{
    struct entry *entry = entry_of(table, lease->number);

    assert(from & 1U << lease->state && table->counts.of[lease->state] > 0);
    if (lease->state == GF_LEASE_WAITING)
        leave_backlog(table, entry);
    table->counts.of[lease->state]--;
    table->counts.of[to]++;
    entry->lease.state = to;
    return entry;
}

void gf_lease_run(struct gf_lease_table *table, const struct gf_lease *lease,
                  struct gf_allocation *allocation, bool inheritable)
{
    struct entry *entry =
        move(table, lease, 1U << GF_LEASE_WAITING | 1U << GF_LEASE_RECALLING, GF_LEASE_RUNNING);
    struct rank *rank = &table->ranks.items[lease->rank];

    assert(lease->rank == allocation->parts[0].rank);
    entry->lease.allocation = allocation;
    entry->lease.since_us = allocation->since_us;
    table->starts++;
    if (!inheritable) {
        entry->lease.kind = 0;
        return;
    }
    if (rank->kind != lease->kind) {
        rank->kind = lease->kind;
        rank->epoch++;
        rank->running = 0;
    }
    rank->running++;
    entry->rank_epoch = rank->epoch;
}

void gf_lease_vacate(struct gf_lease_table *table, const struct gf_lease *lease)
{
    struct entry *entry = move(table, lease, 1U << GF_LEASE_RUNNING, GF_LEASE_VACATED);
    struct rank *rank = &table->ranks.items[lease->rank];

    rank->running -= lease->kind && entry->rank_epoch == rank->epoch;
    assert(rank->running >= 0);
}

void gf_lease_recall(struct gf_lease_table *table, const struct gf_lease *lease)
{
    move(table, lease, 1U << GF_LEASE_WAITING, GF_LEASE_RECALLING);
}

void gf_lease_end(struct gf_lease_table *table, const struct gf_lease *lease)
{
    uint32_t place = PLACE_OF(lease->number);
    struct entry *entry = move(table, lease, ~(1U << GF_LEASE_RUNNING), GF_LEASE_VACATED);

    table->counts.of[GF_LEASE_VACATED]--;
    table->counts.total--;
    free(lease->allocation);
    *entry = (struct entry){.newer = table->first_free};
    table->first_free = place;
}

bool gf_lease_is_overtaken(const struct gf_lease_table *table, const struct gf_lease *lease,
                           int64_t now_us)
{
    return now_us - lease->since_us > MIN_OVERTAKEN_US &&
           table->starts - entry_of(table, lease->number)->starts_before > 2 * table->counts.total;
}

int gf_lease_next_short_rank(struct gf_lease_table *table, uint32_t kind, int depth,
                             int master_depth)
{
    while (table->short_ranks_taken < table->short_ranks.count) {
        int number = table->short_ranks.items[table->short_ranks_taken++];
        struct rank *rank = &table->ranks.items[number];
        int wanted = rank->running * (number == GF_MASTER_RANK ? master_depth : depth);
        int room = rank->kind == kind && !rank->barred ? wanted - rank->waiting : 0;

        rank->listed = room > 1;
        if (rank->listed)
            GF_PUSH(table->short_ranks, number); /* one each in turn, in case the queue runs out */
        if (table->short_ranks_taken * 2 >= table->short_ranks.count) {
            GF_DROP_FIRST(table->short_ranks, table->short_ranks_taken);
            table->short_ranks_taken = 0;
        }
        if (room > 0)
            return number;
    }
    return -1;
}

void gf_lease_shun_card(struct gf_lease_table *table, int node, int card)
{
    size_t cursor = 0;

    for (const struct gf_lease *lease; (lease = gf_lease_next(table, &cursor));)
        if (lease->state == GF_LEASE_RUNNING && lease->allocation->parts[0].node == node &&
            gf_set_has(&lease->allocation->parts[0].cards, card))
            table->ranks.items[lease->rank].barred = true;
}
