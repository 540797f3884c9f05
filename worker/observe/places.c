#include "gpufarm/worker/places.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/map.h"
#include "gpufarm/base/system_paths.h"
#include "handover.h"

/* Folders and files in which tools keep their own state, wherever they are. */
static const char tool_folders[] =
    "__pycache__ .cache .git .hg .svn .mypy_cache .pytest_cache .ruff_cache .nv .triton .condarc "
    ".python-version conda-meta lmod modulefiles node_modules";

/* An installation has these parts, and one of the marks. A project may be built around one. */
static const char installation_parts[] =
    "bin condabin etc include lib lib64 libexec pyvenv.cfg sbin share ssl";
static const char *const installation_marks[] = {"pyvenv.cfg", "conda-meta", "bin/pydoc3", ".spack",
                                                 "easybuild"};

/* What libraries make in a temporary folder. */
static const char temporary_names[] =
    "@(tmp????????|tmp????????[._]*|tmp.*|.*|sh-thd*|pymp-*|torch@(elastic|inductor)_*|"
    "torch_extensions|__KMP_*|sem.*|psm_*|torch_[0-9]*|ompi.*|prte*|pmix*|uv-*.lock|"
    "mambaf*|matplotlib-*|__autograph_*)";

enum { INSTALLATION = 1, OTHER };

typedef GF_ARRAY(const char *) folders;

struct gf_places {
    struct gf_arena texts;
    folders projects, homes, caches, temporaries;
    struct gf_map prefixes; /* to one of the two values above */
};

/* The rest of a path that is in the folder, or NULL. */
static const char *below(const char *folder, const char *path)
{
    size_t length = strlen(folder);

    if (strncmp(path, folder, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return path + length + (path[length] == '/');
}

/* Also under its real name, by which a task knows its directory. */
static void add(struct gf_places *places, folders *list, const char *folder)
{
    GF_AUTO_FREE char *real = folder ? realpath(folder, NULL) : NULL;

    if (folder && *folder == '/')
        GF_PUSH(*list, gf_arena_copy(&places->texts, folder, strlen(folder)));
    if (real && strcmp(real, folder) != 0)
        GF_PUSH(*list, gf_arena_copy(&places->texts, real, strlen(real)));
}

struct gf_places *gf_places_create(const char *dir)
{
    struct gf_places *places = gf_alloc(1, sizeof *places);

    add(places, &places->projects, ".");
    add(places, &places->projects, getenv("PWD"));
    add(places, &places->projects, dir);
    add(places, &places->homes, getenv("HOME"));
    GF_PUSH(places->temporaries, "/tmp");
    GF_PUSH(places->temporaries, "/var/tmp");
    GF_PUSH(places->temporaries, "/dev/shm");
    return places;
}

void gf_places_destroy(struct gf_places *places)
{
    free(places->projects.items);
    free(places->homes.items);
    free(places->caches.items);
    free(places->temporaries.items);
    gf_map_free(&places->prefixes);
    gf_arena_free(&places->texts);
    free(places);
}

/* Whether the project is in the folder that is the first 'length' bytes of a path. */
static bool holds_project(const struct gf_places *places, const char *path, size_t length)
{
    for (size_t i = 0; i < places->projects.count; i++) {
        const char *project = places->projects.items[i];

        if (strncmp(project, path, length) == 0 && (!project[length] || project[length] == '/'))
            return true;
    }
    return false;
}

void gf_places_add_cache(struct gf_places *places, const char *folder)
{
    if (!holds_project(places, folder, strlen(folder)))
        add(places, &places->caches, folder);
}

void gf_places_add_temporary(struct gf_places *places, const char *folder)
{
    add(places, &places->temporaries, folder);
}

static bool looks_installed(const struct gf_places *places, const char *prefix)
{
    for (size_t i = 0; i < GF_COUNT(installation_marks); i++) {
        GF_AUTO_FREE char *mark = gf_format("%s/%s", prefix, installation_marks[i]);

        if (access(mark, F_OK) == 0)
            return true;
    }
    for (size_t i = 0; i < places->projects.count; i++)
        if (below(places->projects.items[i], prefix))
            return false;
    return below("/opt", prefix) || below("/usr", prefix) || access(prefix, W_OK) < 0;
}

static bool is_installation(struct gf_places *places, const char *path, size_t length)
{
    uint64_t key = gf_hash(path, length, 0);

    if (!gf_map_get(&places->prefixes, key))
        gf_map_put(&places->prefixes, key,
                   looks_installed(places, gf_arena_copy(&places->texts, path, length))
                       ? INSTALLATION
                       : OTHER);
    return gf_map_get(&places->prefixes, key) == INSTALLATION;
}

static bool is_kept_by_tool(struct gf_places *places, const char *path)
{
    for (const char *name = path, *end; *name++; name = end) {
        end = strchrnul(name, '/');
        if ((gf_has_word(tool_folders, name, end - name) ||
             (gf_has_word(installation_parts, name, end - name) &&
              is_installation(places, path, name - 1 - path))) &&
            !holds_project(places, path, end - path))
            return true;
    }
    return strstr(path, ".egg-info/") || strstr(path, ".dist-info/") ||
           fnmatch("*.pyc", path, 0) == 0;
}

static bool is_setting(const struct gf_places *places, const char *home, const char *path)
{
    const char *name = below(home, path);

    return name && *name == '.' && !holds_project(places, path, strchrnul(name, '/') - path);
}

/* Python code may be installed from there. Beside a project, anything may be the user's. */
static bool is_temporary(const struct gf_places *places, const char *folder, const char *path)
{
    const char *name = below(folder, path);

    if (!name || holds_project(places, path, strchrnul(name, '/') - path))
        return false;

    GF_AUTO_FREE char *first = gf_format("%.*s", (int)strcspn(name, "/"), name);

    return fnmatch(temporary_names, first, FNM_EXTMATCH) == 0 ||
           (!holds_project(places, folder, strlen(folder)) && fnmatch("*.py", name, 0) != 0);
}

bool gf_places_is_users(struct gf_places *places, const char *path)
{
    for (size_t i = 0; i < places->caches.count; i++)
        if (below(places->caches.items[i], path))
            return false;
    for (size_t i = 0; i < places->homes.count; i++)
        if (is_setting(places, places->homes.items[i], path))
            return false;
    for (size_t i = 0; i < places->temporaries.count; i++)
        if (is_temporary(places, places->temporaries.items[i], path))
            return false;
    return !gf_find_installed(path) && !gf_is_system_path(path) && !is_kept_by_tool(places, path);
}
