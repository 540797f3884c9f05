/* Paths in the form that lists hold, and what folders and patterns cover. */
#include <dirent.h>
#include <fnmatch.h>
#include <glob.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/files.h"
#include "gpufarm/tasks/scripts.h"

static char start[PATH_MAX + 1]; /* the starting directory and a slash; written once */

static void find_start(void)
{
    if (getcwd(start, PATH_MAX) && start[1])
        start[strlen(start)] = '/';
}

/* 'path' is empty or ends in a slash. Only the file system can tell what is above a link. */
static bool can_go_up(struct gf_buffer *path)
{
    struct stat facts;

    if (path->length < 2 || strcmp(path->data + GF_MAX(path->length, 3) - 3, "../") == 0)
        return false;
    path->data[path->length - 1] = '\0';

    bool is_link = lstat(path->data, &facts) == 0 && S_ISLNK(facts.st_mode);

    path->data[path->length - 1] = '/';
    return !is_link;
}

static void descend(struct gf_buffer *path, const char *parts)
{
    if (*parts == '/') {
        gf_buffer_clear(path);
        gf_buffer_add_char(path, '/');
    }
    for (size_t length; *parts; parts += length + (parts[length] == '/')) {
        length = strcspn(parts, "/");
        if (length == 2 && gf_starts_with(parts, "..") && can_go_up(path)) {
            do
                path->data[--path->length] = '\0';
            while (path->length && path->data[path->length - 1] != '/');
        } else if (length > (*parts == '.')) {
            gf_buffer_add(path, parts, length);
            gf_buffer_add_char(path, '/');
        }
    }
}

char *gf_path_listed(const char *dir, const char *path)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct gf_buffer listed = {0};

    pthread_once(&once, find_start);
    descend(&listed, dir ? dir : "");
    descend(&listed, path);
    if (gf_starts_with(gf_buffer_text(&listed), start))
        gf_buffer_drop(&listed, strlen(start));
    if (!listed.length)
        gf_buffer_add_char(&listed, '.');
    else if (listed.length > 1)
        listed.data[listed.length - 1] = '\0';
    return listed.data;
}

void gf_paths_declared(const char *dir, const char *declared, struct gf_strings *paths)
{
    GF_AUTO_FREE char *list = gf_strdup_or_null(declared);
    char *rest = list;

    for (const char *item; (item = strsep(&rest, ","));) {
        item += strspn(item, " ");

        bool in_home = gf_starts_with(item, "~/");
        GF_AUTO_FREE char *path =
            gf_path_listed(in_home ? getenv("HOME") : dir, item + 2 * in_home);

        if (*item)
            gf_strings_add(paths, path);
    }
}

bool gf_pattern_covers(const char *pattern, const char *path)
{
    size_t length = strlen(pattern);
    const char *deep = strstr(pattern, "**/");
    GF_AUTO_FREE char *flat =
        deep ? gf_format("%.*s*%s", (int)(deep - pattern), pattern, deep + 3) : NULL;

    return (strncmp(pattern, path, length) == 0 && strchr("/", path[length])) ||
           (strcmp(pattern, ".") == 0 && *path != '/') ||
           fnmatch(flat ? flat : pattern, path, FNM_LEADING_DIR) == 0;
}

bool gf_any_pattern_covers(const struct gf_strings *patterns, const char *path)
{
    for (size_t i = 0; i < patterns->texts.count; i++)
        if (gf_pattern_covers(patterns->texts.items[i], path))
            return true;
    return false;
}

struct walk {
    struct gf_strings *paths;
    const char *filter;    /* a pattern that spans folders, or NULL */
    struct gf_map entered; /* the folders, since links may form a loop */
};

static int is_covered(const struct dirent *entry)
{
    return fnmatch("@(.*|__pycache__|*.run)", entry->d_name, FNM_EXTMATCH) != 0;
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* Returns whether the path exists. */
static bool visit(struct walk *walk, const char *path, bool is_file)
{
    GF_AUTO_FREE struct dirent **entries = NULL;
    struct stat facts;

    if (!is_file && stat(path, &facts) < 0)
        return false;
    if (is_file || S_ISREG(facts.st_mode)) {
        if (!walk->filter || gf_pattern_covers(walk->filter, path))
            gf_strings_add(walk->paths, path);
        return true;
    }

    uint64_t folder = gf_hash((uint64_t[]){facts.st_dev, facts.st_ino}, 2 * sizeof(uint64_t), 0);
    int count =
        gf_map_get(&walk->entered, folder) ? 0 : scandir(path, &entries, is_covered, by_name);

    gf_map_put(&walk->entered, folder, true);
    for (int i = 0; i < count; i++) {
        GF_AUTO_FREE char *inner = gf_format("%s/%s", path, entries[i]->d_name);

        visit(walk, inner + (strcmp(path, ".") == 0 ? 2 : 0), entries[i]->d_type == DT_REG);
        free(entries[i]);
    }
    return true;
}

void gf_files_covered(const char *pattern, struct gf_strings *paths)
{
    const char *deep = strstr(pattern, "**");
    GF_AUTO_FREE char *top =
        deep ? gf_format("%.*s*", (int)(deep - pattern), pattern) : gf_strdup(pattern);
    struct walk walk = {paths, .filter = deep ? pattern : NULL};
    glob_t found;

    if (!visit(&walk, pattern, false) && glob(top, 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++)
            visit(&walk, found.gl_pathv[i], false);
        globfree(&found);
    }
    gf_map_free(&walk.entered);
}

void gf_files_matched(const char *pattern, struct gf_strings *paths)
{
    glob_t found;

    if (glob(pattern, GLOB_BRACE | GLOB_MARK, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (*basename(found.gl_pathv[i]) && !gf_is_named_as_cache(found.gl_pathv[i]))
            gf_strings_add(paths, found.gl_pathv[i]);
    globfree(&found);
}
