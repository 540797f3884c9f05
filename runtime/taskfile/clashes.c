#include "gpufarm/tasks/clashes.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/precedence.h"
#include "gpufarm/tasks/task.h"
#include "gpufarm/tasks/words.h"

/* Variables that may differ from one task or node to the next. */
static const char own_variables[] =
    "@(GPUFARM_!(RUN_DIR|JOB_NAME)|*_VISIBLE_DEVICES|MASTER_*|OMP_NUM_THREADS|SLURM_!(*JOB_ID|"
    "SUBMIT_DIR|ARRAY_*)|SLURMD_*|OMPI_*|PMI*|HOST|HOSTNAME|TMP*|TEMP|PWD|OLDPWD|_)";

struct clash {
    struct gf_clash shown;
    uint32_t counted; /* the latest task in its count */
};

struct search {
    const struct gf_task_list *list;
    const char *directory;
    struct gf_precedence *precedence;
    struct gf_words words;
    struct gf_buffer dir, path, name;
    struct gf_map writers;      /* from a path to the index of its latest writer, plus 1 */
    struct gf_map clash_places; /* from a path to its place in 'clashes', plus 1 */
    GF_ARRAY(struct clash) clashes;
    struct gf_arena paths;
};

/* A line that has the name without a $ may set the variable. */
static bool may_be_set_in(const char *line, const char *name)
{
    for (const char *at = line; (at = strstr(at, name)); at++)
        if (at == line || !strchr("${", at[-1]))
            return true;
    return false;
}

/* Whether every task would expand the word alike. */
static bool is_constant(struct search *search, const char *line, const struct gf_token *word)
{
    if (word->literal)
        return true;
    if (strpbrk(word->text, "`(*?[") || strstr(line, "source ") || strstr(line, "eval "))
        return false;
    for (const char *at = word->text; (at = strchr(at, '$'));) {
        at += 1 + (at[1] == '{');
        gf_buffer_clear(&search->name);
        gf_buffer_add(&search->name, at, gf_name_length(at));

        const char *name = gf_buffer_text(&search->name);

        if (!*name || fnmatch(own_variables, name, FNM_EXTMATCH) == 0 ||
            may_be_set_in(line, name) || (!getenv(name) && !gf_starts_with(name, "GPUFARM_")))
            return false;
    }
    return true;
}

/* Goes from 'path' to 'step', so that one place has one spelling. */
static void follow(struct gf_buffer *path, const char *step)
{
    const char *variable = *step == '$' ? step + 1 + (step[1] == '{') : NULL;
    GF_AUTO_FREE char *name =
        variable ? gf_format("%.*s", (int)gf_name_length(variable), variable) : NULL;
    const char *value = name ? getenv(name) : NULL;

    if (*(value ? value : step) == '/' || *step == '~')
        gf_buffer_clear(path);
    for (size_t length; *step; step += length + (step[length] == '/')) {
        length = strcspn(step, "/");
        if (length && (length > 1 || *step != '.')) {
            gf_buffer_add_text(path, path->length || (step[0] != '$' && step[0] != '~') ? "/" : "");
            gf_buffer_add(path, step, length);
        }
    }
}

static bool truncates(const struct gf_token *token)
{
    if (token->kind != GF_TOKEN_REDIRECTION || token->fd > 2) /* such as flock's 9>file */
        return false;
    if (strcmp(token->op, ">&") == 0)
        return token->text[strspn(token->text, "0123456789-")];
    return gf_listed("> >| &>", token->op);
}

static void note_clash(struct search *search, uint64_t key, uint32_t earlier, uint32_t index)
{
    if (!gf_map_get(&search->clash_places, key)) {
        const char *path = gf_arena_copy(&search->paths, search->path.data, search->path.length);

        GF_PUSH(
            search->clashes,
            (struct clash){{path, {GF_MIN(earlier, index), GF_MAX(earlier, index)}, 1}, earlier});
        gf_map_put(&search->clash_places, key, search->clashes.count);
    }

    struct clash *clash = &search->clashes.items[gf_map_get(&search->clash_places, key) - 1];

    clash->shown.count += 1 + (clash->counted != earlier);
    clash->counted = index;
}

/* Writers come in an order that the dependencies allow. If each waits for the one before it, they
 * all have an order. */
static void note_target(struct search *search, uint32_t index, const char *target)
{
    gf_buffer_clear(&search->path);
    gf_buffer_add(&search->path, search->dir.data, search->dir.length);
    follow(&search->path, target);

    const char *path = gf_buffer_text(&search->path);

    if (gf_starts_with(path, "/proc/") ||
        (gf_starts_with(path, "/dev/") && !gf_starts_with(path, "/dev/shm/")))
        return;

    uint64_t key = gf_hash_text(path, 0);
    uint32_t writer = gf_map_get(&search->writers, key);

    if (writer && writer - 1 != index && !gf_are_ordered(search->precedence, writer - 1, index))
        note_clash(search, key, writer - 1, index);
    gf_map_put(&search->writers, key, index + 1);
}

/* Returns whether the directory is still known. */
static bool follow_cd(struct search *search, const char *line, const struct gf_command *command)
{
    const struct gf_token *dir = gf_next_word(command, command->program);

    if (strcmp(gf_program_name(command), "cd") != 0)
        return !gf_listed("pushd popd", gf_program_name(command));
    if (!dir || *dir->text == '-' || !search->words.plain || !is_constant(search, line, dir))
        return false;
    follow(&search->dir, dir->text);
    return true;
}

static void search_task(struct search *search, uint32_t index)
{
    const struct gf_task *task = &search->list->tasks.items[index];
    bool knows_dir = true;

    gf_words_split(&search->words, task->command, strlen(task->command));
    gf_buffer_clear(&search->dir);
    follow(&search->dir, search->directory);
    follow(&search->dir, task->options->dir ? task->options->dir : "");
    for (struct gf_command command = {0}; gf_next_command(&search->words, &command);) {
        for (const struct gf_token *token = command.first; token < command.end; token++)
            if (truncates(token) && (knows_dir || *token->text == '/') &&
                is_constant(search, task->command, token))
                note_target(search, index, token->text);
        if (*command.then)
            knows_dir &= follow_cd(search, task->command, &command);
    }
}

static void visit_clashes(const struct search *search, gf_clash_visitor *visit, void *context)
{
    size_t length = strlen(search->directory);

    for (size_t i = 0; i < search->clashes.count; i++) {
        struct gf_clash clash = search->clashes.items[i].shown;

        if (gf_starts_with(clash.path, search->directory) && clash.path[length] == '/')
            clash.path += length + 1;
        visit(context, &clash);
    }
}

void gf_find_clashes(const struct gf_task_list *list, const char *directory,
                     gf_clash_visitor *visit, void *context)
{
    struct search search = {.list = list, .directory = directory};
    size_t candidates = 0;

    for (size_t i = 0; i < list->tasks.count && candidates < 2; i++)
        candidates += list->tasks.items[i].command && strchr(list->tasks.items[i].command, '>');
    if (candidates < 2)
        return;
    search.precedence = gf_precedence_create(list);
    for (size_t i = 0; i < list->tasks.count; i++) {
        uint32_t index = gf_precedence_order(search.precedence)[i];

        if (list->tasks.items[index].command && strchr(list->tasks.items[index].command, '>'))
            search_task(&search, index);
    }
    visit_clashes(&search, visit, context);
    gf_precedence_destroy(search.precedence);
    gf_words_free(&search.words);
    gf_buffer_free(&search.dir);
    gf_buffer_free(&search.path);
    gf_buffer_free(&search.name);
    gf_map_free(&search.writers);
    gf_map_free(&search.clash_places);
    gf_arena_free(&search.paths);
    free(search.clashes.items);
}
