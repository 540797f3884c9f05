#include "identity.h"

#include <ctype.h>
#include <endian.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/text.h"
#include "gpufarm/tasks/words.h"

#define DIGITS "0123456789"
#define LONG_JOB_ID_DIGITS 4
#define MKTEMP_PREFIX "/tmp."
#define MKTEMP_RANDOM_BYTES 10

static bool changes_with_every_job(const char *name)
{
    static const char array_indices[] =
        "SLURM_ARRAY_TASK_ID PBS_ARRAYID PBS_ARRAY_INDEX LSB_JOBINDEX SGE_TASK_ID";
    static const char patterns[] =
        /* batch systems and launchers */
        "@(SLURM_*|SLURMD_*|SRUN_*|PBS_*|LSB_*|LSF_*|SGE_*|FLUX_JOB_*|JOB_ID|NSLOTS|NCPUS|"
        "OMPI_*|PMIX_*|PMI_*|"
        /* set for each task */
        "GPUFARM_*|*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|MASTER_ADDR|MASTER_PORT|"
        /* temporary directories */
        "TMP|TEMP|?(*_)@(TMPDIR|TMP_DIR|TEMPDIR|TEMP_DIR)|XDG_RUNTIME_DIR|"
        /* the shell and the login */
        "_|PWD|OLDPWD|SHLVL|HOST|HOSTNAME|DISPLAY|SSH_*|KRB5CCNAME)";

    return fnmatch(patterns, name, FNM_EXTMATCH) == 0 && !gf_listed(array_indices, name);
}

/* A young cluster's short ids also occur by chance, as in /data/run3/x, so they must stand out. */
static bool stands_out(const char *path, const char *id, size_t length)
{
    const char *slash = memrchr(path, '/', id - path);

    if (!slash || (id[length] && id[length] != '/'))
        return false;
    return !id[length] ? !isalnum((unsigned char)id[-1]) || gf_starts_with(slash, "/job")
                       : id == slash + 1 || gf_starts_with(slash, "/job") ||
                             gf_starts_with(slash, "/slurm");
}

static bool holds_id(const char *value, const char *id)
{
    size_t length = strspn(id, DIGITS);

    if (!value[strspn(value, DIGITS)])
        return false; /* a number, not a path */
    for (const char *at = value; (at = strpbrk(at, DIGITS)); at += strspn(at, DIGITS)) {
        if (strspn(at, DIGITS) == length && memcmp(at, id, length) == 0 &&
            (length >= LONG_JOB_ID_DIGITS || stands_out(value, at, length)))
            return true;
    }
    return false;
}

static bool holds_job_id(const char *value)
{
    static const char *const names[] = {"SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "PBS_JOBID",
                                        "LSB_JOBID", "JOB_ID"};

    for (size_t i = 0; i < GF_COUNT(names); i++) {
        const char *id = getenv(names[i]);

        if (id && holds_id(value, id))
            return true;
    }
    return false;
}

/* Of a path in a temporary directory, only the part below it tells one task from another. */
static const char *lasting_part(const char *value)
{
    const char *made = strstr(value, MKTEMP_PREFIX), *temporary = getenv("TMPDIR");

    if (made && strcspn(made + strlen(MKTEMP_PREFIX), "/.") == MKTEMP_RANDOM_BYTES)
        return made + strlen(MKTEMP_PREFIX) + MKTEMP_RANDOM_BYTES;
    if (temporary && *temporary == '/' && strchr(temporary + 1, '/') &&
        gf_starts_with(value, temporary) && strchr("/", value[strlen(temporary)]))
        return value + strlen(temporary);
    return value;
}

void gf_identity_init(struct gf_identity *identity, const char *origin)
{
    *identity = (struct gf_identity){.origin = gf_hash_text(origin ? origin : "", 0)};
    for (char **entry = environ; *entry; entry++) {
        size_t length = gf_name_length(*entry);

        if ((*entry)[length] != '=')
            continue;

        char *name = gf_format("%.*s", (int)length, *entry);
        const char *value = *entry + length + 1;
        uint64_t name_hash = gf_hash_text(name, 0);

        if (!changes_with_every_job(name) && !holds_job_id(value)) {
            GF_PUSH(identity->values, gf_hash_text(lasting_part(value), name_hash));
            gf_map_put(&identity->variables, name_hash, identity->values.count);
        }
        free(name);
    }
}

void gf_identity_free(struct gf_identity *identity)
{
    gf_map_free(&identity->variables);
    free(identity->values.items);
}

static uint64_t mix(uint64_t key, uint64_t number)
{
    uint64_t little_endian = htole64(number);

    return gf_hash(&little_endian, sizeof little_endian, key);
}

/* By components, so that "out", "./out" and "out/" are one directory. */
static uint64_t directory_key(const struct gf_identity *identity, const char *dir)
{
    uint64_t key = dir && *dir == '/' ? 0 : identity->origin;

    while (dir && *dir) {
        size_t length = strcspn(dir, "/");

        if (length > 1 || (length == 1 && *dir != '.'))
            key = gf_hash(dir, length, key);
        dir += length + (dir[length] == '/');
    }
    return key;
}

static uint64_t mix_variable(const struct gf_identity *identity, uint64_t key, const char *name,
                             size_t length)
{
    uint32_t place = gf_map_get(&identity->variables, gf_hash(name, length, 0));

    return place ? mix(key, identity->values.items[place - 1]) : key;
}

/* Arithmetic names its variables without a $, as in $((SEED + 1)). */
static uint64_t mix_arithmetic(const struct gf_identity *identity, uint64_t key, const char *at)
{
    while ((at = strstr(at, "(("))) {
        size_t depth = 0;

        do {
            size_t length = gf_name_length(at);

            if (length)
                key = mix_variable(identity, key, at, length);
            depth += (*at == '(') - (*at == ')');
            at += GF_MAX(length, 1);
        } while (depth && *at);
    }
    return key;
}

uint64_t gf_identity_of(const struct gf_identity *identity, const struct gf_task *task,
                        const struct gf_words *words)
{
    uint64_t key = mix(directory_key(identity, task->options->dir), task->source);

    if (!task->command)
        return key;
    key = gf_hash_text(task->command, key);

    /* Those in single quotes count too: bash -c 'train $MODEL' depends on MODEL. */
    for (size_t i = 0; i < words->variables.count; i++) {
        const struct gf_mention *mention = &words->variables.items[i];

        key = mix_variable(identity, key, mention->name, mention->length);
    }
    return mix_arithmetic(identity, key, task->command);
}

/* Most keys occur once. Two bits for each bucket find them, and keep them out of the table. */
void gf_number_repeats(struct gf_task *tasks, size_t count)
{
    size_t size = 2 * count + 1;
    struct {
        uint8_t once, twice;
    } *seen = gf_alloc(size, sizeof *seen);
    struct gf_map occurrences = {0};

    for (size_t i = 0; i < count; i++) {
        size_t at = tasks[i].key / 8 % size;
        uint8_t bit = 1U << tasks[i].key % 8;

        seen[at].twice |= seen[at].once & bit;
        seen[at].once |= bit;
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t key = tasks[i].key;

        if (!(seen[key / 8 % size].twice >> key % 8 & 1))
            continue;

        uint32_t earlier = gf_map_get(&occurrences, key);

        gf_map_put(&occurrences, key, earlier + 1);
        if (earlier)
            tasks[i].key = mix(key, earlier);
    }
    gf_map_free(&occurrences);
    free(seen);
}
