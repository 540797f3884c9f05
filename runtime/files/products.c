#include "gpufarm/tasks/products.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "gpufarm/tasks/lists.h"

bool gf_product_next(const char **list, struct gf_product *product)
{
    struct gf_list_line line;

    if (!gf_list_next(list, &line))
        return false;
    product->declared = *line.version == '!';

    char *at = line.version + product->declared;

    product->kind = (unsigned char)*at;
    at += *at != '\0';
    product->size = *at ? strtoll(at + 1, &at, 10) : 0;
    product->mtime_ns = *at ? strtoll(at + 1, &at, 10) : 0;
    product->hash = *at ? strtoul(at + 1, &at, 16) : 0;
    product->same_since_us = *at ? strtoll(at + 1, &at, 10) : 0;
    memcpy(product->path, line.path, strlen(line.path) + 1);
    return true;
}

void gf_product_add(struct gf_buffer *list, const struct gf_product *product)
{
    char version[GF_VERSION_BYTES];
    int length = sprintf(version, "%s%c", product->declared ? "!" : "", product->kind);

    if (gf_is_whole(product->kind))
        snprintf(version + length, sizeof version - length,
                 ",%" PRId64 ",%" PRId64 ",%" PRIx32 ",%" PRId64, product->size, product->mtime_ns,
                 product->hash, product->same_since_us);
    gf_list_add(list, version, product->path);
}

bool gf_is_node_local(const char *path)
{
    return *path == '/' && fnmatch("/@(tmp|var/tmp|dev/shm|run|local*|lscratch|scratch?local)/*",
                                   path, FNM_EXTMATCH) == 0;
}

static bool may_hold_files(const char *path)
{
    DIR *folder = opendir(path);
    int entries = 0;

    if (!folder)
        return errno != ENOENT && errno != ENOTDIR;
    while (entries <= 2 && readdir(folder))
        entries++;
    closedir(folder);
    return entries > 2; /* besides . and .. */
}

bool gf_product_exists(const struct gf_product *product)
{
    struct stat file;

    if (product->kind == GF_PRODUCT_FOLDER)
        return may_hold_files(product->path);
    return stat(product->path, &file) == 0 || (errno != ENOENT && errno != ENOTDIR);
}
