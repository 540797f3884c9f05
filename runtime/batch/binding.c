#include "gpufarm/batch/binding.h"

#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/process.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/batch/allocation.h"
#include "slurm.h"

static bool matches(const char *text, const char *pattern)
{
    regex_t compiled;

    if (!text || regcomp(&compiled, pattern, REG_EXTENDED | REG_ICASE | REG_NEWLINE | REG_NOSUB))
        return false;

    bool found = regexec(&compiled, text, 0, NULL, 0) == 0;

    regfree(&compiled);
    return found;
}

static void *widest_binding(void *cpus)
{
    struct gf_set all;

    memset(&all, 0xff, sizeof all);
    gf_bind_thread(0, &all);
    *(struct gf_set *)cpus = gf_cpus_of_thread(0);
    return NULL;
}

static bool has_binding_option(pid_t pid)
{
    GF_AUTO_BUFFER(words);

    gf_process_read(pid, "cmdline", &words);
    for (size_t at = 0; at < words.length; at += strlen(words.data + at) + 1)
        if (matches(words.data + at, "^--?(bind-?to|cpu-set|cpu-list|cpus-per-|rankfile)|"
                                     ":pe(-list)?=|^rankfile:|_binding_policy$"))
            return true;
    return false;
}

static bool under_mpirun(void)
{
    return getenv("OMPI_COMM_WORLD_LOCAL_RANK");
}

static bool under_srun(void)
{
    return !under_mpirun() && getenv("SLURM_CPU_BIND_TYPE");
}

void gf_binding_observe(struct gf_binding *binding)
{
    struct gf_process process = {.parent = getppid()};

    binding->own = binding->cpuset = gf_cpus_of_thread(0);
    if (!under_mpirun() && !under_srun())
        return;
    pthread_join(gf_start_thread(widest_binding, &binding->cpuset), NULL);
    for (pid_t pid; under_mpirun() && gf_process_describe(pid = process.parent, &process);) {
        if (matches(process.name, "^(mpirun|mpiexec|orterun|orted|prte)")) {
            binding->launcher = gf_cpus_of_thread(pid);
            binding->launcher_is_daemon = matches(process.name, "^(orted|prted)$");
            binding->launcher_asked = has_binding_option(pid);
            return;
        }
    }
}

/* How many CPUs there are on the cores that 'cpus' touches, at most 'per_core' on each. */
static int whole_core_cpu_count(const struct gf_binding *binding, const struct gf_set *cpus,
                                int per_core)
{
    int count = 0;

    for (int i = 0; i < binding->core_count; i++) {
        struct gf_set core = gf_core_cpus(&binding->cores[i]);

        if (gf_set_overlaps(&core, cpus))
            count += GF_MIN(binding->cores[i].cpu_count, per_core);
    }
    return count;
}

/* By default mpirun binds local rank N to the Nth core, or to a whole NUMA node or package. */
static bool looks_like_mpirun_default(const struct gf_binding *binding)
{
    long long rank = gf_getenv_int("OMPI_COMM_WORLD_LOCAL_RANK", 0), usable = 0;
    struct gf_set nth = {0}, numa = {0}, package = {0};
    const struct gf_core *first = NULL;

    for (const struct gf_core *core = binding->cores; core < binding->cores + binding->core_count;
         core++) {
        struct gf_set cpus = gf_core_cpus(core);

        gf_set_intersect(&cpus, &binding->cpuset);
        if (!gf_set_is_empty(&cpus) && usable++ == rank)
            nth = cpus;
        if (!first && gf_set_overlaps(&cpus, &binding->own))
            first = core;
        if (first && core->numa == first->numa)
            gf_set_unite(&numa, &cpus);
        if (first && core->package == first->package)
            gf_set_unite(&package, &cpus);
    }
    return gf_set_equals(&binding->own, &nth) || gf_set_equals(&binding->own, &numa) ||
           gf_set_equals(&binding->own, &package);
}

/* Open MPI 4 passes its options on in variables; 5 leaves them only on mpirun's command line. */
static bool user_bound_mpirun(const struct gf_binding *binding)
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
    return binding->launcher_asked ||
           matches(getenv("OMPI_MCA_rmaps_base_mapping_policy"), ":pe=") ||
           matches(getenv("OMPI_COMMAND"), "(^|/)(taskset|numactl|hwloc-bind)$") ||
           !looks_like_mpirun_default(binding);
}

/* Counted as Slurm counts the job's. */
static int reachable_cpu_count(const struct gf_binding *binding)
{
    return whole_core_cpu_count(binding, &binding->cpuset, gf_slurm_threads_per_core());
}

/* Slurm says how many CPUs the job holds, but not which, unless it is all that can be reached. */
static bool job_holds_cpuset(const struct gf_binding *binding)
{
    int held = gf_allocation_cpu_count();

    return gf_set_count(&binding->cpuset) <= held || reachable_cpu_count(binding) <= held;
}

/* On other hosts mpirun's daemon is a step of the job, which may have been given only a part. */
static struct gf_set widen_mpirun(const struct gf_binding *binding)
{
    if (binding->launcher_is_daemon && job_holds_cpuset(binding))
        return binding->cpuset;
    return gf_set_is_empty(&binding->launcher) ? binding->own : binding->launcher;
}

/* Unites the masks of the step's ranks on this host, and says whether this rank still has its
 * own. A single mask stands for every rank. */
static bool read_step_masks(const struct gf_binding *binding, struct gf_set *step)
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
        gf_set_intersect(&mask, &binding->cpuset);
        if (place++ <= rank)
            has_own = gf_set_equals(&mask, &binding->own);
        gf_set_unite(step, &mask);
    }
    return has_own;
}

/* These settings act like --cpu-bind=cores or threads, although the user chose no CPUs. */
static bool slurm_binds_narrowly(void)
{
    const char *path = getenv("SLURM_CONF");
    GF_AUTO_FREE char *config = gf_read_text("%s", path ? path : "/etc/slurm/slurm.conf");

    return getenv("SLURM_HINT") || getenv("SLURM_THREADS_PER_CORE") ||
           matches(config, "^[^#]*(TaskPluginParam|CpuBind)=[^#]*"
                           "(core|thread|socket|ldom)");
}

/* Slurm writes "0x" only before masks of its own making, and by default they cover the step. */
static bool user_bound_srun(const struct gf_binding *binding)
{
    struct gf_set step;

    if (!matches(getenv("SLURM_CPU_BIND"), "mask_cpu:0x") || !read_step_masks(binding, &step))
        return true;
    return whole_core_cpu_count(binding, &step, GF_MAX_THREADS_PER_CORE) <
               gf_getenv_int("SLURM_CPUS_ON_NODE", 0) &&
           !slurm_binds_narrowly();
}

/* A step with only some of the job's cards may be one of several that run side by side. */
static bool step_holds_every_gpu(void)
{
    return gf_getenv_int("SLURM_GPUS_ON_NODE", GF_SET_SIZE) >= gf_allocation_gpu_count();
}

static struct gf_set widen_srun(const struct gf_binding *binding)
{
    struct gf_set step;

    read_step_masks(binding, &step);
    return job_holds_cpuset(binding) && step_holds_every_gpu() ? binding->cpuset : step;
}

bool gf_binding_is_users(const struct gf_binding *binding)
{
    return under_mpirun() ? user_bound_mpirun(binding) : !under_srun() || user_bound_srun(binding);
}

struct gf_set gf_binding_choose(const struct gf_binding *binding)
{
    if (gf_binding_is_users(binding))
        return binding->own;
    return under_mpirun() ? widen_mpirun(binding) : widen_srun(binding);
}

bool gf_binding_is_too_narrow(const struct gf_binding *binding)
{
    return under_srun() && !user_bound_srun(binding) && step_holds_every_gpu() &&
           reachable_cpu_count(binding) < gf_allocation_cpu_count();
}

static void bind_step_to(const struct gf_set *cpus, struct gf_env *env)
{
    GF_AUTO_BUFFER(option);

    gf_buffer_add_text(&option, "mask_cpu:");
    for (int word = GF_COUNT(cpus->words) - 1; word >= 0; word--)
        if (gf_set_next(cpus, word * 64) >= 0)
            gf_buffer_printf(&option, "%016llx", (unsigned long long)cpus->words[word]);
    gf_env_set(env, "SLURM_CPU_BIND", option.data);
}

void gf_binding_pass_on(const struct gf_binding *binding, struct gf_env *env)
{
    const char *type = getenv("SLURM_CPU_BIND_TYPE");
    struct gf_set step;
    bool unbound = matches(type, "^(none)?$");
    bool under_taskset = unbound ? !gf_set_equals(&binding->own, &binding->cpuset)
                                 : matches(type, "mask_cpu") && !read_step_masks(binding, &step);

    if (under_taskset)
        bind_step_to(&binding->own, env);
    if (under_taskset || gf_binding_is_users(binding))
        return;
    gf_env_unset_matching(env, "SLURM_CPU_BIND*");

    /* With a count of CPUs per task, the new step too would get only those. */
    gf_env_unset_matching(env, "@(S*_CPUS|SLURM_TRES)_PER_TASK");
}
