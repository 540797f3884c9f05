#include "uses.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/text.h"
#include "gpufarm/worker/places.h"
#include "gpufarm/worker/trace.h"
#include "notes.h"

#define BIT(kind) (1U << (kind))
#define CHANGES (BIT(GF_NOTE_APPEND) | BIT(GF_NOTE_WRITE) | BIT(GF_NOTE_REMOVE))

struct use {
    const struct gf_note *first;
    unsigned kinds;
};

struct summary {
    struct gf_strings paths;
    GF_ARRAY(struct use) uses;         /* in the order of 'paths' */
    struct gf_map changed_inodes;      /* for files that are known by two paths */
    struct gf_map replaced;            /* from a path to its place in 'formers', plus 1 */
    GF_ARRAY(struct gf_facts) formers; /* what files held before the task replaced them */
    struct gf_strings *folders;
    struct gf_buffer plain;
    struct gf_places *places;
    int64_t start_unix_us;
};

/* ".." after a link leads to the parent of its target. */
static void go_up(struct gf_buffer *plain)
{
    GF_AUTO_FREE char *real = realpath(gf_buffer_text(plain), NULL);
    GF_AUTO_FREE char *folder = gf_strdup(real ? real : gf_buffer_text(plain));
    const char *slash = strrchr(folder, '/');

    gf_buffer_clear(plain);
    gf_buffer_add(plain, folder, slash ? slash - folder : 0);
}

/* Returns the path without ".", ".." and doubled slashes, until the next call. */
static const char *make_plain(struct summary *summary, const char *path)
{
    gf_buffer_clear(&summary->plain);
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == 2 && gf_starts_with(path, "..")) {
            go_up(&summary->plain);
        } else if (length > 1 || (length && *path != '.')) {
            gf_buffer_add_char(&summary->plain, '/');
            gf_buffer_add(&summary->plain, path, length);
        }
    }
    return gf_buffer_text(&summary->plain);
}

static void add_use(struct summary *summary, const char *path, const struct gf_note *note,
                    unsigned kinds)
{
    uint32_t number = gf_strings_add(&summary->paths, make_plain(summary, path));

    if (number > summary->uses.count)
        GF_PUSH(summary->uses, (struct use){note, 0});
    summary->uses.items[number - 1].kinds |= kinds;
    if (kinds & CHANGES && note->file.inode)
        gf_map_put(&summary->changed_inodes, note->file.inode, 1);
}

/* What the task wrote in the folder moves along, as when a checkpoint is put in place. */
static void move_folder(struct summary *summary, const struct gf_note *note)
{
    GF_AUTO_FREE char *to = gf_strdup(note->path);
    char *rest = to;

    strsep(&rest, "\n");

    GF_AUTO_FREE char *from = gf_format("%s/", make_plain(summary, rest ? rest : ""));

    for (size_t i = 0, count = summary->uses.count; i < count; i++) {
        const char *path = gf_strings_get(&summary->paths, i + 1);
        struct use use = summary->uses.items[i];

        if (!gf_starts_with(path, from))
            continue;

        GF_AUTO_FREE char *moved = gf_format("%s/%s", to, path + strlen(from));

        summary->uses.items[i].kinds |= BIT(GF_NOTE_REMOVE);
        if (use.kinds & CHANGES)
            add_use(summary, moved, use.first, BIT(GF_NOTE_WRITE));
    }
}

static void note_replaced(struct summary *summary, const struct gf_note *note)
{
    GF_PUSH(summary->formers, note->file);
    gf_map_put(&summary->replaced, gf_hash_text(make_plain(summary, note->path), 0),
               summary->formers.count);
}

static int64_t same_since_ns(const struct summary *summary, const char *path, int64_t size)
{
    uint32_t place = gf_map_get(&summary->replaced, gf_hash_text(path, 0));
    struct gf_facts former = place ? summary->formers.items[place - 1] : (struct gf_facts){0};

    return former.sample && former.sample == gf_sample_file(path, size) ? former.mtime_ns : 0;
}

static void take_note(struct summary *summary, const struct gf_note *note)
{
    enum gf_note_kind kind = note->kind;

    if (kind == GF_NOTE_CACHE_FOLDER)
        gf_places_add_cache(summary->places, make_plain(summary, note->path));
    else if (kind == GF_NOTE_TEMPORARY_FOLDER)
        gf_places_add_temporary(summary->places, make_plain(summary, note->path));
    else if (kind == GF_NOTE_REPLACE)
        note_replaced(summary, note);
    else if (kind == GF_NOTE_MOVE_FOLDER)
        move_folder(summary, note);
    else if (kind == GF_NOTE_LIST_FOLDER)
        gf_strings_add(summary->folders, make_plain(summary, note->path));
    else if (kind >= GF_NOTE_READ && kind <= GF_NOTE_REMOVE)
        add_use(summary, note->path, note, BIT(kind));
}

/* Programs that are not traced make files too. One that is younger than the task is taken for
 * theirs if it is a program, or if it is gone again. */
static bool judge_unchanged(const struct summary *summary, const struct gf_note *first,
                            struct gf_traced_file *file)
{
    bool is_young = first->file.mtime_ns / 1000 > summary->start_unix_us;
    bool is_changed = gf_map_get(&summary->changed_inodes, first->file.inode) ||
                      (is_young && first->kind == GF_NOTE_RUN);

    file->access = is_changed ? GF_ACCESS_APPENDED : GF_ACCESS_READ;
    return !is_young || access(file->path, F_OK) == 0;
}

/* Sets the access. False for a file that the task made and that is gone again. */
static bool judge(const struct summary *summary, const struct use *use, struct gf_traced_file *file)
{
    const struct gf_note *first = use->first;
    struct stat now;

    if (!(use->kinds & (CHANGES | BIT(GF_NOTE_UPDATE))))
        return judge_unchanged(summary, first, file);
    if (stat(file->path, &now) < 0) {
        file->access = GF_ACCESS_REMOVED;
        return first->kind != GF_NOTE_WRITE && (first->kind == GF_NOTE_REMOVE || first->file.size);
    }
    if (use->kinds & (BIT(GF_NOTE_WRITE) | BIT(GF_NOTE_REMOVE))) {
        file->access = GF_ACCESS_WRITTEN;
        file->is_update = first->kind == GF_NOTE_READ || first->kind == GF_NOTE_UPDATE;
        file->same_since_ns = same_since_ns(summary, file->path, now.st_size);
        return S_ISREG(now.st_mode);
    }

    /* An empty file that is opened for writing is a lock, and no input. */
    bool is_same = now.st_size && now.st_size == first->file.size &&
                   gf_facts_of(&now).mtime_ns == first->file.mtime_ns;

    file->access = is_same && !(use->kinds & CHANGES) ? GF_ACCESS_READ : GF_ACCESS_APPENDED;
    return true;
}

void gf_uses_find(const struct gf_notes *notes, const char *dir, int64_t start_unix_us,
                  struct gf_traced *traced)
{
    struct summary summary = {.folders = &traced->folders,
                              .places = gf_places_create(dir),
                              .start_unix_us = start_unix_us};

    for (const struct gf_note *note = NULL; (note = gf_notes_next(notes, note));)
        take_note(&summary, note);
    for (size_t i = 0; i < summary.uses.count; i++) {
        const struct use *use = &summary.uses.items[i];
        struct gf_traced_file file = {.path = gf_strings_get(&summary.paths, i + 1),
                                      .size = use->first->file.size,
                                      .mtime_ns = use->first->file.mtime_ns};

        if (gf_places_is_users(summary.places, file.path) && judge(&summary, use, &file)) {
            file.path = gf_arena_copy(&traced->texts, file.path, strlen(file.path));
            GF_PUSH(traced->files, file);
        }
    }
    gf_strings_free(&summary.paths);
    free(summary.uses.items);
    free(summary.formers.items);
    gf_map_free(&summary.changed_inodes);
    gf_map_free(&summary.replaced);
    gf_buffer_free(&summary.plain);
    gf_places_destroy(summary.places);
}
