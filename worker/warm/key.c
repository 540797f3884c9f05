#include "key.h"

#include <string.h>

#include "gpufarm/base/text.h"
#include "gpufarm/batch/job.h"

/* Read before the server can watch, or by libraries that go through the whole environment. */
static const char *const start_up_prefixes[] = {
    "PYTHON", "LD_",   "LC_",       "LANG",      "LOCPATH=",    "TZ",
    "HOME=",  "PATH=", "MALLOC_",   "GLIBC_",    "OMP_",        "GOMP_",
    "KMP_",   "MKL_",  "CUDA_",     "HIP_",      "ROCR_",       "GPU_DEVICE_ORDINAL=",
    "PYENV_", "ASDF_", "OPENBLAS_", "COVERAGE_", "SETUPTOOLS_", "OPENSSL_",
};

/* A module that lists the environment, to find settings of its own, has no use for these. */
static const char *const farm_prefixes[] = {"GPUFARM_", "APPTAINERENV_", "SINGULARITYENV_"};

static bool starts_with_any(const char *text, const char *const *prefixes, size_t count)
{
    while (count--) {
        if (gf_starts_with(text, prefixes[count]))
            return true;
    }
    return false;
}

static void add_variable(struct gf_key *key, const char *entry)
{
    struct gf_trait trait = {.name = gf_hash(entry, strcspn(entry, "="), 0),
                             .prefix = gf_hash(entry, strcspn(entry, "_=") + 1, 0),
                             .value = gf_hash_text(entry, 0),
                             .weight = GF_MATTERS_IF_LISTED};

    if (starts_with_any(entry, start_up_prefixes, GF_COUNT(start_up_prefixes)))
        trait.weight = GF_ALWAYS_MATTERS;
    else if (starts_with_any(entry, farm_prefixes, GF_COUNT(farm_prefixes)) ||
             gf_job_is_port_variable(entry))
        trait.weight = GF_MATTERS_IF_NAMED;
    GF_PUSH(key->traits, trait);
}

static void add_fact(struct gf_key *key, const char *name, const void *value, size_t size)
{
    uint64_t hash = gf_hash_text(name, 0);

    GF_PUSH(key->traits, (struct gf_trait){.name = hash,
                                           .value = gf_hash(value, size, hash),
                                           .weight = GF_MATTERS_IF_NAMED});
}

void gf_key_make(struct gf_key *key, const struct gf_warm_task *task, const struct gf_line *line,
                 const struct gf_python_line *python)
{
    /* Compiled code reads its CPUs unseen, and LLVM's OpenMP returns to them after every fork. */
    uint64_t start = gf_hash_text(task->cpus, python->unbuffered);
    size_t folder_length = python->is_module ? 0 : basename(python->target) - python->target;

    start = gf_hash_text(task->numa_nodes, start);
    start = gf_hash_text(task->dir ? task->dir : "", start);
    for (size_t i = 0; i < python->flags_end; i++)
        start = gf_hash_text(line->argv.items[i], start);
    key->traits.count = 0;
    GF_PUSH(key->traits, (struct gf_trait){.value = start, .weight = GF_ALWAYS_MATTERS});
    add_fact(key, GF_FACT_SCRIPT, python->target, strlen(python->target));
    add_fact(key, GF_FACT_FOLDER, python->target, folder_length);
    for (size_t i = 0; i < line->envp.count; i++)
        add_variable(key, line->envp.items[i]);
}

uint64_t gf_key_digest(const struct gf_key *key, const struct gf_map *depends_on)
{
    bool listed = gf_map_get(depends_on, gf_hash_text(GF_FACT_ALL, 0));
    uint64_t digest = 0;

    for (size_t i = 0; i < key->traits.count; i++) {
        const struct gf_trait *trait = &key->traits.items[i];

        if (trait->weight == GF_ALWAYS_MATTERS ||
            (listed && trait->weight == GF_MATTERS_IF_LISTED) ||
            gf_map_get(depends_on, trait->name) || gf_map_get(depends_on, trait->prefix))
            digest += trait->value;
    }
    return digest;
}
