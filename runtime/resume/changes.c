#include "changes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/files.h"
#include "gpufarm/tasks/scripts.h"
#include "writers.h"

/* What the lists say of a path. */
enum { IS_OWN = 1, IS_APPENDED = 2, WAS_MADE = 4 };

/* A set, or a task's two lists. */
struct unit {
    struct gf_changed changed;
    bool is_wanted, is_judged;
};

struct gf_changes {
    struct gf_run *run;
    const struct gf_writers *writers;
    bool after_tasks;
    struct gf_files *files;
    struct gf_strings changed_paths;
    struct gf_map traits; /* by path */
    bool knows_made_files;

    GF_ARRAY(struct unit) sources; /* by number */
    GF_ARRAY(struct unit) sets;
    struct gf_map set_numbers;

    struct gf_strings patterns;         /* each after the character of its version */
    GF_ARRAY(struct gf_buffer) covered; /* by the pattern's number - 1: a list */
    size_t walked;
    struct gf_strings idle_patterns;

    struct gf_map accepted; /* from a set to the number of the lines that replace its mention */
    struct gf_strings replacements;
    struct gf_buffer scripts, inputs;
};

struct gf_changes *gf_changes_create(struct gf_run *run, const struct gf_writers *writers,
                                     bool after_tasks)
{
    struct gf_changes *changes = gf_alloc(1, sizeof *changes);

    *changes = (struct gf_changes){run, writers, after_tasks, .files = gf_files_create()};
    return changes;
}

void gf_changes_destroy(struct gf_changes *changes)
{
    for (size_t i = 0; i < changes->covered.count; i++)
        gf_buffer_free(&changes->covered.items[i]);
    free(changes->covered.items);
    free(changes->sources.items);
    free(changes->sets.items);
    gf_files_destroy(changes->files);
    gf_strings_free(&changes->changed_paths);
    gf_strings_free(&changes->patterns);
    gf_strings_free(&changes->idle_patterns);
    gf_strings_free(&changes->replacements);
    gf_map_free(&changes->traits);
    gf_map_free(&changes->set_numbers);
    gf_map_free(&changes->accepted);
    gf_buffer_free(&changes->scripts);
    gf_buffer_free(&changes->inputs);
    free(changes);
}

static bool is(const struct gf_list_line *line, const char *version)
{
    return strcmp(line->version, version) == 0;
}

/* The version that a file is compared with, or NULL if the line has none. */
static const char *version_in(const struct gf_list_line *line)
{
    const char *version = line->version;

    version += *version == GF_VERSION_SUSPECT || *version == GF_VERSION_TIDIED;
    return !line->set && strspn(version, "0123456789abcdef") ? version : NULL;
}

/* A file is compared in the way that it was recorded. */
static int64_t limit_for(const char *version)
{
    return strchr(version, '@') ? 0 : INT64_MAX;
}

static unsigned traits_of(const struct gf_changes *changes, const char *path)
{
    return changes->traits.count ? gf_map_get(&changes->traits, gf_hash_text(path, 0)) : 0;
}

static void add_traits(struct gf_changes *changes, const char *path, unsigned traits)
{
    gf_map_put(&changes->traits, gf_hash_text(path, 0), traits_of(changes, path) | traits);
}

static struct unit *set_at(struct gf_changes *changes, uint64_t digest)
{
    if (!gf_map_get(&changes->set_numbers, digest)) {
        GF_PUSH(changes->sets, (struct unit){0});
        gf_map_put(&changes->set_numbers, digest, changes->sets.count);
    }
    return &changes->sets.items[gf_map_get(&changes->set_numbers, digest) - 1];
}

static bool is_pattern(const struct gf_list_line *line)
{
    return is(line, GF_VERSION_PATTERN) || is(line, GF_VERSION_LISTING);
}

static uint32_t number_pattern(struct gf_changes *changes, const struct gf_list_line *line)
{
    GF_AUTO_FREE char *key = gf_format("%s%s", line->version, line->path);

    return gf_strings_add(&changes->patterns, key);
}

static void want_list(struct gf_changes *changes, const char *list)
{
    for (struct gf_list_line line; gf_list_next(&list, &line);) {
        if (version_in(&line)) {
            gf_files_want(changes->files, line.path, limit_for(version_in(&line)));
        } else if (line.set && !set_at(changes, line.set)->is_wanted) {
            set_at(changes, line.set)->is_wanted = true;
            want_list(changes, gf_run_set(changes->run, line.set));
        } else if (is_pattern(&line)) {
            number_pattern(changes, &line);
        } else if (is(&line, GF_VERSION_OWN) || is(&line, GF_VERSION_APPENDED)) {
            add_traits(changes, line.path, is(&line, GF_VERSION_OWN) ? IS_OWN : IS_APPENDED);
        }
    }
}

void gf_changes_want(struct gf_changes *changes, uint32_t sources)
{
    while (changes->sources.count <= sources)
        GF_PUSH(changes->sources, (struct unit){0});
    if (changes->sources.items[sources].is_wanted)
        return;
    changes->sources.items[sources].is_wanted = true;
    want_list(changes, gf_run_sources(changes->run, sources).scripts);
    want_list(changes, gf_run_sources(changes->run, sources).inputs);
}

/* What appears where the run's own tasks write is no news. */
static void match_listing(const struct gf_changes *changes, const char *pattern,
                          struct gf_strings *paths)
{
    gf_files_matched(pattern, paths);
    for (size_t i = 0; i < paths->texts.count; i++)
        if (gf_writers_made(changes->writers, paths->texts.items[i]))
            gf_strings_free(paths);
}

static void walk(void *context, size_t index)
{
    struct gf_changes *changes = context;
    struct gf_strings paths = {0};

    index += changes->walked;

    const char *key = changes->patterns.texts.items[index];

    if (*key == *GF_VERSION_LISTING)
        match_listing(changes, key + 1, &paths);
    else
        gf_files_covered(key + 1, &paths);
    for (size_t i = 0; i < paths.texts.count; i++)
        gf_list_add(&changes->covered.items[index], GF_VERSION_LOST, paths.texts.items[i]);
    gf_strings_free(&paths);
}

void gf_changes_look(struct gf_changes *changes)
{
    while (changes->covered.count < changes->patterns.texts.count)
        GF_PUSH(changes->covered, (struct gf_buffer){0});
    gf_each_file(changes->covered.count - changes->walked, walk, changes);
    changes->walked = changes->covered.count;
    gf_files_look(changes->files);
}

static void note_made_files(struct gf_changes *changes, const char *list, struct gf_map *sets_seen)
{
    for (struct gf_list_line line; gf_list_next(&list, &line);) {
        if (is(&line, GF_VERSION_MADE) || is(&line, GF_VERSION_OWN)) {
            add_traits(changes, line.path, WAS_MADE);
        } else if (line.set && !gf_map_get(sets_seen, line.set)) {
            gf_map_put(sets_seen, line.set, true);
            note_made_files(changes, gf_run_set(changes->run, line.set), sets_seen);
        }
    }
}

/* Whether any attempt, however old, has created the file. */
static bool was_made(struct gf_changes *changes, const char *path)
{
    struct gf_map sets_seen = {0};

    for (uint32_t i = gf_run_last_sources(changes->run); i && !changes->knows_made_files; i--)
        note_made_files(changes, gf_run_sources(changes->run, i).inputs, &sets_seen);
    gf_map_free(&sets_seen);
    changes->knows_made_files = true;
    return traits_of(changes, path) & WAS_MADE;
}

static void add_change(struct gf_changed *changed, uint32_t change)
{
    for (size_t i = 0; i < GF_MIN(changed->count, GF_MAX_NAMED_CHANGES); i++)
        if (changed->first[i] == change)
            return;
    if (changed->count < GF_MAX_NAMED_CHANGES)
        changed->first[changed->count] = change;
    changed->count++;
}

static void note(struct gf_changes *changes, const char *path, enum gf_change_kind kind,
                 struct gf_changed *changed)
{
    add_change(changed, gf_strings_add(&changes->changed_paths, path) * GF_CHANGE_KINDS + kind);
}

const char *gf_change_path(const struct gf_changes *changes, uint32_t change)
{
    return gf_strings_get(&changes->changed_paths, change / GF_CHANGE_KINDS);
}

enum gf_change_kind gf_change_kind(uint32_t change)
{
    return change % GF_CHANGE_KINDS;
}

/* One pass over a list, which judges it and can also bring it up to date. */
struct pass {
    struct gf_changes *changes;
    struct gf_changed *changed;
    struct gf_buffer *current; /* or NULL */
    bool is_scripts;
    bool has_pattern;
};

/* A file outside the project may be another node's, or on a disk that only some jobs have. A
 * checkpoint may be one from which the task went on, after it was interrupted. */
static bool is_missed(const struct pass *pass, const struct gf_list_line *line)
{
    return !pass->is_scripts && *line->path != '/' && *line->version != GF_VERSION_TIDIED &&
           !gf_is_named_as_checkpoint(line->path);
}

static void judge_file(const struct pass *pass, struct gf_list_line *line)
{
    struct gf_changes *changes = pass->changes;
    const char *recorded = version_in(line);
    const struct gf_file *file = gf_files_find(changes->files, line->path);
    struct gf_version_text now = gf_file_version(file, limit_for(recorded));
    unsigned traits = traits_of(changes, line->path);

    if (pass->has_pattern && traits & IS_OWN)
        return;
    if (file->is_gone && is_missed(pass, line)) {
        if (changes->after_tasks)
            pass->changed->is_forgiven = true;
        else
            note(changes, line->path, GF_FILE_GONE, pass->changed);
        snprintf(now.text, sizeof now.text, "%c%.50s", GF_VERSION_TIDIED, recorded);
    } else if (!file->exists || (limit_for(recorded) && !file->is_hashed) ||
               strcmp(now.text, recorded) == 0 ||
               (*line->version == GF_VERSION_SUSPECT && was_made(changes, line->path))) {
        return;
    } else if (changes->after_tasks && traits & IS_APPENDED) {
        pass->changed->is_forgiven = true;
    } else {
        note(changes, line->path, GF_FILE_CHANGED, pass->changed);
    }
    memcpy(line->version, now.text, sizeof now.text);
}

/* Judges the files that a pattern covers and 'list' lacks. */
static void judge_pattern(const struct pass *pass, const struct gf_list_line *head,
                          const char *list)
{
    struct gf_changes *changes = pass->changes;
    const char *pattern = head->path;
    const char *covered = changes->covered.items[number_pattern(changes, head) - 1].data;
    struct gf_map listed = {0};
    struct gf_list_line line;
    struct gf_strings fresh = {0};
    bool is_idle = !covered && is(head, GF_VERSION_PATTERN);

    while (gf_list_next(&list, &line)) {
        gf_map_put(&listed, gf_hash_text(line.path, 0), true);
        is_idle = is_idle && !(version_in(&line) && gf_pattern_covers(pattern, line.path));
    }
    if (is_idle)
        gf_strings_add(&changes->idle_patterns, pattern);
    while (gf_list_next(&covered, &line)) {
        if (gf_map_get(&listed, gf_hash_text(line.path, 0)) ||
            traits_of(changes, line.path) & (IS_OWN | IS_APPENDED))
            continue;
        note(changes, line.path, GF_FILE_NEW, pass->changed);
        if (pass->current)
            gf_strings_add(&fresh, line.path);
    }
    if (pass->current)
        gf_files_list(changes->files, &fresh, gf_hashing_limit(listed.count + fresh.texts.count),
                      pass->current);
    gf_strings_free(&fresh);
    gf_map_free(&listed);
}

static void judge_list(struct pass pass, const char *list);

static void judge_set(const struct pass *pass, uint64_t digest)
{
    struct gf_changes *changes = pass->changes;
    const char *lines = gf_run_set(changes->run, digest);
    struct gf_changed found = set_at(changes, digest)->changed;

    if (!set_at(changes, digest)->is_judged) {
        set_at(changes, digest)->is_judged = true;
        if (!lines)
            note(changes, "the journal's list of its inputs", GF_FILE_GONE, &found);
        judge_list((struct pass){changes, .changed = &found}, lines);
        set_at(changes, digest)->changed = found;
    }
    for (size_t i = 0; i < GF_MIN(found.count, GF_MAX_NAMED_CHANGES); i++)
        add_change(pass->changed, found.first[i]);
    pass->changed->count += found.count - GF_MIN(found.count, GF_MAX_NAMED_CHANGES);
    pass->changed->is_forgiven |= found.is_forgiven;
}

static void accept_set(const struct pass *pass, uint64_t digest)
{
    struct gf_changes *changes = pass->changes;

    if (!gf_map_get(&changes->accepted, digest)) {
        GF_AUTO_BUFFER(lines);
        GF_AUTO_BUFFER(mention);

        judge_list((struct pass){changes, &(struct gf_changed){0}, .current = &lines},
                   gf_run_set(changes->run, digest));
        gf_run_share(changes->run, &lines, &mention);
        gf_map_put(&changes->accepted, digest,
                   gf_strings_add(&changes->replacements, gf_buffer_text(&mention)));
    }
    gf_buffer_add_text(pass->current, gf_strings_get(&changes->replacements,
                                                     gf_map_get(&changes->accepted, digest)));
}

/* A pattern's files follow it. */
static void judge_list(struct pass pass, const char *list)
{
    const char *whole = list;

    for (struct gf_list_line line; gf_list_next(&list, &line);) {
        if (line.set && pass.current)
            accept_set(&pass, line.set);
        else if (line.set)
            judge_set(&pass, line.set);
        else if (version_in(&line))
            judge_file(&pass, &line);
        if (pass.current && !line.set)
            gf_list_add(pass.current, line.version, line.path);
        pass.has_pattern |= is(&line, GF_VERSION_PATTERN);
        if (is_pattern(&line))
            judge_pattern(&pass, &line, whole);
    }
}

static struct gf_changed judge_sources(struct gf_changes *changes, uint32_t sources, bool accepts)
{
    struct gf_sources lists = gf_run_sources(changes->run, sources);
    struct gf_changed changed = {0};

    judge_list(
        (struct pass){changes, &changed, accepts ? &changes->scripts : NULL, .is_scripts = true},
        lists.scripts);
    judge_list((struct pass){changes, &changed, .current = accepts ? &changes->inputs : NULL},
               lists.inputs);
    return changed;
}

struct gf_changed gf_changes_of(struct gf_changes *changes, uint32_t sources)
{
    if (sources >= changes->sources.count || !changes->sources.items[sources].is_wanted)
        return (struct gf_changed){0};

    struct unit *unit = &changes->sources.items[sources];

    if (!unit->is_judged)
        unit->changed = judge_sources(changes, sources, false);
    unit->is_judged = true;
    return unit->changed;
}

struct gf_sources gf_changes_accept(struct gf_changes *changes, uint32_t sources)
{
    gf_buffer_clear(&changes->scripts);
    gf_buffer_clear(&changes->inputs);
    judge_sources(changes, sources, true);
    return (struct gf_sources){changes->scripts.length ? changes->scripts.data : NULL,
                               changes->inputs.length ? changes->inputs.data : NULL};
}

const struct gf_strings *gf_changes_idle_patterns(const struct gf_changes *changes)
{
    return &changes->idle_patterns;
}
