/* key.h - tells whether a server's imports are those that a task would have made. */
#ifndef GPUFARM_WARM_KEY_H
#define GPUFARM_WARM_KEY_H

#include <stdint.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/map.h"
#include "gpufarm/worker/direct.h"
#include "gpufarm/worker/warm.h"
#include "wire.h"

/* A variable or a fact, by hashes. */
struct gf_trait {
    uint64_t name;
    uint64_t prefix; /* of a variable's name, with the first underscore */
    uint64_t value;  /* of the name too */
    enum { GF_ALWAYS_MATTERS, GF_MATTERS_IF_LISTED, GF_MATTERS_IF_NAMED } weight;
};

/* Zero is empty. */
struct gf_key {
    GF_ARRAY(struct gf_trait) traits;
};

void gf_key_make(struct gf_key *key, const struct gf_warm_task *task, const struct gf_line *line,
                 const struct gf_python_line *python);

/* Equal for tasks that can share a server whose imports depended on the names in 'depends_on'. */
uint64_t gf_key_digest(const struct gf_key *key, const struct gf_map *depends_on);

#endif
