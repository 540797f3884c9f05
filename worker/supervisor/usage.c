/* A file that has changed since a task started is either the task's own work or somebody's edit.
 * The trace tells which for shells and Pythons. For other programs, the line and the name must. */
#include "usage.h"

#include <stdio.h>
#include <string.h>

/* A task that lasts longer is unlikely to have made its last change within the first tick. */
#define SHORT_TASK_NS 50000000

static const struct gf_version_text none = {""}, own = {GF_VERSION_OWN},
                                    appended = {GF_VERSION_APPENDED}, lost = {GF_VERSION_LOST};

enum gf_group gf_usage_group(const struct gf_file_use *use)
{
    if (use->is_script)
        return GF_GROUP_SCRIPTS;
    if (use->is_traced && gf_is_named_as_code(use->path))
        return GF_GROUP_CODE;
    return use->named ? GF_GROUP_NAMED : GF_GROUP_OPENED;
}

static bool is_as_opened(const struct gf_file_use *use, const struct gf_file *file)
{
    return file->exists && file->size == use->as_opened.size &&
           file->mtime_ns == use->as_opened.mtime_ns;
}

static struct gf_version_text version_as_read(const struct gf_file_use *use,
                                              const struct gf_file *now,
                                              const struct gf_task_span *span)
{
    bool is_fresh = use->as_opened.mtime_ns > span->start && use->as_opened.mtime_ns <= span->end;

    if (is_fresh && !gf_is_named_as_source(use->path) && !use->is_script)
        return own; /* a program that it started has made it */
    if (is_as_opened(use, now))
        return gf_file_version(now, use->max_hashed_bytes);
    if (use->number && !now->exists)
        return none;
    if (use->number && gf_is_named_as_checkpoint(basename(use->path)))
        return own;
    return gf_file_version(is_as_opened(use, &use->before) ? &use->before : &use->as_opened,
                           use->max_hashed_bytes);
}

static struct gf_version_text suspected(struct gf_version_text version)
{
    struct gf_version_text marked;

    snprintf(marked.text, sizeof marked.text, "%c%.50s", GF_VERSION_SUSPECT, version.text);
    return marked;
}

static struct gf_version_text version_as_named(const struct gf_file_use *use,
                                               const struct gf_file *now,
                                               const struct gf_task_span *span)
{
    struct gf_version_text current = gf_file_version(now, use->max_hashed_bytes);
    struct gf_version_text before = gf_file_version(&use->before, use->max_hashed_bytes);
    bool is_read = use->named < GF_USE_UNKNOWN;
    bool trusts_first_tick = use->named <= GF_USE_UNKNOWN &&
                             (use->named == GF_USE_READ || span->end - span->start > SHORT_TASK_NS);

    if (now->ctime_ns < (trusts_first_tick ? span->start : span->tick) &&
        (!use->was_seen || use->before.key == now->key))
        return use->named == GF_USE_OUTPUT ? none : current;
    if (use->is_script)
        return use->before.exists ? before : now->ctime_ns > span->end ? lost : current;
    if (is_read && use->before.exists)
        return use->before.is_hashed && use->before.hash == now->hash ? current : suspected(before);
    return is_read && !use->was_seen && now->ctime_ns > span->end ? suspected(lost) : own;
}

struct gf_version_text gf_usage_version(const struct gf_file_use *use, const struct gf_file *now,
                                        const struct gf_task_span *span)
{
    if (use->named == GF_USE_APPENDED || (use->is_traced && use->access == GF_ACCESS_APPENDED))
        return appended;
    if (use->named == GF_USE_WRITTEN || (use->is_traced && use->access == GF_ACCESS_WRITTEN))
        return own;
    if (use->is_record || (!use->is_declared && !use->is_script && gf_is_named_as_cache(use->path)))
        return none;
    if (use->is_traced)
        return use->access == GF_ACCESS_READ ? version_as_read(use, now, span) : none;
    return now->exists ? version_as_named(use, now, span) : none;
}
