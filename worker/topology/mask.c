#include "mask.h"

#include <regex.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/process.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/batch/allocation.h"

static bool matches(const char *text, const char *pattern)
{
    regex_t compiled;

    if (!text || regcomp(&compiled, pattern, REG_EXTENDED | REG_ICASE | REG_NEWLINE | REG_NOSUB))
        return false;

    bool found = regexec(&compiled, text, 0, NULL, 0) == 0;

    regfree(&compiled);
    return found;
}

static struct gf_set binding_of(pid_t pid)
{
    cpu_set_t mask[8] = {0}; /* the kernel refuses a mask smaller than its own */
    struct gf_set cpus = {0};

    sched_getaffinity(pid, sizeof mask, mask);
    for (int cpu = 0; cpu < GF_SET_SIZE; cpu++)
        if (CPU_ISSET(cpu, mask))
            gf_set_add(&cpus, cpu);
    return cpus;
}

static void *widest_binding(void *cpus)
{
    cpu_set_t all;

    memset(&all, 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
    *(struct gf_set *)cpus = binding_of(0);
    return NULL;
}

static bool has_binding_option(pid_t pid)
{
    struct gf_buffer words = {0};
    bool found = false;

    gf_process_read(pid, "cmdline", &words);
    for (size_t at = 0; at < words.length && !found; at += strlen(words.data + at) + 1)
        found = matches(words.data + at, "^--?(bind-?to|cpu-set|cpu-list|cpus-per-|rankfile)|"
                                         ":pe(-list)?=|^rankfile:|_binding_policy$");
    gf_buffer_free(&words);
    return found;
}

static bool under_mpirun(void)
{
    return getenv("OMPI_COMM_WORLD_LOCAL_RANK");
}

static bool under_srun(void)
{
    return !under_mpirun() && getenv("SLURM_CPU_BIND_TYPE");
}

void gf_mask_observe(struct gf_mask_facts *facts)
{
    struct gf_process process = {.parent = getppid()};

    facts->own = facts->cpuset = binding_of(0);
    if (!under_mpirun() && !under_srun())
        return;
    pthread_join(gf_start_thread(widest_binding, &facts->cpuset), NULL);
    for (pid_t pid; under_mpirun() && gf_process_describe(pid = process.parent, &process);) {
        if (matches(process.name, "^(mpirun|mpiexec|orterun|orted|prte)")) {
            facts->launcher = binding_of(pid);
            facts->launcher_is_daemon = matches(process.name, "^(orted|prted)$");
            facts->launcher_asked = has_binding_option(pid);
            return;
        }
    }
}

static struct gf_set cpus_of(const struct gf_core *core)
{
    struct gf_set cpus = {0};

    for (int i = 0; i < core->cpu_count; i++)
        gf_set_add(&cpus, core->cpus[i]);
    return cpus;
}

/* How many CPUs there are on the cores that 'cpus' touches, at most 'per_core' on each. */
static int whole_core_cpu_count(const struct gf_mask_facts *facts, const struct gf_set *cpus,
                                int per_core)
{
    int count = 0;

    for (int i = 0; i < facts->core_count; i++) {
        struct gf_set core = cpus_of(&facts->cores[i]);

        if (gf_set_overlaps(&core, cpus))
            count += GF_MIN(facts->cores[i].cpu_count, per_core);
    }
    return count;
}

/* By default mpirun binds local rank N to the Nth core, or to a whole NUMA node or package. */
static bool looks_like_mpirun_default(const struct gf_mask_facts *facts)
{
    long long rank = gf_getenv_int("OMPI_COMM_WORLD_LOCAL_RANK", 0), usable = 0;
    struct gf_set nth = {0}, numa = {0}, package = {0};
    const struct gf_core *first = NULL;

    for (const struct gf_core *core = facts->cores; core < facts->cores + facts->core_count;
         core++) {
        struct gf_set cpus = cpus_of(core);

        gf_set_intersect(&cpus, &facts->cpuset);
        if (!gf_set_is_empty(&cpus) && usable++ == rank)
            nth = cpus;
        if (!first && gf_set_overlaps(&cpus, &facts->own))
            first = core;
        if (first && core->numa == first->numa)
            gf_set_unite(&numa, &cpus);
        if (first && core->package == first->package)
            gf_set_unite(&package, &cpus);
    }
    return gf_set_equals(&facts->own, &nth) || gf_set_equals(&facts->own, &numa) ||
           gf_set_equals(&facts->own, &package);
}

/* Open MPI 4 passes its options on in variables; 5 leaves them only on mpirun's command line. */
static bool user_bound_mpirun(const struct gf_mask_facts *facts)
{
    static const char *const options[] = {"OMPI_MCA_hwloc_base_binding_policy",
                                          "OMPI_MCA_hwloc_base_cpu_set",
                                          "OMPI_MCA_hwloc_base_cpu_list",
                                          "OMPI_MCA_rmaps_base_cpus_per_rank",
                                          "OMPI_MCA_orte_rankfile",
                                          "PRTE_MCA_hwloc_default_binding_policy",
                                          "PRTE_MCA_hwloc_default_cpu_list"};

    for (size_t i = 0; i < GF_COUNT(options); i++)
        if (getenv(options[i]))
            return true;
    return facts->launcher_asked || matches(getenv("OMPI_MCA_rmaps_base_mapping_policy"), ":pe=") ||
           matches(getenv("OMPI_COMMAND"), "(^|/)(taskset|numactl|hwloc-bind)$") ||
           !looks_like_mpirun_default(facts);
}

/* Counted as Slurm counts the job's. */
static int reachable_cpu_count(const struct gf_mask_facts *facts)
{
    return whole_core_cpu_count(facts, &facts->cpuset, gf_allocation_threads_per_core());
}

/* Slurm says how many CPUs the job holds, but not which, unless it is all that can be reached. */
static bool job_holds_cpuset(const struct gf_mask_facts *facts)
{
    int held = gf_allocation_cpu_count();

    return gf_set_count(&facts->cpuset) <= held || reachable_cpu_count(facts) <= held;
}

/* On other hosts mpirun's daemon is a step of the job, which may have been given only a part. */
static struct gf_set widen_mpirun(const struct gf_mask_facts *facts)
{
    if (facts->launcher_is_daemon && job_holds_cpuset(facts))
        return facts->cpuset;
    return gf_set_is_empty(&facts->launcher) ? facts->own : facts->launcher;
}

/* Unites the masks of the step's ranks on this host, and says whether this rank still has its
 * own. A single mask stands for every rank. */
static bool read_step_masks(const struct gf_mask_facts *facts, struct gf_set *step)
{
    long long rank = gf_getenv_int("SLURM_LOCALID", 0), place = 0;
    bool has_own = false;

    *step = (struct gf_set){0};
    for (const char *list = getenv("SLURM_CPU_BIND_LIST"); list && *list; list += *list == ',') {
        const char *digits = list + (gf_starts_with(list, "0x") ? 2 : 0);
        struct gf_set mask = {0};

        list = strchrnul(list, ',');
        for (int cpu = 0; cpu < GF_SET_SIZE && cpu / 4 < list - digits; cpu++)
            if (strtol((char[]){list[-1 - cpu / 4], '\0'}, NULL, 16) >> cpu % 4 & 1)
                gf_set_add(&mask, cpu);
        gf_set_intersect(&mask, &facts->cpuset);
        if (place++ <= rank)
            has_own = gf_set_equals(&mask, &facts->own);
        gf_set_unite(step, &mask);
    }
    return has_own;
}

/* These settings act like --cpu-bind=cores or threads, although the user chose no CPUs. */
static bool slurm_binds_narrowly(void)
{
    const char *path = getenv("SLURM_CONF");
    struct gf_buffer config = {0};

    gf_read_file(path ? path : "/etc/slurm/slurm.conf", 1 << 24, &config);

    bool narrowly = getenv("SLURM_HINT") || getenv("SLURM_THREADS_PER_CORE") ||
                    matches(config.data, "^[^#]*(TaskPluginParam|CpuBind)=[^#]*"
                                         "(core|thread|socket|ldom)");

    gf_buffer_free(&config);
    return narrowly;
}

/* Slurm writes "0x" only before masks of its own making, and by default they cover the step. */
static bool user_bound_srun(const struct gf_mask_facts *facts)
{
    struct gf_set step;

    if (!matches(getenv("SLURM_CPU_BIND"), "mask_cpu:0x") || !read_step_masks(facts, &step))
        return true;
    return whole_core_cpu_count(facts, &step, GF_MAX_THREADS_PER_CORE) <
               gf_getenv_int("SLURM_CPUS_ON_NODE", 0) &&
           !slurm_binds_narrowly();
}

/* A step with only some of the job's cards may be one of several that run side by side. */
static bool step_holds_every_gpu(void)
{
    return gf_getenv_int("SLURM_GPUS_ON_NODE", GF_MAX_DEVICES) >= gf_allocation_gpu_count();
}

static struct gf_set widen_srun(const struct gf_mask_facts *facts)
{
    struct gf_set step;

    read_step_masks(facts, &step);
    return job_holds_cpuset(facts) && step_holds_every_gpu() ? facts->cpuset : step;
}

bool gf_mask_is_users(const struct gf_mask_facts *facts)
{
    return under_mpirun() ? user_bound_mpirun(facts) : !under_srun() || user_bound_srun(facts);
}

struct gf_set gf_mask_choose(const struct gf_mask_facts *facts)
{
    if (gf_mask_is_users(facts))
        return facts->own;
    return under_mpirun() ? widen_mpirun(facts) : widen_srun(facts);
}

bool gf_mask_is_cramped(const struct gf_mask_facts *facts)
{
    return under_srun() && !user_bound_srun(facts) && step_holds_every_gpu() &&
           reachable_cpu_count(facts) < gf_allocation_cpu_count();
}

static void bind_step_to(const struct gf_set *cpus, struct gf_env *env)
{
    struct gf_buffer option = {0};

    gf_buffer_add_text(&option, "mask_cpu:");
    for (int word = GF_COUNT(cpus->words) - 1; word >= 0; word--)
        if (gf_set_next(cpus, word * 64) >= 0)
            gf_buffer_printf(&option, "%016llx", (unsigned long long)cpus->words[word]);
    gf_env_set(env, "SLURM_CPU_BIND", option.data);
    gf_buffer_free(&option);
}

void gf_mask_pass_on(const struct gf_mask_facts *facts, struct gf_env *env)
{
    const char *type = getenv("SLURM_CPU_BIND_TYPE");
    struct gf_set step;
    bool unbound = matches(type, "^(none)?$");
    bool under_taskset = unbound ? !gf_set_equals(&facts->own, &facts->cpuset)
                                 : matches(type, "mask_cpu") && !read_step_masks(facts, &step);

    if (under_taskset)
        bind_step_to(&facts->own, env);
    if (under_taskset || gf_mask_is_users(facts))
        return;
    gf_env_unset_matching(env, "SLURM_CPU_BIND*");

    /* With a count of CPUs per task, the new step too would get only those. */
    gf_env_unset_matching(env, "S*_CPUS_PER_TASK");
    gf_env_unset(env, "SLURM_TRES_PER_TASK");
}
