#include "replaced.h"

#include <fcntl.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <wordexp.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/map.h"
#include "gpufarm/run/history.h"
#include "gpufarm/tasks/products.h"
#include "gpufarm/tasks/words.h"
#include "writers.h"

/* A folder that holds more than this is a data set rather than one task's results. */
#define MAX_FILES_IN_FOLDER 1000

/* Sessions count from 1 here, in the order of the journal. */
struct gf_replaced {
    const struct gf_writers *writers;
    GF_ARRAY(int64_t) quiet_us; /* for each session: the last moment of those before it */
    int64_t latest_us;
    uint32_t last_busy;       /* the latest session that ran a task */
    uint32_t last_substitute; /* the latest that ran a task which the task file no longer has */
    struct gf_map present;    /* the task file's ids, and those of added tasks */
    struct gf_map dropped_in; /* by id */
    struct gf_map names;      /* from an id to a number in 'texts' */
    struct gf_map name_ran_in;
    struct gf_strings texts;
    struct gf_map overwritten; /* by path and session: 1 for no, 2 for yes */
    struct gf_words words;
};

static void observe(void *context, const struct gf_record *record)
{
    struct gf_replaced *replaced = context;
    uint32_t session = replaced->quiet_us.count;

    if (record->type == GF_RECORD_SESSION) {
        GF_PUSH(replaced->quiet_us, replaced->latest_us);
    } else if (record->type == GF_RECORD_TASK && record->task.source) {
        gf_map_put(&replaced->present, record->task.id, true);
    } else if (record->type == GF_RECORD_TASK && record->task.name) {
        gf_map_put(&replaced->names, record->task.id,
                   gf_strings_add(&replaced->texts, record->task.name));
    } else if (record->type == GF_RECORD_MARK && record->mark.mark == GF_MARK_DROPPED && session) {
        gf_map_put(&replaced->dropped_in, record->mark.id, session);
    } else if (record->type == GF_RECORD_FINISH) {
        replaced->latest_us = record->finish.unix_us;
    } else if (record->type == GF_RECORD_ATTEMPT && session) {
        uint32_t name = gf_map_get(&replaced->names, record->attempt.task_id);
        int64_t end_us;

        if (!__builtin_add_overflow(record->attempt.start_unix_us, record->attempt.wall_us,
                                    &end_us))
            replaced->latest_us = GF_MAX(replaced->latest_us, end_us);
        replaced->last_busy = session;
        if (!gf_map_get(&replaced->present, record->attempt.task_id))
            replaced->last_substitute = session;
        if (name)
            gf_map_put(&replaced->name_ran_in, name, session);
    }
}

struct gf_replaced *gf_replaced_create(const char *run_dir, const struct gf_work *work)
{
    struct gf_replaced *replaced = gf_alloc(1, sizeof *replaced);

    replaced->writers = work->writers;
    for (size_t i = 0; i < work->ids.count; i++)
        gf_map_put(&replaced->present, work->ids.items[i], true);
    gf_history_scan(run_dir, observe, replaced, &(struct gf_error){0}); /* it has just been read */
    return replaced;
}

void gf_replaced_destroy(struct gf_replaced *replaced)
{
    if (!replaced)
        return;
    free(replaced->quiet_us.items);
    gf_map_free(&replaced->dropped_in);
    gf_map_free(&replaced->present);
    gf_map_free(&replaced->names);
    gf_map_free(&replaced->name_ran_in);
    gf_map_free(&replaced->overwritten);
    gf_strings_free(&replaced->texts);
    gf_words_free(&replaced->words);
    free(replaced);
}

static bool is_after(struct statx_timestamp time, int64_t since_us)
{
    return time.tv_sec * GF_SECOND + time.tv_nsec / 1000 > since_us;
}

/* Tasks may share a folder, and each make files of its own there. So a file that is new in a folder
 * counts only if a 'substitute' has run, which may have renamed it over an old one. */
static bool is_overwritten(char *path, int64_t since_us, bool substitute)
{
    FTS *tree = fts_open((char *[]){path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    bool found = false;
    FTSENT *entry;

    for (int seen = 0; tree && !found && seen < MAX_FILES_IN_FOLDER && (entry = fts_read(tree));
         seen++) {
        struct statx status;

        found = entry->fts_info == FTS_F &&
                statx(AT_FDCWD, entry->fts_path, 0, STATX_MTIME | STATX_BTIME, &status) == 0 &&
                is_after(status.stx_mtime, since_us) &&
                (substitute || entry->fts_level == FTS_ROOTLEVEL ||
                 !(status.stx_mask & STATX_BTIME) || !is_after(status.stx_btime, since_us));
    }
    if (tree)
        fts_close(tree);
    return found;
}

/* The word as bash would expand it, without running anything, and after any "--option=". */
static char *path_in(const char *word, size_t length, const char *dir)
{
    GF_AUTO_FREE char *text = gf_format("%.*s", (int)length, word);
    char *path = NULL;
    wordexp_t expansion;

    if (wordexp(text, &expansion, WRDE_NOCMD) == 0) {
        const char *value = expansion.we_wordc == 1 ? expansion.we_wordv[0] : "";

        value = strchr(value, '=') ? strchr(value, '=') + 1 : value;
        if (value[strspn(value, "./")])
            path = *value == '/' ? gf_strdup(value) : gf_format("%s/%s", dir, value);
        wordfree(&expansion);
    }
    return path;
}

/* The file that a word or a redirection may write over, or NULL. */
static char *output_in(const char *line, const struct gf_token *token, const char *dir)
{
    size_t start = token->start;

    if (token->kind == GF_TOKEN_REDIRECTION) {
        if (!strchr(token->op, '>') || strstr(token->op, ">>"))
            return NULL;
        start = strstr(line + start, token->op) + strlen(token->op) - line;
    }
    return path_in(line + start, token->end - start, dir);
}

static bool was_lost(struct gf_replaced *replaced, char *path, uint32_t dropped_in)
{
    uint64_t key = gf_hash_text(path, gf_hash(&dropped_in, sizeof dropped_in, 0));

    if (!gf_map_get(&replaced->overwritten, key))
        gf_map_put(&replaced->overwritten, key,
                   1 + is_overwritten(path, replaced->quiet_us.items[dropped_in - 1],
                                      replaced->last_substitute >= dropped_in));
    return gf_map_get(&replaced->overwritten, key) > 1;
}

static bool has_lost_outputs(struct gf_replaced *replaced, const char *outputs, uint32_t dropped_in)
{
    for (struct gf_product product; gf_product_next(&outputs, &product);)
        if (gf_is_whole(product.kind) && was_lost(replaced, product.path, dropped_in))
            return true;
    return false;
}

/* For the programs whose writing is not seen. */
static bool has_lost_files(struct gf_replaced *replaced, const struct gf_task *task,
                           uint32_t dropped_in)
{
    GF_AUTO_FREE char *dir = gf_strdup(task->options->dir ? task->options->dir : ".");
    bool lost = false;

    gf_words_split(&replaced->words, task->command, strlen(task->command));
    for (struct gf_command command = {0}; !lost && gf_next_command(&replaced->words, &command);) {
        bool moves = strcmp(gf_program_name(&command), "cd") == 0;

        for (const struct gf_token *token = command.first; token < command.end && !lost; token++) {
            GF_AUTO_FREE char *path =
                token == command.program ? NULL : output_in(task->command, token, dir);

            if (path && moves) {
                free(dir);
                dir = gf_strdup(path);
            } else if (path) {
                lost = was_lost(replaced, path, dropped_in);
            }
        }
    }
    return lost;
}

bool gf_was_replaced(struct gf_replaced *replaced, uint32_t id, const struct gf_task *task)
{
    const char *outputs = gf_writers_task(replaced->writers, id)->outputs;
    uint32_t dropped_in = gf_map_get(&replaced->dropped_in, id);
    uint32_t name = gf_strings_add(&replaced->texts, task->notes->name);

    if (!dropped_in || replaced->last_busy < dropped_in)
        return false;
    return gf_map_get(&replaced->name_ran_in, name) >= dropped_in ||
           has_lost_outputs(replaced, outputs, dropped_in) ||
           has_lost_files(replaced, task, dropped_in);
}
