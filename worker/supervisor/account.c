#include "account.h"

#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/text.h"

/* So many configuration files are a data set after all. */
#define MAX_SOURCES 10000

struct gf_account {
    struct gf_task_files task;
    struct gf_trace *trace;
    const char *run_dir;
    char *inputs, *scripts, *named; /* as in its terms */

    bool has_begun;
    char *records; /* how the paths in the run directory begin */
    struct gf_strings outputs;
    struct gf_strings paths; /* numbered as the uses are, from 1 */
};

struct gf_account *gf_account_open(const struct gf_account_terms *terms, struct gf_trace *trace,
                                   struct gf_task_span span)
{
    struct gf_account *account = gf_alloc(1, sizeof *account);

    account->task = (struct gf_task_files){gf_strdup_or_null(terms->dir),
                                           gf_strdup_or_null(terms->outputs), .span = span};
    account->trace = trace;
    account->run_dir = terms->run_dir;
    account->inputs = gf_strdup_or_null(terms->inputs);
    account->scripts = gf_strdup_or_null(terms->scripts);
    account->named = gf_strdup_or_null(terms->named);
    return account;
}

void gf_account_destroy(struct gf_account *account)
{
    struct gf_task_files *task = &account->task;

    for (size_t i = 0; i < task->inputs.texts.count; i++)
        gf_data_set_let_go(task->data_sets[i]);
    free(task->data_sets);
    free(task->dir);
    free(task->outputs);
    free(task->uses.items);
    gf_strings_free(&task->inputs);
    gf_strings_free(&task->globs);
    gf_strings_free(&task->folders);
    gf_buffer_free(&task->packages);
    gf_trace_destroy(account->trace);
    gf_strings_free(&account->outputs);
    gf_strings_free(&account->paths);
    free(account->inputs);
    free(account->scripts);
    free(account->named);
    free(account->records);
    free(account);
}

const struct gf_task_files *gf_account_files(const struct gf_account *account)
{
    return &account->task;
}

static bool is_record(const struct gf_account *account, const char *path)
{
    return gf_starts_with(path, account->records) &&
           fnmatch("@(journal|lock|logs|control)/*", path + strlen(account->records),
                   FNM_EXTMATCH) == 0;
}

/* The pointer lasts until the next call. */
static struct gf_file_use *use_of(struct gf_account *account, const char *path)
{
    GF_AUTO_FREE char *listed = gf_path_listed(NULL, path);
    uint32_t number = gf_strings_add(&account->paths, listed);
    struct gf_file_use use = {.path = gf_strings_get(&account->paths, number)};

    if (number > account->task.uses.count) {
        use.named = gf_any_pattern_covers(&account->outputs, listed) ? GF_USE_OUTPUT : 0;
        use.is_record = is_record(account, listed);
        GF_PUSH(account->task.uses, use);
    }
    return &account->task.uses.items[number - 1];
}

static struct gf_file_use *name(struct gf_account *account, const char *path, enum gf_use named)
{
    struct gf_file_use *use = use_of(account, path);

    use->named = GF_MAX(use->named, named);
    return use;
}

static void name_matches(struct gf_account *account, const char *pattern, enum gf_use named)
{
    glob_t found;
    const char *listed = name(account, pattern, named)->path;

    if (named > GF_USE_UNKNOWN || !strpbrk(pattern, "*?[{") ||
        glob(pattern, GLOB_BRACE, NULL, &found) != 0)
        return;
    gf_strings_add(&account->task.globs, listed);
    for (size_t i = 0; i < found.gl_pathc; i++)
        name(account, found.gl_pathv[i], named);
    globfree(&found);
}

/* What the line and the options name is gathered once, as near to the start as may be. */
static void begin(struct gf_account *account)
{
    GF_AUTO_FREE char *run_dir = gf_path_listed(NULL, account->run_dir);

    account->has_begun = true;
    account->records = gf_format("%s/", run_dir);
    gf_paths_declared(account->task.dir, account->task.outputs, &account->outputs);
    gf_paths_declared(account->task.dir, account->inputs, &account->task.inputs);
    account->task.data_sets = gf_alloc(account->task.inputs.texts.count, sizeof(void *));
    for (char *rest = account->scripts, *path; (path = strsep(&rest, "\n")) && *path;)
        name(account, path, GF_USE_READ)->is_script = true;
    for (char *rest = account->named, *line; (line = strsep(&rest, "\n")) && *line;)
        name_matches(account, line + 1, *line);
}

static enum gf_use use_of_declared(const char *item, const char *path)
{
    if (gf_is_named_as_checkpoint(basename(path)))
        return GF_USE_UNKNOWN;
    return strcmp(item, path) == 0 ? GF_USE_READ : GF_USE_LIKELY_READ;
}

/* A small folder is read again at the end, for what has been put there meanwhile. */
static void add_declared(struct gf_account *account, struct gf_stock *stock)
{
    for (size_t i = 0; i < account->task.inputs.texts.count; i++) {
        if (account->task.data_sets[i])
            continue;

        const struct gf_coverage *coverage =
            gf_stock_cover(stock, account->task.inputs.texts.items[i]);

        account->task.data_sets[i] = gf_data_set_hold(coverage->data_set);
        for (size_t at = 0; at < coverage->paths.texts.count; at++) {
            const char *path = coverage->paths.texts.items[at];
            struct gf_file_use *use = use_of(account, path);

            use->is_declared = true;
            if (use->named != GF_USE_READ && use->named <= GF_USE_UNKNOWN)
                use->named = use_of_declared(account->task.inputs.texts.items[i], path);
        }
    }
}

static void add_traced(struct gf_account *account)
{
    struct gf_traced traced = {0};

    if (!gf_trace_is_empty(account->trace))
        gf_trace_read(account->trace, account->task.span.end != 0, &traced);
    for (size_t i = 0; i < traced.files.count; i++) {
        const struct gf_traced_file *file = &traced.files.items[i];
        struct gf_file_use *use = use_of(account, file->path);

        use->is_traced = true;
        use->access = file->access;
        use->is_update = file->is_update;
        use->same_since_ns = file->same_since_ns;
        use->as_opened = (struct gf_file){.size = file->size, .mtime_ns = file->mtime_ns};
    }
    for (size_t i = 0; i < traced.folders.texts.count; i++) {
        GF_AUTO_FREE char *listed = gf_path_listed(NULL, traced.folders.texts.items[i]);

        gf_strings_add(&account->task.folders, listed);
    }
    gf_buffer_clear(&account->task.packages);
    for (size_t i = 0; i < traced.packages.count; i++)
        gf_list_add(&account->task.packages, traced.packages.items[i].version,
                    traced.packages.items[i].name);
    gf_traced_free(&traced);
}

static int64_t max_hashed_bytes(const struct gf_file_use *use, const size_t *counts)
{
    enum gf_group group = gf_usage_group(use);
    bool is_source = group == GF_GROUP_CODE ||
                     (counts[group] <= MAX_SOURCES && gf_is_named_as_source(use->path));

    return use->is_script ? INT64_MAX : gf_hashing_limit(is_source ? 1 : counts[group]);
}

static void note_before(const struct gf_account *account, struct gf_file_use *use,
                        const struct gf_file *file)
{
    if (file->exists && file->ctime_ns < account->task.span.start)
        use->before = *file;
}

static void want(const struct gf_account *account, struct gf_file_use *use, struct gf_files *files)
{
    bool is_written = use->named >= GF_USE_WRITTEN || use->access != GF_ACCESS_READ;
    bool may_be_read = use->named != GF_USE_OUTPUT || use->is_traced;

    use->number = 0;
    if (is_written || (use->is_traced && !use->max_hashed_bytes) ||
        (use->was_seen && !account->task.span.end))
        return;
    use->number = gf_files_want(files, use->path, may_be_read ? use->max_hashed_bytes : 0);
    if (!use->was_seen) /* as an earlier task found it */
        note_before(account, use, gf_files_get(files, use->number));
}

void gf_account_want(struct gf_account *account, struct gf_stock *stock, int64_t end_ns)
{
    struct gf_task_files *task = &account->task;
    size_t counts[GF_GROUP_NONE] = {0};
    bool is_first = !account->has_begun;

    task->span.end = end_ns;
    if (is_first)
        begin(account);
    if (is_first || end_ns)
        add_declared(account, stock);
    add_traced(account);
    for (size_t i = 0; i < task->uses.count; i++)
        counts[gf_usage_group(&task->uses.items[i])]++;
    for (size_t i = 0; i < task->uses.count; i++) {
        task->uses.items[i].max_hashed_bytes = max_hashed_bytes(&task->uses.items[i], counts);
        want(account, &task->uses.items[i], gf_stock_files(stock));
    }
}

void gf_account_note(struct gf_account *account, const struct gf_stock *stock)
{
    for (size_t i = 0; i < account->task.uses.count; i++) {
        struct gf_file_use *use = &account->task.uses.items[i];

        if (!use->number)
            continue;
        use->was_seen = true;
        if (!gf_files_get(gf_stock_files(stock), use->number)->exists)
            use->before = (struct gf_file){0};
        note_before(account, use, gf_files_get(gf_stock_files(stock), use->number));
    }
}
