#include "packages.h"

#include <ctype.h>
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/system_paths.h"
#include "gpufarm/worker/trace.h"
#include "notes.h"

#define MAX_RECORD_BYTES (64 << 20)

struct package {
    const char *name;
    const char *version;
    const char *record; /* the path of its list of files */
    bool is_read;       /* that list is in 'owners' */
    unsigned last_search;
};

/* A folder such as site-packages. The maps give places in 'packages', from 1. */
struct site {
    char *path;
    int64_t mtime_ns;
    unsigned last_search;
    struct gf_arena texts;
    GF_ARRAY(struct package) packages;
    struct gf_map namesakes; /* by name, in lower case */
    struct gf_map owners;    /* by the first part of a file's path, and by the first two */
};

static struct {
    pthread_mutex_t mutex;
    GF_ARRAY(struct site) sites;
    unsigned search;
} known = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static uint64_t name_key(const char *name, size_t length)
{
    char lower[NAME_MAX];

    length = GF_MIN(length, sizeof lower);
    for (size_t i = 0; i < length; i++)
        lower[i] = (char)tolower((unsigned char)name[i]);
    return gf_hash(lower, length, 0);
}

static uint64_t short_key(const char *file)
{
    return gf_hash(file, strcspn(file, "/.,\n"), 0);
}

/* Several packages share a folder such as google or nvidia. */
static uint64_t long_key(const char *file)
{
    size_t length = strcspn(file, "/,\n");

    if (file[length] == '/')
        length += 1 + strcspn(file + length + 1, "/,\n");
    return gf_hash(file, length, 0);
}

/* An entry is NAME-VERSION.dist-info, or NAME-VERSION[-PYTHON].egg-info. */
static void add_package(struct site *site, const char *entry)
{
    const char *dash = strchr(entry, '-'), *suffix = strrchr(entry, '.');
    bool is_egg = suffix && strcmp(suffix, ".egg-info") == 0;

    if (!suffix || (!is_egg && strcmp(suffix, ".dist-info") != 0) || dash > suffix)
        return;

    GF_AUTO_FREE char *record =
        gf_format("%s%s/%s", site->path, entry, is_egg ? "top_level.txt" : "RECORD");
    const char *version = dash + 1, *end = GF_MIN(suffix, strchr(version, '-'));

    GF_PUSH(site->packages,
            (struct package){.name = gf_arena_copy(&site->texts, entry, dash - entry),
                             .version = gf_arena_copy(&site->texts, version, end - version),
                             .record = gf_arena_copy(&site->texts, record, strlen(record))});
    gf_map_put(&site->namesakes, name_key(entry, dash - entry), site->packages.count);
}

static void refresh(struct site *site)
{
    struct stat folder;

    site->last_search = known.search;
    if (stat(site->path, &folder) < 0 || gf_facts_of(&folder).mtime_ns == site->mtime_ns)
        return;
    free(site->packages.items);
    gf_map_free(&site->namesakes);
    gf_map_free(&site->owners);
    gf_arena_free(&site->texts);
    *site = (struct site){site->path, gf_facts_of(&folder).mtime_ns, .last_search = known.search};

    DIR *entries = opendir(site->path);

    if (!entries)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));)
        add_package(site, entry->d_name);
    closedir(entries);
}

static struct site *find_site(const char *path, size_t length)
{
    size_t i = 0;

    while (i < known.sites.count && (strncmp(known.sites.items[i].path, path, length) != 0 ||
                                     known.sites.items[i].path[length]))
        i++;
    if (i == known.sites.count)
        GF_PUSH(known.sites, (struct site){.path = gf_format("%.*s", (int)length, path)});
    if (known.sites.items[i].last_search != known.search)
        refresh(&known.sites.items[i]);
    return &known.sites.items[i];
}

static void read_record(struct site *site, uint32_t number)
{
    struct package *package = &site->packages.items[number - 1];
    GF_AUTO_BUFFER(record);

    package->is_read = true;
    gf_read_file(package->record, MAX_RECORD_BYTES, &record);
    for (const char *line = gf_buffer_text(&record); *line; line += *line == '\n') {
        gf_map_put(&site->owners, short_key(line), number);
        gf_map_put(&site->owners, long_key(line), number);
        line = strchrnul(line, '\n');
    }
}

/* Most modules have their package's name. Records are read only for the others, and only those of
 * packages that have not been found by then. */
static uint32_t find_owner(struct site *site, const char *file, bool may_read)
{
    uint32_t number = gf_map_get(&site->namesakes, name_key(file, strcspn(file, "/.")));

    if (number || !may_read)
        return number;
    for (size_t i = 0; i < site->packages.count && !gf_map_get(&site->owners, long_key(file)); i++)
        if (!site->packages.items[i].is_read && site->packages.items[i].last_search != known.search)
            read_record(site, i + 1);
    number = gf_map_get(&site->owners, long_key(file));
    return number ? number : gf_map_get(&site->owners, short_key(file));
}

static void add_owner(const char *path, bool may_read, struct gf_traced *traced)
{
    const char *file = gf_find_installed(path);
    struct site *site = file ? find_site(path, file - path) : NULL;
    uint32_t number = site ? find_owner(site, file, may_read) : 0;
    struct package *package = number ? &site->packages.items[number - 1] : NULL;

    if (!package || package->last_search == known.search)
        return;
    package->last_search = known.search;
    GF_PUSH(traced->packages,
            (struct gf_traced_package){
                gf_arena_copy(&traced->texts, package->name, strlen(package->name)),
                gf_arena_copy(&traced->texts, package->version, strlen(package->version))});
}

static int by_name(const void *a, const void *b)
{
    const struct gf_traced_package *left = a, *right = b;
    int order = strcasecmp(left->name, right->name);

    return order ? order : strcmp(left->version, right->version);
}

/* A task may run several Pythons that have the same package. */
static void sort_and_merge(struct gf_traced *traced)
{
    struct gf_traced_package *packages = traced->packages.items;
    size_t kept = 1;

    if (!packages)
        return;
    qsort(packages, traced->packages.count, sizeof *packages, by_name);
    for (size_t i = 1; i < traced->packages.count; i++)
        if (by_name(&packages[kept - 1], &packages[i]) != 0)
            packages[kept++] = packages[i];
    traced->packages.count = kept;
}

void gf_packages_find(const struct gf_notes *notes, struct gf_traced *traced)
{
    pthread_mutex_lock(&known.mutex);
    known.search++;
    for (int may_read = 0; may_read <= 1; may_read++)
        for (const struct gf_note *note = NULL; (note = gf_notes_next(notes, note));)
            if (note->kind == GF_NOTE_MODULE)
                add_owner(note->path, may_read, traced);
    pthread_mutex_unlock(&known.mutex);
    sort_and_merge(traced);
}
