#include "statement.h"

#include <stdlib.h>
#include <string.h>

#include "listings.h"
#include "products.h"

struct findings {
    GF_ARRAY(struct gf_finding) all; /* by path */
    GF_ARRAY(struct gf_written_file) written;
};

static bool is_own(const char *version)
{
    return *version == *GF_VERSION_OWN || *version == *GF_VERSION_APPENDED;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct gf_finding *)a)->use->path,
                  ((const struct gf_finding *)b)->use->path);
}

static enum gf_evidence evidence_of(const struct gf_file_use *use)
{
    return use->named >= GF_USE_WRITTEN    ? GF_EVIDENCE_REDIRECT
           : use->access != GF_ACCESS_READ ? GF_EVIDENCE_TRACE
                                           : GF_EVIDENCE_TIME;
}

static struct findings find(const struct gf_task_files *task, const struct gf_files *files)
{
    struct findings findings = {0};

    for (size_t i = 0; i < task->uses.count; i++) {
        const struct gf_file_use *use = &task->uses.items[i];
        struct gf_version_text version = gf_usage_version(
            use, use->number ? gf_files_get(files, use->number) : &(struct gf_file){0},
            &task->span);

        if (!*version.text)
            continue;
        GF_PUSH(findings.all, (struct gf_finding){use, .version = version});
        if (is_own(version.text) && (use->named || use->access != GF_ACCESS_READ))
            GF_PUSH(findings.written,
                    (struct gf_written_file){use->path, evidence_of(use),
                                             strcmp(version.text, GF_VERSION_APPENDED) == 0,
                                             use->is_update, use->same_since_ns});
    }
    if (findings.all.count)
        qsort(findings.all.items, findings.all.count, sizeof(struct gf_finding), by_path);
    return findings;
}

/* A file of the task's own is listed only where resume might otherwise take it for an input. */
static const char *listed_version(const struct gf_task_files *task,
                                  const struct gf_finding *finding)
{
    if (*finding->version.text != *GF_VERSION_OWN ||
        gf_any_pattern_covers(&task->inputs, finding->use->path))
        return finding->version.text;
    return finding->use->named < GF_USE_UNKNOWN && !finding->use->is_traced ? GF_VERSION_MADE
                                                                            : NULL;
}

static enum gf_group place_of(const struct gf_task_files *task, const struct gf_finding *finding)
{
    const struct gf_file_use *use = finding->use;

    if (is_own(finding->version.text))
        return listed_version(task, finding) ? GF_GROUP_UNREAD : GF_GROUP_NONE;
    return (use->is_declared || finding->is_stated) && !use->is_script ? GF_GROUP_NONE
                                                                       : gf_usage_group(use);
}

static bool is_one_file(const struct findings *findings, const char *pattern)
{
    return findings->all.count &&
           bsearch(&(struct gf_finding){.use = &(struct gf_file_use){.path = pattern}},
                   findings->all.items, findings->all.count, sizeof(struct gf_finding), by_path);
}

/* An item of inputs=, and every file that it covers. */
static void list_declared(const char *pattern, const struct findings *findings,
                          struct gf_buffer *lines)
{
    if (!is_one_file(findings, pattern))
        gf_list_add(lines, GF_VERSION_PATTERN, pattern);
    for (size_t i = 0; i < findings->all.count; i++) {
        const struct gf_finding *finding = &findings->all.items[i];

        if (finding->use->is_declared && !is_own(finding->version.text) &&
            gf_pattern_covers(pattern, finding->use->path))
            gf_list_add(lines, finding->version.text, finding->use->path);
    }
}

static void state_inputs(const struct gf_task_files *task, const struct findings *findings,
                         struct gf_stock *stock, struct gf_statement *statement)
{
    struct gf_buffer *list = &statement->texts[GF_TEXT_INPUTS];
    GF_AUTO_BUFFER(lines);

    for (enum gf_group group = 0; group < GF_SHARED_GROUPS; group++) {
        gf_buffer_clear(&lines);
        for (size_t i = 0; i < findings->all.count; i++)
            if (place_of(task, &findings->all.items[i]) == group)
                gf_list_add(&lines, listed_version(task, &findings->all.items[i]),
                            findings->all.items[i].use->path);
        gf_stock_share(stock, &lines, list, &statement->sets);
    }
    for (size_t i = 0; i < task->inputs.texts.count; i++) {
        gf_buffer_clear(&lines);
        if (!task->data_sets[i])
            list_declared(task->inputs.texts.items[i], findings, &lines);
        gf_stock_share(stock, task->data_sets[i] ? &task->data_sets[i]->lines : &lines, list,
                       &statement->sets);
    }
    for (size_t i = 0; i < findings->all.count; i++)
        if (place_of(task, &findings->all.items[i]) == GF_GROUP_SCRIPTS)
            gf_list_add(&statement->texts[GF_TEXT_SCRIPTS], findings->all.items[i].version.text,
                        findings->all.items[i].use->path);
}

static void state_outputs(const struct gf_task_files *task, const struct findings *findings,
                          struct gf_stock *stock, struct gf_statement *statement)
{
    struct gf_finished finished = {
        task->dir,      task->outputs,           task->span.tick,
        task->span.end, findings->written.items, findings->written.count};
    GF_AUTO_BUFFER(lines);

    if (finished.outputs || finished.written_count)
        gf_outputs_record(&finished, &lines, &statement->texts[GF_TEXT_CAUSE]);
    gf_stock_share(stock, &lines, &statement->texts[GF_TEXT_OUTPUTS], &statement->sets);
}

void gf_statement_make(struct gf_statement *statement, const struct gf_task_files *task,
                       struct gf_stock *stock)
{
    struct findings findings = find(task, gf_stock_files(stock));

    gf_listings_state(task, findings.all.items, findings.all.count, stock, statement);
    state_inputs(task, &findings, stock, statement);
    state_outputs(task, &findings, stock, statement);
    gf_stock_share(stock, &task->packages, &statement->texts[GF_TEXT_PACKAGES], &statement->sets);
    free(findings.all.items);
    free(findings.written.items);
}

void gf_statement_free(struct gf_statement *statement)
{
    for (int i = 0; i < GF_ATTEMPT_TEXTS; i++)
        gf_buffer_free(&statement->texts[i]);
    gf_buffer_free(&statement->sets);
}
