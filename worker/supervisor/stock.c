#include "stock.h"

#include <stdlib.h>

#include "gpufarm/base/clock.h"

/* Beyond this many files, patterns or sets, tasks are not sharing them, and all are forgotten. */
#define MAX_REMEMBERED 20000

#define REST_PER_WALK 20

struct walk {
    struct gf_coverage coverage;
    uint64_t round;
    int64_t good_until_us;
};

struct gf_stock {
    const char *hashes;
    uint64_t round;
    struct gf_files *files;
    struct gf_strings patterns;
    GF_ARRAY(struct walk) walks; /* by the pattern's number - 1 */
    struct gf_map sent;
};

static void renew_files(struct gf_stock *stock)
{
    gf_files_destroy(stock->files);
    stock->files = gf_files_create();
    gf_files_share_hashes(stock->files, stock->hashes);
}

struct gf_stock *gf_stock_create(const char *hashes)
{
    struct gf_stock *stock = gf_alloc(1, sizeof *stock);

    stock->hashes = hashes;
    renew_files(stock);
    return stock;
}

struct gf_data_set *gf_data_set_hold(struct gf_data_set *set)
{
    if (set)
        set->users++;
    return set;
}

void gf_data_set_let_go(struct gf_data_set *set)
{
    if (!set || --set->users)
        return;
    gf_buffer_free(&set->lines);
    free(set);
}

static void forget(struct walk *walk)
{
    gf_strings_free(&walk->coverage.paths);
    gf_data_set_let_go(walk->coverage.data_set);
    walk->coverage.data_set = NULL;
}

void gf_stock_renew(struct gf_stock *stock)
{
    stock->round++;
    if (gf_files_paths(stock->files)->texts.count > MAX_REMEMBERED)
        renew_files(stock);
    if (stock->walks.count > MAX_REMEMBERED / 100) {
        while (stock->walks.count)
            forget(&stock->walks.items[--stock->walks.count]);
        gf_strings_free(&stock->patterns);
    }
    if (stock->sent.count > MAX_REMEMBERED)
        gf_map_free(&stock->sent);
}

struct gf_files *gf_stock_files(const struct gf_stock *stock)
{
    return stock->files;
}

static void list_data_set(struct gf_coverage *coverage, const char *pattern)
{
    struct gf_files *files = gf_files_create();

    coverage->data_set = gf_data_set_hold(gf_alloc(1, sizeof *coverage->data_set));
    gf_list_add(&coverage->data_set->lines, GF_VERSION_PATTERN, pattern);
    gf_files_list(files, &coverage->paths, 0, &coverage->data_set->lines);
    gf_strings_free(&coverage->paths);
    gf_files_destroy(files);
}

const struct gf_coverage *gf_stock_cover(struct gf_stock *stock, const char *pattern)
{
    uint32_t number = gf_strings_add(&stock->patterns, pattern);
    int64_t start_us = gf_monotonic_us();

    if (number > stock->walks.count)
        GF_PUSH(stock->walks, (struct walk){0});

    struct walk *walk = &stock->walks.items[number - 1];

    if (walk->round == stock->round || start_us < walk->good_until_us)
        return &walk->coverage;
    forget(walk);
    walk->round = stock->round;
    gf_files_covered(pattern, &walk->coverage.paths);
    if (walk->coverage.paths.texts.count > GF_MAX_HASHED_FILES) {
        list_data_set(&walk->coverage, pattern);
        walk->good_until_us = start_us + REST_PER_WALK * (gf_monotonic_us() - start_us);
    }
    return &walk->coverage;
}

void gf_stock_share(struct gf_stock *stock, const struct gf_buffer *lines, struct gf_buffer *list,
                    struct gf_buffer *sets)
{
    uint64_t digest = gf_list_share(list, lines);

    if (!digest || gf_map_get(&stock->sent, digest))
        return;
    gf_map_put(&stock->sent, digest, true);
    gf_buffer_add(sets, lines->data, lines->length);
    gf_buffer_add_char(sets, '\n');
}
