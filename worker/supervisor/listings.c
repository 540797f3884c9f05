#include "listings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/text.h"

enum { HOLDS = 1, FAILS };

/* The maps are by the hash of a path or a pattern. */
struct search {
    const struct gf_task_files *task;
    struct gf_finding *findings;
    struct gf_stock *stock;
    struct gf_statement *statement;
    struct gf_map places;  /* in 'findings', plus 1 */
    struct gf_map listed;  /* the folders that may hold data */
    struct gf_map reads;   /* how many inputs a pattern matches, or a folder holds */
    struct gf_map answers; /* for the patterns that have been tried */
};

static uint64_t key_of(const char *path)
{
    return gf_hash_text(path, 0);
}

/* Of the folder whose path ends at 'slash'. */
static uint64_t folder_key(const char *path, const char *slash)
{
    return gf_hash(path, slash ? slash - path : 0, 0);
}

static bool is_input(const struct gf_finding *finding)
{
    return isxdigit((unsigned char)*finding->version.text) && !finding->use->is_declared;
}

static bool came_later(const struct search *search, const char *path)
{
    struct stat file;

    return stat(path, &file) == 0 && gf_timespec_us(file.st_ctim) > search->task->span.start / 1000;
}

static struct gf_finding *finding_at(const struct search *search, const char *path)
{
    uint32_t place = gf_map_get(&search->places, key_of(path));

    return place ? &search->findings[place - 1] : NULL;
}

/* A few may have been added since the task looked. Resume will find those new. */
static bool has_read_all(const struct search *search, const struct gf_strings *matches)
{
    size_t missed = 0;

    for (size_t i = 0; i < matches->texts.count; i++) {
        const struct gf_finding *finding = finding_at(search, matches->texts.items[i]);

        if (finding ? !is_input(finding) : !came_later(search, matches->texts.items[i]))
            return false;
        missed += !finding;
    }
    return 2 * missed < matches->texts.count;
}

static void state(struct search *search, const char *pattern, const struct gf_strings *matches)
{
    GF_AUTO_BUFFER(lines);

    gf_list_add(&lines, GF_VERSION_LISTING, pattern);
    for (size_t i = 0; i < matches->texts.count; i++) {
        struct gf_finding *finding = finding_at(search, matches->texts.items[i]);

        if (finding) {
            gf_list_add(&lines, finding->version.text, finding->use->path);
            finding->is_stated = true;
        }
    }
    gf_stock_share(search->stock, &lines, &search->statement->texts[GF_TEXT_INPUTS],
                   &search->statement->sets);
}

/* States the pattern, once, if the task read all that it matches. */
static bool try_pattern(struct search *search, const char *pattern)
{
    struct gf_strings matches = {0};

    if (!gf_map_get(&search->answers, key_of(pattern))) {
        gf_files_matched(pattern, &matches);

        bool holds = has_read_all(search, &matches);

        if (holds)
            state(search, pattern, &matches);
        gf_map_put(&search->answers, key_of(pattern), holds ? HOLDS : FAILS);
        gf_strings_free(&matches);
    }
    return gf_map_get(&search->answers, key_of(pattern)) == HOLDS;
}

/* Files are of a kind if they share a suffix or, lacking one, what precedes their numbers. */
static char *kind_of(const char *name)
{
    const char *suffix = strrchr(name, '.');
    int stem = (int)strcspn(name, "0123456789");

    return suffix ? gf_format("*%s", suffix)
                  : gf_format("%.*s%s", stem, name, name[stem] ? "[0-9]*" : "");
}

/* Adds ever wider patterns for an input: each has a star for one more name that the task may have
 * found by listing a folder. */
static void widen(const struct search *search, const struct gf_finding *finding,
                  struct gf_strings *patterns)
{
    const char *path = finding->use->path, *end = strchr(path, '\0');

    if (!is_input(finding) || finding->use->named || strpbrk(path, "*?[{\\"))
        return;

    GF_AUTO_FREE char *pattern = gf_strdup(path);

    for (const char *slash; (slash = memrchr(path, '/', end - path)); end = slash) {
        if (!gf_map_get(&search->listed, folder_key(path, slash)))
            continue;

        GF_AUTO_FREE char *narrow = pattern, *star = *end ? gf_strdup("*") : kind_of(slash + 1);

        pattern = gf_format("%.*s/%s%s", (int)(slash - path), path, star, narrow + (end - path));
        gf_strings_add(patterns, pattern);
    }
}

static void count_read(struct search *search, uint64_t key)
{
    gf_map_put(&search->reads, key, gf_map_get(&search->reads, key) + 1);
}

static void count_reads(struct search *search, const struct gf_finding *finding)
{
    struct gf_strings patterns = {0};

    widen(search, finding, &patterns);
    if (patterns.texts.count)
        count_read(search, folder_key(finding->use->path, strrchr(finding->use->path, '/')));
    for (size_t i = 0; i < patterns.texts.count; i++)
        count_read(search, key_of(patterns.texts.items[i]));
    gf_strings_free(&patterns);
}

/* Tries the widest first. A star must account for more inputs than the name that it replaces,
 * unless the file is all that the task read in a listed folder: one among others, such as a table
 * of labels, was opened by its name. */
static void infer(struct search *search, const struct gf_finding *finding)
{
    uint64_t folder = folder_key(finding->use->path, strrchr(finding->use->path, '/'));
    bool is_alone = gf_map_get(&search->listed, folder) && gf_map_get(&search->reads, folder) == 1;
    struct gf_strings patterns = {0};

    widen(search, finding, &patterns);
    for (size_t i = patterns.texts.count; i-- > 0;) {
        const char *pattern = patterns.texts.items[i];
        uint32_t narrower =
            i ? gf_map_get(&search->reads, key_of(patterns.texts.items[i - 1])) : !is_alone;

        if (gf_map_get(&search->reads, key_of(pattern)) > narrower && try_pattern(search, pattern))
            break;
    }
    gf_strings_free(&patterns);
}

static void mark_folders_above(struct gf_map *folders, const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        gf_map_put(folders, folder_key(path, slash), true);
}

/* Python lists every folder in which it looks for modules. So it means nothing if the task listed
 * one that leads to its code or to the project. */
static void find_data_folders(struct search *search, size_t count)
{
    const struct gf_strings *folders = &search->task->folders;
    GF_AUTO_FREE char *project = getcwd(NULL, 0);
    struct gf_map searched = {0};

    if (project)
        mark_folders_above(&searched, project);
    for (size_t i = 0; i < count; i++)
        if (gf_is_named_as_code(search->findings[i].use->path))
            mark_folders_above(&searched, search->findings[i].use->path);
    for (size_t i = 0; i < folders->texts.count; i++)
        if (!gf_map_get(&searched, key_of(folders->texts.items[i])))
            gf_map_put(&search->listed, key_of(folders->texts.items[i]), true);
    gf_map_free(&searched);
}

void gf_listings_state(const struct gf_task_files *task, struct gf_finding *findings, size_t count,
                       struct gf_stock *stock, struct gf_statement *statement)
{
    struct search search = {task, findings, stock, .statement = statement};

    if (!task->globs.texts.count && !task->folders.texts.count)
        return;
    for (size_t i = 0; i < count; i++)
        gf_map_put(&search.places, key_of(findings[i].use->path), i + 1);
    for (size_t i = 0; i < task->globs.texts.count; i++)
        try_pattern(&search, task->globs.texts.items[i]);
    find_data_folders(&search, count);
    for (size_t i = 0; i < count; i++)
        count_reads(&search, &findings[i]);
    for (size_t i = 0; i < count; i++)
        if (!findings[i].is_stated)
            infer(&search, &findings[i]);
    gf_map_free(&search.places);
    gf_map_free(&search.listed);
    gf_map_free(&search.reads);
    gf_map_free(&search.answers);
}
