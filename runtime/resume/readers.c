#include "readers.h"

#include <ctype.h>
#include <stdlib.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "gpufarm/tasks/lists.h"
#include "gpufarm/tasks/precedence.h"
#include "gpufarm/tasks/products.h"
#include "writers.h"

struct search {
    const struct gf_work *work;
    struct gf_map writers;    /* from a path to an index plus 1 */
    struct gf_map plain_sets; /* those that hold no such path */
    struct gf_map pairs;
    struct gf_precedence *precedence;
    GF_ARRAY(struct gf_edge) edges;
};

static void add_writer(struct search *search, uint32_t index)
{
    const struct gf_work *work = search->work;
    const char *list = gf_writers_task(work->writers, work->ids.items[index])->outputs;

    for (struct gf_product product; gf_product_next(&list, &product);)
        if (product.kind != GF_PRODUCT_APPENDED)
            gf_map_put(&search->writers, gf_hash_text(product.path, 0), index + 1);
}

static void add_edge(struct search *search, uint32_t writer, uint32_t reader)
{
    uint64_t pair = (uint64_t)writer << 32 | reader;

    if (writer == reader || gf_map_get(&search->pairs, pair))
        return;
    gf_map_put(&search->pairs, pair, true);
    if (!search->precedence)
        search->precedence = gf_precedence_create(search->work->list);
    if (!gf_are_ordered(search->precedence, writer, reader))
        GF_PUSH(search->edges, (struct gf_edge){writer, reader, .is_implied = true});
}

/* Returns whether the list holds a file of one of the writers. */
static bool add_edges(struct search *search, const char *list, uint32_t reader)
{
    bool found = false;

    for (struct gf_list_line line; gf_list_next(&list, &line);) {
        uint32_t writer = gf_map_get(&search->writers, gf_hash_text(line.path, 0));

        if (line.set) {
            if (!gf_map_get(&search->plain_sets, line.set) &&
                !add_edges(search, gf_run_set(search->work->run, line.set), reader))
                gf_map_put(&search->plain_sets, line.set, true);
        } else if (writer && isxdigit((unsigned char)*line.version)) {
            add_edge(search, writer - 1, reader);
            found = true;
        }
    }
    return found;
}

bool gf_readers_follow(const struct gf_work *work, const gf_task_indices *rerun)
{
    struct search search = {.work = work};

    for (size_t i = 0; i < rerun->count; i++)
        add_writer(&search, rerun->items[i]);
    for (uint32_t index = 0; search.writers.count && index < work->ids.count; index++) {
        struct gf_sources lists =
            gf_run_sources(work->run, gf_run_task(work->run, work->ids.items[index])->sources);

        add_edges(&search, lists.scripts, index);
        add_edges(&search, lists.inputs, index);
    }
    gf_precedence_destroy(search.precedence);

    bool added = search.edges.count &&
                 gf_taskfile_add_edges(work->file, search.edges.items, search.edges.count);

    gf_map_free(&search.writers);
    gf_map_free(&search.plain_sets);
    gf_map_free(&search.pairs);
    free(search.edges.items);
    return added;
}
