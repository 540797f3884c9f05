/* Who may read and write a run directory. Its journal holds the tasks' commands, and is obeyed on
 * resume, so nobody gets a right to it that they lack to a file that the tasks came from. */
#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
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

/* What a walk has found: a file that is not gpufarm's, and one that could not be closed. */
enum { FOREIGN = 1, REFUSED = 2 };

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

/* Whether gpufarm makes this name at this depth. --run-dir may be a folder that has other uses,
 * such as the current one, and other files keep their permissions. So does a folder that holds
 * some. */
static bool is_ours(const char *name, int depth)
{
    static const char *const patterns[] = {"@(lock|journal|control|logs)",
                                           "+([0-9])?(.holder|.jsonl|.mailbox)", "*"};

    return fnmatch(patterns[GF_MIN(depth, 2)], name, FNM_EXTMATCH) == 0;
}

static mode_t excess_of(const struct stat *status, struct rights rights)
{
    return status->st_mode & (S_IRWXG | S_IRWXO) & ~mode_for(rights, status->st_gid);
}

/* Only another user's file counts as a refusal: otherwise the file system keeps no modes. */
static int take_away(const char *path, const struct stat *status, struct rights rights)
{
    mode_t excess = excess_of(status, rights);
    bool failed = excess && chmod(path, status->st_mode & ALLPERMS & ~excess) < 0;

    return failed && status->st_uid != geteuid() ? REFUSED : 0;
}

/* A session's logs may be millions, and are visited only if their folder does not guard them. */
static int restrict_tree(const char *path, int depth, struct rights rights)
{
    GF_AUTO_FREE struct dirent **entries = NULL;
    struct stat status;
    int found = 0;

    if ((depth < 2 ? stat : lstat)(path, &status) < 0 || S_ISLNK(status.st_mode) ||
        (depth == 2 && !excess_of(&status, rights)))
        return 0;
    for (int left = scandir(path, &entries, NULL, NULL); left-- > 0; free(entries[left])) {
        const char *name = entries[left]->d_name;
        GF_AUTO_FREE char *inner = gf_format("%s/%s", path, name);

        if (name[strspn(name, ".")])
            found |= is_ours(name, depth) ? restrict_tree(inner, depth + 1, rights) : FOREIGN;
    }
    if (!(found & FOREIGN) || fnmatch("*" GF_RUN_SUFFIX, path, 0) == 0)
        found |= take_away(path, &status, rights);
    return found;
}

int gf_run_dir_restrict(const char *run_dir, const char *task_file, struct gf_error *err)
{
    const char *source = strcmp(task_file, "-") == 0 ? "/dev/stdin" : task_file;
    char top[PATH_MAX], file[PATH_MAX];
    struct stat status;

    if (!realpath(run_dir, top))
        return gf_fail_errno(err, "cannot use %s", run_dir);

    struct rights rights = rights_to(realpath(source, file), top);

    /* New files take after lock/, so it comes first. */
    GF_AUTO_FREE char *lock = gf_format("%s/%s", top, GF_HOLDERS.folder);
    int found = stat(lock, &status) < 0 ? 0 : take_away(lock, &status, rights);

    if ((found | restrict_tree(top, 0, rights)) & REFUSED)
        return gf_fail(err,
                       "%s is more open than %s, and only its owner can change that: give the "
                       "tasks' file the same permissions, or choose another --run-dir",
                       run_dir, source);
    return 0;
}
