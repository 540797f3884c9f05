#include "gpufarm/tasks/pairing.h"

#include <stdlib.h>

#include "gpufarm/base/map.h"

struct gf_pairing gf_pairing_create(size_t first_count, size_t second_count)
{
    return (struct gf_pairing){.counts = {first_count, second_count},
                               .partners = {gf_alloc(first_count, sizeof(uint32_t)),
                                            gf_alloc(second_count, sizeof(uint32_t))}};
}

void gf_pairing_free(struct gf_pairing *pairing)
{
    free(pairing->partners[0]);
    free(pairing->partners[1]);
}

void gf_pair_up(struct gf_pairing *pairing, gf_likeness *likeness, const void *context)
{
    if (pairing->pairs == GF_MIN(pairing->counts[0], pairing->counts[1]))
        return;

    GF_AUTO_FREE uint32_t *next_alike = gf_alloc(pairing->counts[1], sizeof *next_alike);
    struct gf_map first_alike = {0};

    for (size_t i = pairing->counts[1]; i-- > 0;) {
        uint64_t hash = pairing->partners[1][i] ? 0 : likeness(context, 1, i);

        if (hash) {
            next_alike[i] = gf_map_get(&first_alike, hash);
            gf_map_put(&first_alike, hash, i + 1);
        }
    }
    for (size_t i = 0; first_alike.count && i < pairing->counts[0]; i++) {
        uint64_t hash = pairing->partners[0][i] ? 0 : likeness(context, 0, i);
        uint32_t partner = gf_map_get(&first_alike, hash);

        if (!partner || pairing->partners[1][partner - 1])
            continue;
        pairing->partners[0][i] = partner;
        pairing->partners[1][partner - 1] = i + 1;
        pairing->pairs++;
        if (next_alike[partner - 1])
            gf_map_put(&first_alike, hash, next_alike[partner - 1]);
    }
    gf_map_free(&first_alike);
}
