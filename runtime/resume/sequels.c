#include "sequels.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "gpufarm/base/map.h"
#include "gpufarm/tasks/precedence.h"
#include "gpufarm/tasks/products.h"
#include "writers.h"

struct writing {
    uint32_t index;
    bool is_certain;  /* it was seen, and not just concluded from the time */
    int64_t mtime_ns; /* 0 if it is not known, or has been confirmed */
};

struct gf_sequels {
    const struct gf_work *work;
    struct gf_precedence *precedence;
    uint32_t *ranks;     /* by index */
    struct gf_map paths; /* to the place of the last task's writing, plus 1 */
    GF_ARRAY(struct writing) writings;
};

struct gf_sequels *gf_sequels_create(const struct gf_work *work)
{
    struct gf_sequels *sequels = gf_alloc(1, sizeof *sequels);
    struct gf_product product;

    *sequels = (struct gf_sequels){work, gf_precedence_create(work->list),
                                   .ranks = gf_alloc(work->ids.count, sizeof(uint32_t))};
    for (uint32_t rank = 0; rank < work->ids.count; rank++) {
        uint32_t index = gf_precedence_order(sequels->precedence)[rank];
        const char *list = gf_writers_task(work->writers, work->ids.items[index])->outputs;

        sequels->ranks[index] = rank;
        while (gf_product_next(&list, &product)) {
            GF_PUSH(sequels->writings,
                    (struct writing){index, gf_is_whole(product.kind),
                                     gf_is_whole(product.kind) ? product.mtime_ns : 0});
            gf_map_put(&sequels->paths, gf_hash_text(product.path, 0), sequels->writings.count);
        }
    }
    return sequels;
}

void gf_sequels_destroy(struct gf_sequels *sequels)
{
    if (!sequels)
        return;
    gf_precedence_destroy(sequels->precedence);
    gf_map_free(&sequels->paths);
    free(sequels->ranks);
    free(sequels->writings.items);
    free(sequels);
}

static bool is_sequel(struct gf_sequels *sequels, uint32_t reader, const struct writing *writing)
{
    const struct gf_work *work = sequels->work;
    uint32_t writer = writing->index;

    if (gf_are_ordered(sequels->precedence, reader, writer))
        return sequels->ranks[writer] > sequels->ranks[reader];
    return writing->is_certain && writer > reader &&
           gf_writers_task(work->writers, work->ids.items[reader])->ran_in ==
               gf_writers_task(work->writers, work->ids.items[writer])->ran_in;
}

bool gf_is_sequels_work(struct gf_sequels *sequels, uint32_t index, const char *path)
{
    uint32_t place = gf_map_get(&sequels->paths, gf_hash_text(path, 0));
    struct writing *writing = place ? &sequels->writings.items[place - 1] : NULL;
    struct stat file;

    if (!writing || !is_sequel(sequels, index, writing))
        return false;
    if (writing->mtime_ns && stat(path, &file) == 0 &&
        file.st_mtim.tv_sec * INT64_C(1000000000) + file.st_mtim.tv_nsec == writing->mtime_ns)
        writing->mtime_ns = 0;
    return !writing->mtime_ns;
}
