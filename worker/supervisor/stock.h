/* stock.h - what a worker remembers of files from one task to the next. For one thread. */
#ifndef GPUFARM_SUPERVISOR_STOCK_H
#define GPUFARM_SUPERVISOR_STOCK_H

#include "gpufarm/base/buffer.h"
#include "gpufarm/tasks/files.h"

struct gf_stock;

/* The list of a pattern and its very many files, which the tasks that declare it share. */
struct gf_data_set {
    struct gf_buffer lines;
    int users;
};

/* What an item of inputs= covers: one or the other. */
struct gf_coverage {
    struct gf_strings paths;
    struct gf_data_set *data_set;
};

/* Both accept NULL. The last to let go frees it. */
struct gf_data_set *gf_data_set_hold(struct gf_data_set *set);
void gf_data_set_let_go(struct gf_data_set *set);

/* Borrows 'hashes', a path for gf_files_share_hashes. */
struct gf_stock *gf_stock_create(const char *hashes);

/* Begins a round of looks, and ends the life of every pointer and number from the last. */
void gf_stock_renew(struct gf_stock *stock);

struct gf_files *gf_stock_files(const struct gf_stock *stock);

/* Reads folders once a round, and a data set so rarely that it takes a twentieth of the time.
 * The pointer lasts until the next call. */
const struct gf_coverage *gf_stock_cover(struct gf_stock *stock, const char *pattern);

/* As gf_list_share. A set that this worker has not yet sent is added to 'sets'. */
void gf_stock_share(struct gf_stock *stock, const struct gf_buffer *lines, struct gf_buffer *list,
                    struct gf_buffer *sets);

#endif
