#include "overwrites.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/map.h"
#include "gpufarm/tasks/lists.h"
#include "gpufarm/tasks/precedence.h"
#include "gpufarm/tasks/words.h"
#include "writers.h"

struct gf_overwrites {
    const struct gf_work *work;
    struct gf_precedence *precedence; /* NULL until the maps are filled */

    /* Each gives an index in the list, plus 1. */
    struct gf_map indices; /* by id */
    struct gf_map readers; /* of a contested file, or of one in this folder: the first */

    struct gf_map contested; /* the files that were written over */
    struct gf_map read_sets;
    struct gf_words words;
};

struct gf_overwrites *gf_overwrites_create(const struct gf_work *work)
{
    struct gf_overwrites *overwrites = gf_alloc(1, sizeof *overwrites);

    overwrites->work = work;
    return overwrites;
}

void gf_overwrites_destroy(struct gf_overwrites *overwrites)
{
    gf_precedence_destroy(overwrites->precedence);
    gf_map_free(&overwrites->indices);
    gf_map_free(&overwrites->readers);
    gf_map_free(&overwrites->contested);
    gf_map_free(&overwrites->read_sets);
    gf_words_free(&overwrites->words);
    free(overwrites);
}

/* Stands for its folder; or for the file, in the starting directory, which holds anything. */
static uint64_t place_of(const char *path)
{
    const char *slash = strrchr(path, '/');

    return gf_hash(path, slash ? (size_t)(slash - path) : strlen(path), 0);
}

static void note_reader(struct gf_overwrites *overwrites, uint32_t index, const char *inputs)
{
    for (struct gf_list_line line; gf_list_next(&inputs, &line);) {
        if (line.set && !gf_map_get(&overwrites->read_sets, line.set)) {
            gf_map_put(&overwrites->read_sets, line.set, true);
            note_reader(overwrites, index, gf_run_set(overwrites->work->run, line.set));
        } else if (isxdigit((unsigned char)*line.version)) {
            if (gf_map_get(&overwrites->contested, gf_hash_text(line.path, 0)) &&
                !gf_map_get(&overwrites->readers, place_of(line.path)))
                gf_map_put(&overwrites->readers, place_of(line.path), index + 1);
        }
    }
}

static void prepare(struct gf_overwrites *overwrites)
{
    const struct gf_work *work = overwrites->work;
    const struct gf_overwrite *overwrite;

    overwrites->precedence = gf_precedence_create(work->list);
    for (uint32_t number = 1; (overwrite = gf_writers_overwrite(work->writers, number)); number++)
        gf_map_put(&overwrites->contested, gf_hash_text(overwrite->path, 0), true);
    for (size_t i = 0; i < work->ids.count; i++) {
        uint32_t index = gf_precedence_order(overwrites->precedence)[i];
        uint32_t id = work->ids.items[index];

        gf_map_put(&overwrites->indices, id, index + 1);
        note_reader(overwrites, index,
                    gf_run_sources(work->run, gf_run_task(work->run, id)->sources).inputs);
    }
}

/* Of a task that has left the list, it is only known whether it waited for anything. */
static bool have_order(struct gf_overwrites *overwrites, uint32_t index, uint32_t other_id)
{
    uint32_t other = gf_map_get(&overwrites->indices, other_id);

    return other ? gf_are_ordered(overwrites->precedence, index, other - 1)
                 : gf_writers_task(overwrites->work->writers, other_id)->is_dependent;
}

/* A task that waits for neither found the file there and used it, as it does a cache or a download
 * that the first tasks of a sweep made. */
static bool is_common(struct gf_overwrites *overwrites, uint32_t index, uint32_t other_id,
                      const char *path)
{
    uint32_t reader = gf_map_get(&overwrites->readers, place_of(path));

    return reader && !gf_are_ordered(overwrites->precedence, index, reader - 1) &&
           !have_order(overwrites, reader - 1, other_id);
}

/* As in "make > list && use list", where the file has served once the line has ended. */
static bool is_used_up(struct gf_words *words, const char *line, const char *path)
{
    bool is_written = false;

    gf_words_split(words, line, strlen(line));
    for (struct gf_command command = {0}; gf_next_command(words, &command);) {
        bool was_written = is_written;

        for (const struct gf_token *token = command.first; token < command.end; token++) {
            const char *value = strrchr(token->text, '=');
            bool writes = token->kind == GF_TOKEN_REDIRECTION && strchr(token->op, '>');

            if (strcmp(basename(value ? value + 1 : token->text), basename(path)) != 0)
                continue;
            if (was_written && !writes)
                return true;
            is_written |= writes;
        }
    }
    return false;
}

const char *gf_overwritten_file(struct gf_overwrites *overwrites, uint32_t index)
{
    const struct gf_work *work = overwrites->work;
    const char *command = work->list->tasks.items[index].command;
    uint32_t latest = gf_writers_task(work->writers, work->ids.items[index])->overwrite;

    if (latest && !overwrites->precedence)
        prepare(overwrites);
    for (const struct gf_overwrite *overwrite = gf_writers_overwrite(work->writers, latest);
         overwrite; overwrite = gf_writers_overwrite(work->writers, overwrite->earlier))
        if (!have_order(overwrites, index, overwrite->by) &&
            !is_common(overwrites, index, overwrite->by, overwrite->path) &&
            (overwrite->was_concurrent ||
             !is_used_up(&overwrites->words, command, overwrite->path)))
            return overwrite->path;
    return NULL;
}
