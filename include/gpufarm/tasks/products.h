/* products.h - the lines of an attempt's list of outputs.
 * In place of a version each has a kind, after a "!" if outputs= names the file. A file that the
 * task wrote whole also has ",SIZE,NANOSECONDS,HASH,SAME_SINCE", by which a later writer is told.
 */
#ifndef GPUFARM_PRODUCTS_H
#define GPUFARM_PRODUCTS_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

struct gf_buffer;

enum gf_product_kind {
    GF_PRODUCT_WRITTEN = 'w',    /* created, truncated or renamed into place */
    GF_PRODUCT_REDIRECTED = 'r', /* the same, by a > of its line */
    GF_PRODUCT_CHANGED = 'c',    /* in a way that takes nothing from other tasks, or is not known */
    GF_PRODUCT_UPDATED = 'u',    /* read and then rewritten, which keeps what others put there */
    GF_PRODUCT_APPENDED = 'a',
    GF_PRODUCT_FOLDER = 'f', /* one that was not empty */
};

struct gf_product {
    enum gf_product_kind kind;
    bool declared;
    int64_t size;
    int64_t mtime_ns;
    uint32_t hash;         /* of a small file's contents, otherwise 0 */
    int64_t same_since_us; /* the time of the file that it replaced, if that held the same; or 0 */
    char path[PATH_MAX];
};

static inline bool gf_is_whole(enum gf_product_kind kind)
{
    return kind == GF_PRODUCT_WRITTEN || kind == GF_PRODUCT_REDIRECTED ||
           kind == GF_PRODUCT_UPDATED;
}

/* Reads a line and moves past it. False at the end, or for a NULL list. */
bool gf_product_next(const char **list, struct gf_product *product);
void gf_product_add(struct gf_buffer *list, const struct gf_product *product);

/* Whether the path probably means another file on each host. */
bool gf_is_node_local(const char *path);

/* False only if it is certainly not there. A folder is gone once it is empty. */
bool gf_product_exists(const struct gf_product *product);

#endif
