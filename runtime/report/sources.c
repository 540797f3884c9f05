#include "sources.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static struct gf_snapshot_set *find_set(const struct gf_snapshot *run, uint64_t digest)
{
    uint32_t number = digest ? gf_map_get(&run->set_numbers, digest) : 0;

    return number ? &run->sets.items[number - 1] : NULL;
}

uint32_t gf_set_of(const struct gf_snapshot *run, uint64_t digest)
{
    const struct gf_snapshot_set *set = find_set(run, digest);

    return set ? set->lines : 0;
}

bool gf_is_shared(const struct gf_snapshot *run, uint64_t digest)
{
    const struct gf_snapshot_set *set = find_set(run, digest);

    return set && set->uses > 1;
}

void gf_take_set(struct gf_snapshot *run, const char *lines)
{
    uint64_t digest = gf_hash_text(lines, 0);

    if (find_set(run, digest))
        return;
    GF_PUSH(run->sets,
            (struct gf_snapshot_set){digest, .lines = gf_strings_add(&run->strings, lines)});
    gf_map_put(&run->set_numbers, digest, run->sets.count);
}

void gf_count_set_uses(struct gf_snapshot *run, const char *list)
{
    for (struct gf_list_line line; gf_list_next(&list, &line);) {
        struct gf_snapshot_set *set = find_set(run, line.set);

        if (set)
            set->uses++;
    }
}

struct gf_entries gf_entries_of(const struct gf_snapshot *run, uint32_t list)
{
    return (struct gf_entries){run, .list = gf_strings_get(&run->strings, list)};
}

bool gf_next_entry(struct gf_entries *entries)
{
    while (!gf_list_next(&entries->set, &entries->line)) {
        if (!gf_list_next(&entries->list, &entries->line))
            return false;
        if (!entries->line.set)
            break;
        entries->set =
            gf_strings_get(&entries->run->strings, gf_set_of(entries->run, entries->line.set));
    }
    return true;
}

bool gf_next_version(struct gf_entries *entries)
{
    while (gf_next_entry(entries))
        if (isalnum((unsigned char)*entries->line.version))
            return true;
    return false;
}

static uint32_t hash_version(const struct gf_list_line *line)
{
    return (uint32_t)gf_hash_text(line->version, 0) | 1;
}

bool gf_lists_conflict(const struct gf_snapshot *run, uint32_t a, uint32_t b)
{
    struct gf_map versions = {0};
    bool conflict = false;

    if (a == b)
        return false;
    for (struct gf_entries at = gf_entries_of(run, a); gf_next_version(&at);)
        gf_map_put(&versions, gf_hash_text(at.line.path, 0), hash_version(&at.line));
    for (struct gf_entries at = gf_entries_of(run, b); !conflict && gf_next_version(&at);) {
        uint32_t version = gf_map_get(&versions, gf_hash_text(at.line.path, 0));

        conflict = version && version != hash_version(&at.line);
    }
    gf_map_free(&versions);
    return conflict;
}

/* 'is_listed' is by string, so that each list and each set is read once. */
static void add_versions(struct gf_versions *versions, const struct gf_snapshot *run, uint32_t list,
                         bool *is_listed)
{
    const char *lines = is_listed[list] ? NULL : gf_strings_get(&run->strings, list);

    is_listed[list] = true;
    for (struct gf_list_line line; gf_list_next(&lines, &line);) {
        if (line.set)
            add_versions(versions, run, gf_set_of(run, line.set), is_listed);
        else if (isalnum((unsigned char)*line.version))
            GF_PUSH(versions->list,
                    (struct gf_version){gf_strings_keep(&versions->strings, line.path),
                                        gf_strings_keep(&versions->strings, line.version)});
    }
}

static int by_path(const void *left, const void *right)
{
    const struct gf_version *a = left, *b = right;

    return a->path == b->path ? strcmp(a->hash, b->hash) : strcmp(a->path, b->path);
}

void gf_list_versions(struct gf_versions *versions, const struct gf_snapshot *run,
                      enum gf_attempt_text text)
{
    GF_AUTO_FREE bool *is_listed = gf_alloc(run->strings.texts.count + 1, sizeof *is_listed);
    size_t kept = 1;

    for (size_t i = 0; i < run->order.count; i++)
        GF_EACH_ATTEMPT (attempt, run, run->order.items[i])
            if (!is_listed[attempt->texts[text]] && gf_is_timing(run, attempt))
                add_versions(versions, run, attempt->texts[text], is_listed);
    if (!versions->list.count)
        return;

    struct gf_version *list = versions->list.items;

    qsort(list, versions->list.count, sizeof *list, by_path);
    for (size_t i = 1; i < versions->list.count; i++)
        if (list[i].path != list[kept - 1].path || list[i].hash != list[kept - 1].hash)
            list[kept++] = list[i];
    versions->list.count = kept;
}
