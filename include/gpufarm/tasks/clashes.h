/* clashes.h - finds the lines that redirect with > to one file, and have no order between them.
 * Whatever only a running task can tell is left out, so that no find is a false one. */
#ifndef GPUFARM_CLASHES_H
#define GPUFARM_CLASHES_H

#include <stddef.h>
#include <stdint.h>

struct gf_task_list;

struct gf_clash {
    const char *path;  /* relative to 'directory' if it lies there; variables are not expanded */
    uint32_t tasks[2]; /* the indices of the first two */
    size_t count;      /* of the tasks that take part */
};

typedef void gf_clash_visitor(void *context, const struct gf_clash *clash);

/* Visits each such file once, in linear time. 'directory' is where the farm was started. */
void gf_find_clashes(const struct gf_task_list *list, const char *directory,
                     gf_clash_visitor *visit, void *context);

#endif
