/* Who may read and write a run directory. Its journal holds the tasks' commands, and is obeyed on
 * resume, so nobody gets a right to it that they lack to a file that the tasks came from. */
#include <dirent.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/layout.h"
#include "gpufarm/run/rundir.h"

#define NO_GROUP ((gid_t)-1)
#define GROUP_AND_OTHERS (S_IRWXG | S_IRWXO)

struct rights {
    mode_t mode; /* for the group and for others, with x wherever r is */
    gid_t group;
};

/* In a file of another group, either class of users may hold members of both of the original's. */
static mode_t mode_for(struct rights rights, gid_t group)
{
    return group == rights.group ? rights.mode : (rights.mode & rights.mode >> 3 & S_IRWXO) * 011;
}

static bool has_acl(const char *path)
{
    return getxattr(path, "system.posix_acl_access", NULL, 0) > 0;
}

/* Both paths are canonical. The folders above the file guard it too, unless they guard both. */
static struct rights rights_to(char *file, const char *run_dir)
{
    struct stat status;

    if (!file || stat(file, &status) < 0 || !S_ISREG(status.st_mode))
        return (struct rights){0}; /* a pipe or a terminal, which only this user reads */

    struct rights rights = {(status.st_mode & 066) | (status.st_mode & 044) >> 2, status.st_gid};

    /* The group's bits then stand for users whom only that list names. */
    if (has_acl(file) && !has_acl(run_dir))
        rights.mode = mode_for(rights, NO_GROUP);
    for (char *slash; (slash = strrchr(file, '/')); *slash = '\0') {
        slash[1] = '\0';
        if (gf_starts_with(run_dir, file))
            break;
        if (stat(file, &status) == 0)
            rights.mode &=
                mode_for((struct rights){(status.st_mode & 011) * 7, status.st_gid}, rights.group);
    }
    return rights;
}

/* Returns whether it was too open. Sets '*failed' if it stays so because it is another user's;
 * any other failure means a file system that keeps no modes. */
static bool restrict_file(const char *path, const struct stat *status, struct rights rights,
                          bool *failed)
{
    mode_t excess = status->st_mode & GROUP_AND_OTHERS & ~mode_for(rights, status->st_gid);

    if (excess && chmod(path, status->st_mode & ALLPERMS & ~excess) < 0)
        *failed |= status->st_uid != geteuid();
    return excess;
}

/* A folder that is closed enough guards all below it, and new files take after it. So millions of
 * logs are visited only when the rights have changed. */
static void restrict_tree(char *path, struct rights rights, bool *failed)
{
    FTS *tree = fts_open((char *[]){path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);

    for (FTSENT *entry; tree && (entry = fts_read(tree));)
        if ((entry->fts_info == FTS_D || entry->fts_info == FTS_F) &&
            !restrict_file(entry->fts_path, entry->fts_statp, rights, failed) && !entry->fts_level)
            break;
    if (tree)
        fts_close(tree);
}

static int is_foreign(const struct dirent *entry)
{
    return fnmatch("@(.|..|" GF_RUN_FOLDERS ")", entry->d_name, FNM_EXTMATCH) != 0;
}

/* --run-dir may name a folder that has other uses, such as the current one. */
static bool is_only_a_run(const char *run_dir)
{
    struct dirent **entries = NULL;
    int count = scandir(run_dir, &entries, is_foreign, NULL);

    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return !count || fnmatch("*" GF_RUN_SUFFIX, run_dir, 0) == 0;
}

int gf_run_dir_restrict(const char *run_dir, const char *task_file, struct gf_error *err)
{
    char *top = realpath(run_dir, NULL), *folders = strdupa(GF_RUN_FOLDERS);
    struct stat status;
    bool failed = false;

    if (!top || stat(top, &status) < 0) {
        free(top);
        return gf_fail_errno(err, "cannot use %s", run_dir);
    }

    char *file = realpath(strcmp(task_file, "-") == 0 ? "/dev/stdin" : task_file, NULL);
    struct rights rights = rights_to(file, top);

    if (is_only_a_run(top))
        restrict_file(top, &status, rights, &failed);
    for (const char *name; (name = strsep(&folders, "|"));) {
        char *path = gf_format("%s/%s", top, name);

        restrict_tree(path, rights, &failed);
        free(path);
    }
    free(file);
    free(top);
    if (failed)
        return gf_fail(err,
                       "%s is more open than %s, and only its owner can change that: give the "
                       "tasks' file the same permissions, or choose another --run-dir",
                       run_dir, task_file);
    return 0;
}
