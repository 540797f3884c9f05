#include "gpufarm/tasks/twins.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/tasks/pairing.h"
#include "identity.h"

/* A twin without any trait gets this as its 'options', since older journals have no traits. */
#define NO_OPTIONS 1

struct twin {
    uint64_t name, tags; /* hashes; 0 for none */
    struct gf_task_traits traits;
    bool is_unused; /* a serial number that the journal does not have */
};

struct gf_past_tasks {
    gf_key_check *is_known;
    void *context;
    bool has_any;
    struct gf_map places; /* from a key to its place in 'tasks' plus one; plain tasks have none */
    GF_ARRAY(struct twin) tasks;
};

/* A task that has yet to be numbered. Repeating its key keeps sorting in the cache. */
struct entry {
    uint64_t key;
    struct gf_task *task;
};

/* What twins must have in common in one round of pairing, and whom of the journal's it is for. */
enum { NAME = 1, TAGS = 2, RESOURCES = 4, OPTIONS = 8, WITHOUT_TRAITS = 16, UNUSED = 32 };

/* The tasks that share one key before they are numbered. */
struct family {
    GF_ARRAY(struct twin) lists[2]; /* the file's; and the journal's, by serial number */
    size_t without_traits;          /* in the journal */
    bool differ_by_name;            /* in either, and by no resource or tag */
    unsigned round;
};

static struct twin describe(const char *name, const char *tags, struct gf_task_traits traits)
{
    /* The Python package names tasks _1, _2 and so on by their position, which says nothing. */
    bool is_named = name && !(*name == '_' && !name[1 + strspn(name + 1, "0123456789")]);

    return (struct twin){is_named ? gf_hash_text(name, 0) : 0, tags ? gf_hash_text(tags, 0) : 0,
                         traits, false};
}

static struct twin describe_task(const struct gf_task *task)
{
    return describe(task->notes->name, task->notes->tags, task->notes->traits);
}

static bool has_traits(const struct gf_task_traits *traits)
{
    return traits->resources || traits->options || traits->variables;
}

struct gf_past_tasks *gf_past_tasks_create(gf_key_check *is_known, void *context)
{
    struct gf_past_tasks *past = gf_alloc(1, sizeof *past);

    *past = (struct gf_past_tasks){.is_known = is_known, .context = context};
    return past;
}

void gf_past_tasks_destroy(struct gf_past_tasks *past)
{
    if (!past)
        return;
    gf_map_free(&past->places);
    free(past->tasks.items);
    free(past);
}

void gf_past_tasks_note(struct gf_past_tasks *past, uint64_t key, const char *name,
                        const char *tags, struct gf_task_traits traits)
{
    uint32_t place = gf_map_get(&past->places, key);

    past->has_any = true;
    if (place) {
        past->tasks.items[place - 1] = describe(name, tags, traits);
    } else if (name || tags || has_traits(&traits)) {
        GF_PUSH(past->tasks, describe(name, tags, traits));
        gf_map_put(&past->places, key, past->tasks.count);
    }
}

static struct twin recall(const struct gf_past_tasks *past, uint64_t key)
{
    uint32_t place = gf_map_get(&past->places, key);

    return place ? past->tasks.items[place - 1] : (struct twin){0};
}

/* Tasks whose variables have other values are never alike, unless those were not recorded. */
static uint64_t hash_of(const struct twin *twin, unsigned round)
{
    const uint64_t parts[] = {round & NAME ? twin->name : 0, round & TAGS ? twin->tags : 0,
                              round & RESOURCES ? twin->traits.resources : 0,
                              round & OPTIONS ? GF_MAX(twin->traits.options, NO_OPTIONS) : 0,
                              round & (WITHOUT_TRAITS | UNUSED) ? 0 : twin->traits.variables};

    return gf_hash(parts, sizeof parts, 0) | 1;
}

/* Whether a task of the journal's takes part in the round. */
static bool is_offered(const struct family *family, const struct twin *old)
{
    unsigned round = family->round;

    if (old->is_unused || round == UNUSED)
        return old->is_unused && round == UNUSED;
    if (round & WITHOUT_TRAITS)
        return !has_traits(&old->traits);
    /* One task without traits is probably a plain line. Several are twins in an old journal. */
    if (!has_traits(&old->traits) && family->without_traits > 1)
        return false;
    return !(old->name && family->differ_by_name && round && !(round & NAME));
}

static uint64_t likeness(const void *context, int list, size_t index)
{
    const struct family *family = context;
    const struct twin *twin = &family->lists[list].items[index];

    if ((list && !is_offered(family, twin)) ||
        ((family->round & ~WITHOUT_TRAITS) == NAME && !twin->name))
        return 0;
    return hash_of(twin, family->round);
}

static bool differ_only_by_name(const struct twin *twins, size_t count)
{
    size_t alike = 0, used = 0;

    for (size_t i = 0; i < count; i++) {
        used += !twins[i].is_unused;
        alike += !twins[i].is_unused &&
                 hash_of(&twins[i], TAGS | RESOURCES) == hash_of(twins, TAGS | RESOURCES);
    }
    return used > 1 && alike == used;
}

/* Lists the journal's tasks of the family, and enough unused numbers for all of the file's. */
static void gather(struct family *family, const struct gf_past_tasks *past, uint64_t key)
{
    size_t count = family->lists[0].count;

    family->lists[1].count = family->without_traits = 0;
    for (size_t serial = 0, unused = 0; unused < count; serial++) {
        struct twin old = recall(past, gf_twin_key(key, serial));

        old.is_unused = !past->is_known(past->context, gf_twin_key(key, serial));
        unused += old.is_unused;
        family->without_traits += !old.is_unused && !has_traits(&old.traits);
        GF_PUSH(family->lists[1], old);
    }
    family->differ_by_name = differ_only_by_name(family->lists[0].items, count) ||
                             differ_only_by_name(family->lists[1].items, family->lists[1].count);
}

/* Whether one edit, such as a new default, seems to have changed the whole family in place. */
static bool is_edited_alike(const struct family *family, const struct gf_pairing *pairing)
{
    const struct twin *old = family->lists[1].items;
    size_t count = 0;

    for (size_t i = 0; i < family->lists[1].count; i++)
        count += !old[i].is_unused &&
                 old[i].traits.variables == family->lists[0].items->traits.variables;
    return !pairing->pairs && count == family->lists[0].count;
}

static struct gf_pairing pair_with_past(struct family *family)
{
    static const unsigned rounds[] = {NAME | TAGS | RESOURCES | OPTIONS,
                                      NAME,
                                      TAGS | RESOURCES | OPTIONS,
                                      TAGS | RESOURCES,
                                      WITHOUT_TRAITS | NAME,
                                      WITHOUT_TRAITS | TAGS,
                                      WITHOUT_TRAITS,
                                      0, /* by position alone */
                                      UNUSED};
    struct gf_pairing pairing = gf_pairing_create(family->lists[0].count, family->lists[1].count);

    for (size_t i = 0; i < GF_COUNT(rounds); i++) {
        family->round = rounds[i];
        if (family->round || is_edited_alike(family, &pairing))
            gf_pair_up(&pairing, likeness, family);
    }
    assert(pairing.pairs == family->lists[0].count);
    return pairing;
}

/* Pairs them again as the next resume will, once the journal has these twins. Those that an edit
 * has made equal thereby get their numbers in order now, and do not swap them later. */
static struct gf_pairing settle(struct family *family, struct gf_pairing first)
{
    for (size_t i = 0; i < family->lists[1].count; i++) {
        uint32_t partner = first.partners[1][i];

        family->lists[1].items[i] =
            partner ? family->lists[0].items[partner - 1] : (struct twin){.is_unused = true};
    }
    gf_pairing_free(&first);
    return pair_with_past(family);
}

static void number_family(struct family *family, const struct entry *entries, size_t count,
                          const struct gf_past_tasks *past)
{
    struct gf_pairing pairing = {0};

    if (past) {
        family->lists[0].count = 0;
        for (size_t i = 0; i < count; i++)
            GF_PUSH(family->lists[0], describe_task(entries[i].task));
        gather(family, past, entries->key);
        pairing = pair_with_past(family);
        pairing = count > 1 ? settle(family, pairing) : pairing;
    }
    for (size_t i = 0; i < count; i++)
        entries[i].task->key = gf_twin_key(entries->key, past ? pairing.partners[0][i] - 1 : i);
    gf_pairing_free(&pairing);
}

static void give_traits(const struct entry *twins, size_t count, struct gf_arena *arena)
{
    const struct gf_task_notes *original = NULL;
    struct gf_task_notes *copy = NULL;

    for (size_t i = 0; i < count; i++) {
        if (has_traits(&twins[i].task->notes->traits))
            continue;
        if (twins[i].task->notes != original) {
            copy = gf_arena_alloc(arena, sizeof *copy);
            *copy = *(original = twins[i].task->notes);
            copy->traits.options = NO_OPTIONS;
        }
        twins[i].task->notes = copy;
    }
}

static bool is_as_recorded(const struct gf_task *task, const struct gf_past_tasks *past)
{
    struct twin now = describe_task(task), then = recall(past, task->key);

    return now.name == then.name && now.tags == then.tags &&
           memcmp(&now.traits, &then.traits, sizeof now.traits) == 0;
}

static int by_key_and_position(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;

    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : (int)(a->task - b->task);
}

/* Most tasks have no twin and are as the journal has them, so they keep serial number 0. Two bits
 * for each bucket of keys find the others without a table of all. */
void gf_number_twins(struct gf_task *tasks, size_t count, const struct gf_past_tasks *past,
                     struct gf_arena *arena)
{
    size_t size = 2 * count + 1;
    struct {
        uint8_t once, twice;
    } *seen = gf_alloc(size, sizeof *seen);
    GF_AUTO_FREE GF_ARRAY(struct entry) open = {0};
    struct family family = {0};

    past = past && past->has_any ? past : NULL;
    for (size_t i = 0; i < count; i++) {
        size_t at = tasks[i].key / 8 % size;
        uint8_t bit = 1U << tasks[i].key % 8;

        seen[at].twice |= seen[at].once & bit;
        seen[at].once |= bit;
    }
    for (struct gf_task *task = tasks; task < tasks + count; task++)
        if (seen[task->key / 8 % size].twice >> task->key % 8 & 1 ||
            (past && !is_as_recorded(task, past)))
            GF_PUSH(open, (struct entry){task->key, task});
    free(seen);
    if (open.count)
        qsort(open.items, open.count, sizeof *open.items, by_key_and_position);
    for (size_t first = 0, end = 0; first < open.count; first = end) {
        while (end < open.count && open.items[end].key == open.items[first].key)
            end++;
        if (end - first > 1)
            give_traits(open.items + first, end - first, arena);
        if (end - first > 1 || (past && !is_as_recorded(open.items[first].task, past)))
            number_family(&family, open.items + first, end - first, past);
        if (open.items[first].task->key != open.items[first].key) /* it once had twins */
            give_traits(open.items + first, 1, arena);
    }
    free(family.lists[0].items);
    free(family.lists[1].items);
}
