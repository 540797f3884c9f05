#include "identity.h"

#include <ctype.h>
#include <endian.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/text.h"
#include "gpufarm/tasks/words.h"

#define DIGITS "0123456789"
#define LONG_JOB_ID_DIGITS 4
#define MKTEMP_PREFIX "/tmp."
#define MKTEMP_RANDOM_BYTES 10

/* Of a variable, which goes into one of the two at most; or of all that a line names. */
struct gf_hashes {
    uint64_t key;
    uint64_t traits;
};

/* The last is Grid Engine's, and may just as well be the user's. */
static const char *const job_id_names[] = {"SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "PBS_JOBID",
                                           "LSB_JOBID", "JOB_ID"};

static bool has_name_of_job_variable(const char *name)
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

/* The last place where 'value' holds the job's id, or NULL. */
static const char *find_job_id(const char *value, bool with_grid_engine)
{
    const char *found = NULL;

    for (size_t i = 0; i < GF_COUNT(job_id_names) - !with_grid_engine; i++) {
        const char *id = getenv(job_id_names[i]);
        size_t length = id ? strspn(id, DIGITS) : 0;

        for (const char *at = value; length && (at = strpbrk(at, DIGITS));
             at += strspn(at, DIGITS)) {
            if (strspn(at, DIGITS) == length && memcmp(at, id, length) == 0 &&
                (length >= LONG_JOB_ID_DIGITS || stands_out(value, at, length)) &&
                (!found || at > found))
                found = at;
        }
    }
    return found;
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

/* Whether 'value' names this host, or the one from which the job was submitted. */
static bool names_own_host(const char *value)
{
    char own[HOST_NAME_MAX + 1] = "";
    const char *hosts[] = {own, getenv("SLURM_SUBMIT_HOST"), getenv("PBS_O_HOST"),
                           getenv("LSB_SUB_HOST"), getenv("SGE_O_HOST")};
    size_t length = strcspn(value, ".");

    gethostname(own, sizeof own - 1);
    for (size_t i = 0; i < GF_COUNT(hosts); i++)
        if (hosts[i] && strcspn(hosts[i], ".") == length && strncmp(hosts[i], value, length) == 0)
            return true;
    return false;
}

/* Some names of job variables are ordinary words too, as in TEMP=300. The value tells which. */
static bool is_users_own(const char *name, const char *value)
{
    if (gf_listed("TMP TEMP", name))
        return *value != '/';
    if (gf_listed("JOB_ID NSLOTS", name) && getenv("SGE_ROOT"))
        return false;
    if (strcmp(name, "JOB_ID") == 0)
        return !gf_same_text(value, getenv("SLURM_JOB_ID")) &&
               !gf_same_text(value, getenv("LSB_JOBID"));
    if (strcmp(name, "HOST") == 0)
        return !names_own_host(value);
    return strcmp(name, "NSLOTS") == 0 || (strcmp(name, "NCPUS") == 0 && !getenv("PBS_JOBID")) ||
           (strcmp(name, "DISPLAY") == 0 && !strchr(value, ':')) ||
           (gf_starts_with(name, "SSH_") &&
            !gf_listed("SSH_AUTH_SOCK SSH_AGENT_PID SSH_CLIENT SSH_CONNECTION SSH_TTY", name));
}

/* Leaves out each word up to the end of the job's folder. Returns 0 if nothing remains. */
static uint64_t hash_without_job(const char *value)
{
    GF_AUTO_FREE char *words = gf_strdup(value);
    char *rest = words;
    uint64_t hash = 0;

    for (const char *word; (word = strsep(&rest, " \t\n"));) {
        const char *id = find_job_id(word = lasting_part(word), getenv("SGE_ROOT"));

        if (*(word = id ? strchrnul(id, '/') : word))
            hash = gf_hash_text(word, hash);
    }
    return hash;
}

void gf_identity_init(struct gf_identity *identity, const char *origin)
{
    *identity = (struct gf_identity){.origin = gf_hash_text(origin ? origin : "", 0)};
    for (char **entry = environ; *entry; entry++) {
        size_t length = gf_name_length(*entry);

        if ((*entry)[length] != '=')
            continue;

        GF_AUTO_FREE char *name = gf_format("%.*s", (int)length, *entry);
        const char *value = *entry + length + 1;
        uint64_t name_hash = gf_hash_text(name, 0);
        bool may_be_jobs = has_name_of_job_variable(name);
        bool is_number = !value[strspn(value, DIGITS)];
        struct gf_hashes variable = {0};

        if (!may_be_jobs && (is_number || !find_job_id(value, true)))
            variable.key = gf_hash_text(lasting_part(value), name_hash);
        else if (!may_be_jobs || is_users_own(name, value))
            variable.traits = hash_without_job(value) * (name_hash | 1);
        GF_PUSH(identity->values, variable);
        gf_map_put(&identity->variables, name_hash, identity->values.count);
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

/* A variable that the key leaves out makes the traits non-zero even when it is unset, since 0 is
 * what older journals have for any value. */
static void mix_variable(const struct gf_identity *identity, struct gf_hashes *hashes,
                         const char *name, size_t length)
{
    uint32_t place = gf_map_get(&identity->variables, gf_hash(name, length, 0));
    struct gf_hashes variable = place ? identity->values.items[place - 1] : (struct gf_hashes){0};

    if (variable.key)
        hashes->key = mix(hashes->key, variable.key);
    else if (!gf_starts_with(name, "GPUFARM_"))
        hashes->traits = (hashes->traits | 1) + 2 * variable.traits;
}

/* Arithmetic names its variables without a $, as in $((SEED + 1)). */
static void mix_arithmetic(const struct gf_identity *identity, struct gf_hashes *hashes,
                           const char *at)
{
    while ((at = strstr(at, "(("))) {
        size_t depth = 0;

        do {
            size_t length = gf_name_length(at);

            if (length)
                mix_variable(identity, hashes, at, length);
            depth += (*at == '(') - (*at == ')');
            at += GF_MAX(length, 1);
        } while (depth && *at);
    }
}

uint64_t gf_identity_of(const struct gf_identity *identity, const struct gf_task *task,
                        const struct gf_words *words, uint32_t *variables)
{
    uint64_t key = mix(directory_key(identity, task->options->dir), task->source);

    if (!task->command)
        return key;

    struct gf_hashes hashes = {.key = gf_hash_text(task->command, key)};

    /* Those in single quotes count too: bash -c 'train $MODEL' depends on MODEL. */
    for (size_t i = 0; i < words->variables.count; i++)
        mix_variable(identity, &hashes, words->variables.items[i].name,
                     words->variables.items[i].length);
    mix_arithmetic(identity, &hashes, task->command);
    *variables = (uint32_t)hashes.traits;
    return hashes.key;
}

uint64_t gf_twin_key(uint64_t key, size_t serial)
{
    return serial ? mix(key, serial) : key;
}
