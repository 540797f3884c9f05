#include "losses.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/files.h"
#include "gpufarm/tasks/products.h"
#include "gpufarm/tasks/toposort.h"
#include "overwrites.h"
#include "writers.h"

/* The files of one task, or of many that are alike in this. */
struct check {
    const char *outputs;
    const struct gf_task_options *options;
    bool ran_here;
    bool is_accepted;
    char *loss;
    char *remainder; /* if there is a loss, or 'needs_remainder' */
    bool needs_remainder;
};

struct entry {
    uint32_t check;       /* from 1 */
    uint32_t overwritten; /* the loss, in 'phrases' */
};

struct gf_losses {
    const struct gf_work *work;
    uint32_t first;
    GF_ARRAY(struct entry) entries; /* from 'first' on, up to the last that has results */
    GF_ARRAY(struct check) checks;
    struct gf_map check_numbers;
    struct gf_overwrites *overwrites;
    struct gf_strings phrases;
    char host[HOST_NAME_MAX + 1];

    bool *was_followed; /* by index: one of its dependents, at any depth, may have tidied up */
};

static bool is_gone(const struct check *check, const struct gf_product *product)
{
    return (check->ran_here || !gf_is_node_local(product->path)) && !gf_product_exists(product);
}

static bool covers_a_file(const char *pattern)
{
    struct gf_strings matches = {0};

    if (access(pattern, F_OK) == 0)
        return true;
    if (strpbrk(pattern, "*?["))
        gf_files_covered(pattern, &matches);

    bool found = matches.texts.count;

    gf_strings_free(&matches);
    return found;
}

/* 'path' is one of its outputs=, which may have been edited since it ran. */
static void check_declared(struct check *check, const char *path)
{
    struct gf_product product;
    bool was_recorded = false;

    for (const char *list = check->outputs; !check->loss && gf_product_next(&list, &product);) {
        if (strcmp(path, product.path) != 0 &&
            !(product.declared && fnmatch(path, product.path, FNM_LEADING_DIR) == 0))
            continue;
        was_recorded = true;
        if (is_gone(check, &product))
            check->loss = gf_format("%s is gone", product.path);
    }
    if (!was_recorded && !check->is_accepted && !covers_a_file(path))
        check->loss = gf_format("%s is gone", path);
}

/* A file that it appends to or updates may be shared, and so counts only if it has no other. */
static void check_written(struct check *check)
{
    GF_AUTO_FREE char *example = NULL;
    struct gf_product product;

    for (int shared = 0; shared < 2 && !example; shared++) {
        for (const char *list = check->outputs; gf_product_next(&list, &product);) {
            if ((product.kind == GF_PRODUCT_APPENDED || product.kind == GF_PRODUCT_UPDATED) !=
                shared)
                continue;
            if (!is_gone(check, &product))
                return;
            if (!example)
                example = gf_strdup(product.path);
        }
    }
    if (example)
        check->loss = gf_format("%s is gone", example);
}

static void run_check(void *context, size_t number)
{
    struct check *check = &((struct gf_losses *)context)->checks.items[number];
    struct gf_strings declared = {0};
    struct gf_buffer remainder = {0};
    struct gf_product product;

    gf_paths_declared(check->options->dir, check->options->outputs, &declared);
    for (size_t i = 0; i < declared.texts.count && !check->loss; i++)
        check_declared(check, declared.texts.items[i]);
    if (!declared.texts.count)
        check_written(check);
    gf_strings_free(&declared);
    if (!check->loss && !check->needs_remainder)
        return;
    for (const char *list = check->outputs; gf_product_next(&list, &product);)
        if (!is_gone(check, &product))
            gf_product_add(&remainder, &product);
    check->remainder = remainder.data ? remainder.data : gf_strdup("\n");
}

static uint32_t check_for(struct gf_losses *losses, const struct gf_written *written,
                          const struct gf_task_options *options)
{
    struct check check = {written->outputs, options, gf_same_text(written->host, losses->host),
                          .is_accepted = written->is_accepted};
    uintptr_t facts[] = {(uintptr_t)check.outputs, (uintptr_t)options, check.ran_here,
                         check.is_accepted};
    uint64_t key = gf_hash(facts, sizeof facts, 0);

    if (!gf_map_get(&losses->check_numbers, key)) {
        GF_PUSH(losses->checks, check);
        gf_map_put(&losses->check_numbers, key, losses->checks.count);
    }
    return gf_map_get(&losses->check_numbers, key);
}

static uint32_t find_overwrite(struct gf_losses *losses, uint32_t index)
{
    const char *path = gf_overwritten_file(losses->overwrites, index);
    GF_AUTO_FREE char *phrase = path ? gf_format("another task overwrote %s", path) : NULL;

    return gf_strings_add(&losses->phrases, phrase);
}

static struct entry entry_at(const struct gf_losses *losses, uint32_t index)
{
    return index - losses->first < losses->entries.count
               ? losses->entries.items[index - losses->first]
               : (struct entry){0};
}

static const struct check *check_of(const struct gf_losses *losses, uint32_t index)
{
    static const struct check none;
    uint32_t number = entry_at(losses, index).check;

    return number ? &losses->checks.items[number - 1] : &none;
}

static void push_edge(void *context, const struct gf_edge *edge)
{
    struct gf_task_list *sorted = context;

    GF_PUSH(sorted->edges, *edge);
}

/* After a kill, the user may have removed files too. Then only a dependent that has succeeded, and
 * still has its own results, is taken to have tidied up. */
static bool may_have_tidied(const struct gf_losses *losses, uint32_t index, bool closing)
{
    uint32_t id = losses->work->ids.items[index];

    return gf_writers_ran_lately(losses->work->writers, id) &&
           (closing ||
            (gf_run_task(losses->work->run, id)->repeats_done && !check_of(losses, index)->loss));
}

static void find_followed(struct gf_losses *losses, bool closing)
{
    const struct gf_work *work = losses->work;
    GF_AUTO_FREE uint32_t *order = gf_alloc(work->ids.count, sizeof *order);
    struct gf_task_list sorted = {0};

    losses->was_followed = gf_alloc(work->ids.count, sizeof(bool));
    gf_toposort(work->list, 0, 0, order, push_edge, &sorted);
    for (size_t i = sorted.edges.count; i-- > 0;) {
        struct gf_edge edge = sorted.edges.items[i];

        losses->was_followed[edge.parent] |=
            losses->was_followed[edge.child] || may_have_tidied(losses, edge.child, closing);
    }
    free(sorted.edges.items);
}

static bool was_followed(const struct gf_losses *losses, uint32_t index)
{
    return losses->was_followed && losses->was_followed[index];
}

static void add_entry(struct gf_losses *losses, uint32_t index, bool closing)
{
    const struct gf_work *work = losses->work;
    const struct gf_written *written = gf_writers_task(work->writers, work->ids.items[index]);
    const struct gf_task_options *options = work->list->tasks.items[index].options;

    if ((!written->outputs && !options->outputs) ||
        !gf_run_task(work->run, work->ids.items[index])->repeats_done)
        return;

    struct entry entry = {.overwritten = find_overwrite(losses, index)};

    if (!closing || was_followed(losses, index))
        entry.check = check_for(losses, written, options);
    if (entry.check && entry.overwritten)
        losses->checks.items[entry.check - 1].needs_remainder = true;
    while (losses->entries.count < index - losses->first)
        GF_PUSH(losses->entries, (struct entry){0});
    GF_PUSH(losses->entries, entry);
}

struct gf_losses *gf_losses_find(const struct gf_work *work, uint32_t first, bool closing)
{
    struct gf_losses *losses = gf_alloc(1, sizeof *losses);

    losses->work = work;
    losses->first = first;
    losses->overwrites = gf_overwrites_create(work);
    gethostname(losses->host, sizeof losses->host - 1);
    if (closing && work->list->edges.count)
        find_followed(losses, true);
    for (uint32_t index = first; index < work->ids.count; index++)
        add_entry(losses, index, closing);
    gf_each_file(losses->checks.count, run_check, losses);
    if (!closing && work->list->edges.count && losses->checks.count)
        find_followed(losses, false);
    return losses;
}

void gf_losses_destroy(struct gf_losses *losses)
{
    if (!losses)
        return;
    for (size_t i = 0; i < losses->checks.count; i++) {
        free(losses->checks.items[i].loss);
        free(losses->checks.items[i].remainder);
    }
    free(losses->checks.items);
    free(losses->entries.items);
    free(losses->was_followed);
    gf_map_free(&losses->check_numbers);
    gf_strings_free(&losses->phrases);
    gf_overwrites_destroy(losses->overwrites);
    free(losses);
}

static bool was_tidied(const struct gf_losses *losses, uint32_t index)
{
    return check_of(losses, index)->loss && was_followed(losses, index);
}

const char *gf_loss_of(const struct gf_losses *losses, uint32_t index)
{
    uint32_t overwritten = entry_at(losses, index).overwritten;

    if (overwritten)
        return gf_strings_get(&losses->phrases, overwritten);
    return was_tidied(losses, index) ? NULL : check_of(losses, index)->loss;
}

const char *gf_losses_remainder(const struct gf_losses *losses, uint32_t index)
{
    return check_of(losses, index)->remainder;
}

const char *gf_losses_remedy(const struct gf_losses *losses)
{
    return losses->phrases.texts.count
               ? "give each task files of its own, as in out/$GPUFARM_TASK_ID (for Hydra: "
                 "hydra.run.dir=outputs/$GPUFARM_TASK_ID); where a program names its folder by the "
                 "time or by the next free number, --stagger 3s will also do"
               : NULL;
}

void gf_losses_record(const struct gf_losses *losses)
{
    const struct gf_work *work = losses->work;

    for (uint32_t index = losses->first; index - losses->first < losses->entries.count; index++) {
        const struct gf_run_task *status = gf_run_task(work->run, work->ids.items[index]);

        if (!was_tidied(losses, index) || gf_loss_of(losses, index) || !status->repeats_done ||
            status->state == GF_TASK_STALE)
            continue;

        struct gf_sources sources = gf_run_sources(work->run, status->sources);

        gf_run_apply(work->run, &(struct gf_record){
                                    GF_RECORD_MARK,
                                    .mark = {work->ids.items[index], GF_MARK_KEPT,
                                             .scripts = sources.scripts, .inputs = sources.inputs,
                                             .outputs = gf_losses_remainder(losses, index)}});
    }
}
