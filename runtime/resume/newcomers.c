#include "newcomers.h"

#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/tasks/files.h"

enum { SOME = 1, NONE };

struct gf_newcomers {
    struct gf_run *run;
    struct gf_files *files;
    struct gf_map answers; /* by options and sources */
    struct gf_map listed;  /* from an item to the number of its lines in 'texts' */
    struct gf_strings texts;
};

struct gf_newcomers *gf_newcomers_create(struct gf_run *run)
{
    struct gf_newcomers *newcomers = gf_alloc(1, sizeof *newcomers);

    *newcomers = (struct gf_newcomers){run, .files = gf_files_create()};
    return newcomers;
}

void gf_newcomers_destroy(struct gf_newcomers *newcomers)
{
    gf_files_destroy(newcomers->files);
    gf_map_free(&newcomers->answers);
    gf_map_free(&newcomers->listed);
    gf_strings_free(&newcomers->texts);
    free(newcomers);
}

static bool has_item(const struct gf_run *run, const char *list, const char *item)
{
    GF_AUTO_FREE char *ending = gf_format(" %s\n", item);

    if (list && strstr(list, ending))
        return true;
    for (struct gf_list_line line; gf_list_next(&list, &line);)
        if (line.set && gf_run_set(run, line.set) && strstr(gf_run_set(run, line.set), ending))
            return true;
    return false;
}

static const char *lines_for(struct gf_newcomers *newcomers, const char *item)
{
    uint64_t key = gf_hash_text(item, 0);
    struct gf_strings paths = {0};
    GF_AUTO_BUFFER(lines);
    GF_AUTO_BUFFER(shared);

    if (!gf_map_get(&newcomers->listed, key)) {
        gf_files_covered(item, &paths);
        gf_list_add(&lines, GF_VERSION_PATTERN, item);
        gf_files_list(newcomers->files, &paths, gf_hashing_limit(paths.texts.count), &lines);
        gf_run_share(newcomers->run, &lines, &shared);
        gf_map_put(&newcomers->listed, key,
                   gf_strings_add(&newcomers->texts, gf_buffer_text(&shared)));
        gf_strings_free(&paths);
    }
    return gf_strings_get(&newcomers->texts, gf_map_get(&newcomers->listed, key));
}

/* Returns whether there are any, and adds them to 'list' unless that is NULL. */
static bool find(struct gf_newcomers *newcomers, const struct gf_task_options *options,
                 uint32_t sources, struct gf_buffer *list)
{
    struct gf_strings items = {0};
    bool found = false;

    gf_paths_declared(options->dir, options->inputs, &items);
    for (size_t i = 0; i < items.texts.count; i++) {
        const char *item = items.texts.items[i];

        if (strchr(item, '\n') ||
            has_item(newcomers->run, gf_run_sources(newcomers->run, sources).inputs, item))
            continue;
        found = true;
        if (list)
            gf_buffer_add_text(list, lines_for(newcomers, item));
    }
    gf_strings_free(&items);
    return found;
}

bool gf_has_newcomers(struct gf_newcomers *newcomers, const struct gf_task_options *options,
                      uint32_t sources)
{
    if (!options->inputs)
        return false;

    uint64_t key = gf_hash((uintptr_t[]){(uintptr_t)options, sources}, 2 * sizeof(uintptr_t), 0);

    if (!gf_map_get(&newcomers->answers, key))
        gf_map_put(&newcomers->answers, key, find(newcomers, options, sources, NULL) ? SOME : NONE);
    return gf_map_get(&newcomers->answers, key) == SOME;
}

void gf_newcomers_add(struct gf_newcomers *newcomers, const struct gf_task_options *options,
                      uint32_t sources, struct gf_buffer *list)
{
    if (gf_has_newcomers(newcomers, options, sources))
        find(newcomers, options, sources, list);
}
