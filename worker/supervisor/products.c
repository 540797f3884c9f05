#include "products.h"

#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/system.h"
#include "gpufarm/tasks/files.h"
#include "gpufarm/tasks/products.h"

/* A task's further files are represented by their folders, of which as many again are listed. */
#define MAX_FILES 256
#define MAX_HASHED_BYTES 65536

/* File systems may keep whole seconds, and have clocks of their own. */
#define CLOCK_SLACK_NS (2 * GF_SECOND * 1000)

/* Files that tasks share on purpose, and that are nobody's result. */
static const char incidental[] =
    "@(?(*/)?(*[-_.])[Cc]ache?(s|_dir)?([/.]*)|?(*/)cached[-_]*|?(*/)__pycache__/*|"
    "?(*[-_./])@(lock|LOCK|lck|lockfile)|*.pid|*-@(journal|wal|shm))";

struct listing {
    const struct gf_finished *task;
    struct gf_buffer *lines;
    struct gf_map written; /* from a path to its place in the task's, plus 1 */
    struct gf_map listed;
};

/* The next task may already be writing there, so the hash must prove to be of this 'file'. */
static uint32_t hash_of(const char *path, const struct stat *file)
{
    GF_AUTO_BUFFER(contents);
    struct stat after;

    if (!file->st_size || file->st_size > MAX_HASHED_BYTES ||
        gf_read_file(path, MAX_HASHED_BYTES, &contents) < 0 || stat(path, &after) < 0 ||
        gf_file_key(&after) != gf_file_key(file))
        return 0;
    return (uint32_t)gf_hash(contents.data, contents.length, 0) | 1;
}

static bool is_listed(const struct listing *listing, const char *path)
{
    return gf_map_get(&listing->listed, gf_hash_text(path, 0));
}

static bool is_recent(const struct listing *listing, const struct stat *file)
{
    return gf_timespec_us(file->st_ctim) * 1000 > listing->task->start_unix_ns - CLOCK_SLACK_NS;
}

static const struct gf_written_file *find_written(const struct listing *listing, const char *path)
{
    uint32_t place = gf_map_get(&listing->written, gf_hash_text(path, 0));

    return place ? &listing->task->written[place - 1] : NULL;
}

/* 'presumed' is the kind of a file that was not seen to be opened. */
static enum gf_product_kind kind_of(const struct gf_written_file *file,
                                    enum gf_product_kind presumed)
{
    if (!file || file->evidence == GF_EVIDENCE_TIME)
        return presumed;
    if (file->appended)
        return GF_PRODUCT_APPENDED;
    if (file->is_update)
        return GF_PRODUCT_UPDATED;
    return file->evidence == GF_EVIDENCE_REDIRECT ? GF_PRODUCT_REDIRECTED : GF_PRODUCT_WRITTEN;
}

static void add(struct listing *listing, const char *path, enum gf_product_kind presumed,
                bool declared)
{
    const struct gf_written_file *written = find_written(listing, path);
    struct gf_product product = {.kind = GF_PRODUCT_FOLDER, .declared = declared};
    struct stat file;

    if (is_listed(listing, path) || stat(path, &file) < 0)
        return;
    snprintf(product.path, sizeof product.path, "%s", path);
    if (S_ISREG(file.st_mode))
        product.kind = kind_of(written, is_recent(listing, &file) ? presumed : GF_PRODUCT_CHANGED);
    else if (!declared && !S_ISDIR(file.st_mode))
        return;
    else if (!gf_product_exists(&product))
        product.kind = GF_PRODUCT_CHANGED;
    if (gf_is_whole(product.kind)) {
        product.size = file.st_size;
        product.mtime_ns = file.st_mtim.tv_sec * GF_SECOND * 1000 + file.st_mtim.tv_nsec;
        product.hash = hash_of(path, &file);
        product.same_since_us = written ? written->same_since_ns / 1000 : 0;
    }
    gf_product_add(listing->lines, &product);
    gf_map_put(&listing->listed, gf_hash_text(path, 0), true);
}

/* A pattern may also match other tasks' files. The task's own are those that it was seen to write;
 * failing that, those that changed while it ran; failing that, all. */
static void add_matches(struct listing *listing, const struct gf_strings *matches)
{
    enum { SEEN, RECENT, ANY };
    size_t own = 0;
    struct stat file;

    for (int test = SEEN; test <= ANY && !own; test++) {
        for (size_t i = 0; i < matches->texts.count && own < MAX_FILES; i++) {
            const char *path = matches->texts.items[i];

            if (test == ANY || find_written(listing, path) ||
                (test == RECENT && stat(path, &file) == 0 && is_recent(listing, &file))) {
                add(listing, path, GF_PRODUCT_CHANGED, true);
                own++;
            }
        }
    }
}

/* Returns whether it is there. */
static bool add_declared(struct listing *listing, const char *path)
{
    struct gf_strings matches = {0};

    add(listing, path, GF_PRODUCT_WRITTEN, true);
    if (!is_listed(listing, path) && strpbrk(path, "*?["))
        gf_files_covered(path, &matches);
    add_matches(listing, &matches);

    bool found = is_listed(listing, path) || matches.texts.count;

    gf_strings_free(&matches);
    return found;
}

static void add_written(struct listing *listing, const struct gf_written_file *file)
{
    if (file->evidence != GF_EVIDENCE_REDIRECT &&
        fnmatch(incidental, file->path, FNM_EXTMATCH) == 0)
        return;
    if (listing->listed.count < MAX_FILES || file->evidence == GF_EVIDENCE_REDIRECT) {
        add(listing, file->path, GF_PRODUCT_CHANGED, false);
    } else if (listing->listed.count < 2 * (size_t)MAX_FILES) {
        GF_AUTO_FREE char *path = gf_strdup(file->path);

        add(listing, dirname(path), GF_PRODUCT_CHANGED, false);
    }
}

void gf_outputs_record(const struct gf_finished *task, struct gf_buffer *lines,
                       struct gf_buffer *cause)
{
    struct listing listing = {.task = task, .lines = lines};
    struct gf_strings declared = {0};

    for (size_t i = 0; i < task->written_count; i++)
        gf_map_put(&listing.written, gf_hash_text(task->written[i].path, 0), i + 1);
    gf_paths_declared(task->dir, task->outputs, &declared);
    for (size_t i = 0; i < declared.texts.count; i++)
        if (!add_declared(&listing, declared.texts.items[i]))
            gf_buffer_printf(cause, "%s%s", cause->length ? ", " : "missing output ",
                             declared.texts.items[i]);
    for (size_t i = 0; i < task->written_count; i++)
        add_written(&listing, &task->written[i]);
    gf_strings_free(&declared);
    gf_map_free(&listing.written);
    gf_map_free(&listing.listed);
}
