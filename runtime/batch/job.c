#include "gpufarm/batch/job.h"

#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"

/* Among the helpers, the folder of the srun, sbatch and scontrol that tasks find first. */
#define COMMANDS_FOLDER "slurm"

/* Patterns for the variables that a task does not inherit. */
static const char *const dropped[] = {
    /* These make a process a rank of the farm's own launch. */
    "GPUFARM_RELAUNCHED_BY=*", "OMPI_!(ALLOW_*|MCA_*|CC=*|CXX=*|FC=*)", "PMIX_!(MCA_*)", "PMI_*",
    "ORTE_*", "PRTE_LAUNCHED=*", "PALS_*", "ALPS_APP_*", "JSM_NAMESPACE_*",
    "MPI_LOCAL@(NRANKS|RANKID)=*", "MV2_COMM_WORLD_*", "HYDI_*", "TORCHELASTIC_RUN_ID=*",
    "OMPI_MCA_@(ess*|orte_*|pmix|initial_wdir|num_procs|mpi_oversubscribe)=*",
    "OMPI_MCA_shmem_RUNTIME_QUERY_hint=*",
    /* With a step's id, an Open MPI 4 program asks Slurm for its peers and aborts. */
    "SLURM_@(STEP_ID|STEPID|PMIX*|SRUN_COMM_*|PTY_*|TRES_PER_TASK)=*",
    /* These send a launcher to other hosts, or through the batch system. */
    "PBS_ENVIRONMENT=*", "?(I_MPI_)HYDRA_@(HOST_FILE|RMK|BOOTSTRAP*|LAUNCHER*)=*",
    "I_MPI_PMI?(_LIBRARY)=*",
    /* These choose CPUs by the host's numbers, and so the same ones for every task. Settings such
     * as OMP_PLACES=cores count within the task's own, and stay. */
    "SLURM_@(CPU|MEM)_BIND*", "@(OMPI|PRTE)_MCA_rmaps_*", "OMPI_MCA_hwloc_base_cpu_*",
    "PRTE_MCA_hwloc_default_cpu_*", "HYDRA_@(BINDING|MAPPING)=*", "I_MPI_PIN_PROCESSOR_LIST=*",
    "I_MPI_PIN_DOMAIN=\\[*", "I_MPI_PIN_RESPECT_CPUSET=*", "@(MV2|MVP)_CPU_MAPPING=*",
    "GOMP_CPU_AFFINITY=*", "OMP_PLACES=*([ !])[{0-9]*", "KMP_AFFINITY=*@(proclist|norespect)*",
    "MP_@(BIND|BLIST)=*", "JULIA_EXCLUSIVE=*"};

/* Some sites' containers give these to every rank. Without WORLD_SIZE, RANK is the user's own. */
static const char torch_ranks[] = "@(?(LOCAL_|NODE_|GROUP_)RANK|?(LOCAL_)WORLD_SIZE)=*";

/* A task's own MPI launcher ignores the batch system, and stays where it is. OMPI_ speaks to
 * Open MPI 4, PRTE_ to later ones, HYDRA_ to MPICH, I_MPI_ to Intel's, MV2_ and MVP_ to MVAPICH. */
static const char *const local_launch[][2] = {
    {"OMPI_MCA_ras", "^slurm,lsf,gridengine"},
    {"PRTE_MCA_ras", "^slurm,lsf,gridengine,flux"},
    {"HYDRA_RMK", "user"},
    {"HYDRA_LAUNCHER", "fork"},
    {"I_MPI_HYDRA_BOOTSTRAP", "fork"},
    {"MV2_ENABLE_AFFINITY", "0"},
    {"MVP_ENABLE_AFFINITY", "0"},
};

/* Open MPI starts any number of ranks, unbound. Unlike the above, these are also passed into clean
 * containers, which triples what they add to the start of every task. */
static const char *const unbound_launch[][2] = {
    {"OMPI_MCA_hwloc_base_binding_policy", "none"},
    {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
    {"PRTE_MCA_hwloc_default_binding_policy", "none"},
    {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
    {"MASTER_ADDR", "127.0.0.1"},
};

/* How many ranks mpirun starts when it is given no number. */
static const char *const default_slots[] = {"OMPI_MCA_orte_set_default_slots",
                                            "PRTE_MCA_prte_set_default_slots"};

/* mpirun's --bind-to counts from the host's first core, whatever its own binding. Without the
 * component that applies the result, ranks inherit the task's cores. */
static const char *const binders[] = {"OMPI_MCA_rtc", "PRTE_MCA_rtc"};

/* The name, and what precedes the port. PET_ variables are defaults for torchrun's options.
 * Accelerate overrides the master port with 29500, but the endpoint takes precedence. */
static const char *const ports[][2] = {{"MASTER_PORT", ""},
                                       {"PET_MASTER_PORT", ""},
                                       {"PET_RDZV_ENDPOINT", "127.0.0.1:"},
                                       {"JAX_COORDINATOR_PORT", ""}};

/* Slurm's own srun would wait for ever for the farm's CPUs, or run on other tasks' cards. It reads
 * this variable as a number, and so stops at once and prints the text. */
static const char *const srun_guard[] = {
    "SLURM_THREADS", "in a gpufarm task, call srun without a path and keep the start of PATH"};

static void set_matching_int(struct gf_env *env, const char *pattern, int value)
{
    char text[16];

    snprintf(text, sizeof text, "%d", value);
    gf_env_set_matching(env, pattern, text);
}

static void export_host(struct gf_env *env, const char *name)
{
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, sizeof host - 1);
    gf_env_set(env, name, host);
}

static void enter_slurm_job(struct gf_env *env)
{
    const char *path = gf_env_get(env, "PATH");
    GF_AUTO_FREE char *folder = gf_helper_path(COMMANDS_FOLDER);
    GF_AUTO_FREE char *longer = gf_format("%s:%s", folder, path ? path : "/usr/bin:/bin");

    gf_env_set(env, "PATH", longer);
    gf_env_set(env, srun_guard[0], srun_guard[1]);
    gf_env_set(env, "GPUFARM_JOB_ID", gf_env_get(env, "SLURM_JOB_ID"));
    gf_env_set(env, "GPUFARM_JOB_NAME", gf_env_get(env, "SLURM_JOB_NAME"));

    /* Under any other name, Lightning takes the job for one training: it starts no ranks, names
     * its folder by the job's id, resumes from any checkpoint of the job, and requeues it. */
    gf_env_set(env, "SLURM_JOB_NAME", "bash");
    export_host(env, "SLURM_JOB_NODELIST");
    export_host(env, "SLURM_NODELIST");
}

bool gf_job_is_slurm_task(const struct gf_env *env)
{
    return gf_same_text(gf_env_get(env, "GPUFARM_JOB_ID"), gf_env_get(env, "SLURM_JOB_ID"));
}

void gf_job_enter(struct gf_env *env)
{
    for (size_t i = 0; i < GF_COUNT(dropped); i++)
        gf_env_unset_matching(env, dropped[i]);
    if (gf_env_get(env, "WORLD_SIZE"))
        gf_env_unset_matching(env, torch_ranks);
    gf_env_set_matching(env, "SLURM_@(PROCID|LOCALID|NODEID|GTIDS)", "0");
    gf_env_set_matching(env, "SLURM_@(NTASKS|NPROCS|STEP_NUM_TASKS|?(N|STEP_)TASKS_PER_NODE)", "1");
    gf_env_set_matching(env, "SLURM_@(NNODES|@(JOB|STEP)_NUM_NODES)", "1");
    gf_env_set_matching(env, "SLURM_LAUNCH_NODE_IPADDR", "127.0.0.1");
    for (size_t i = 0; i < GF_COUNT(local_launch); i++)
        gf_env_set(env, local_launch[i][0], local_launch[i][1]);
    for (size_t i = 0; i < GF_COUNT(unbound_launch); i++)
        gf_env_export(env, unbound_launch[i][0], unbound_launch[i][1]);
    if (gf_env_get(env, "SLURM_JOB_ID") && !gf_job_is_slurm_task(env))
        enter_slurm_job(env);
}

static void export_slurm_share(struct gf_env *env, const struct gf_job_share *share)
{
    const char *amd = gf_env_get(env, "ROCR_VISIBLE_DEVICES");

    gf_env_set_matching(env, "SLURM_@(JOB|STEP)_GPUS",
                        amd && *amd ? amd : gf_env_get(env, "CUDA_VISIBLE_DEVICES"));
    set_matching_int(env, "SLURM_GPUS?(_PER_NODE|_PER_TASK)", share->cards);
    set_matching_int(env, "SLURM_@(CPUS_ON_NODE|JOB_CPUS_PER_NODE)", share->cpus);
    gf_env_export_int(env, "SLURM_GPUS_ON_NODE", share->cards);

    /* This makes JAX's distributed.initialize() take the process for a rank, with one card. */
    if (share->cards > 1)
        gf_env_unset(env, "SLURM_STEP_NODELIST");
    else
        export_host(env, "SLURM_STEP_NODELIST");
}

void gf_job_export_share(struct gf_env *env, const struct gf_job_share *share)
{
    gf_env_export_int(env, "SLURM_CPUS_PER_TASK", share->threads);
    if (!gf_env_get(env, "OMP_NUM_THREADS"))
        gf_env_export_int(env, "OMP_NUM_THREADS", share->threads);
    for (size_t i = 0; i < GF_COUNT(default_slots); i++)
        gf_env_export_int(env, default_slots[i], share->cores);
    for (size_t i = 0; i < GF_COUNT(binders) && share->cpus < sysconf(_SC_NPROCESSORS_ONLN); i++)
        gf_env_export(env, binders[i], "^hwloc");
    if (gf_job_is_slurm_task(env))
        export_slurm_share(env, share);
}

void gf_job_export_port(struct gf_env *env, int port)
{
    for (size_t i = 0; i < GF_COUNT(ports); i++) {
        GF_AUTO_FREE char *value = gf_format("%s%d", ports[i][1], port);

        gf_env_export(env, ports[i][0], value);
    }
}

bool gf_job_is_port_variable(const char *entry)
{
    for (size_t i = 0; i < GF_COUNT(ports); i++)
        if (gf_starts_with(entry, ports[i][0]) && entry[strlen(ports[i][0])] == '=')
            return true;
    return false;
}

void gf_job_export_rank(struct gf_env *env, int rank, int ranks)
{
    static const char *const counts[] = {"SLURM_NTASKS",
                                         "SLURM_NPROCS",
                                         "SLURM_NTASKS_PER_NODE",
                                         "SLURM_STEP_NUM_TASKS",
                                         "SLURM_STEP_TASKS_PER_NODE",
                                         "SLURM_TASKS_PER_NODE"};

    gf_env_export_int(env, "SLURM_PROCID", rank);
    gf_env_export_int(env, "SLURM_LOCALID", rank);
    for (size_t i = 0; i < GF_COUNT(counts); i++)
        gf_env_export_int(env, counts[i], ranks);
    if (ranks == 1)
        return;
    export_host(env, "SLURM_STEP_NODELIST");

    /* Lightning ignores Slurm's ranks in a task, and each would start all the others again. */
    gf_env_export_int(env, "RANK", rank);
    gf_env_export_int(env, "LOCAL_RANK", rank);
    gf_env_export_int(env, "WORLD_SIZE", ranks);
    gf_env_export_int(env, "LOCAL_WORLD_SIZE", ranks);
}

static void remove_commands_from_path(struct gf_env *env)
{
    GF_AUTO_FREE char *path = gf_strdup_or_null(gf_env_get(env, "PATH"));
    GF_AUTO_BUFFER(kept);

    for (char *rest = path, *folder; (folder = strsep(&rest, ":"));)
        if (fnmatch("*/libexec/gpufarm/" COMMANDS_FOLDER "*(/)", folder, FNM_EXTMATCH) != 0)
            gf_buffer_printf(&kept, ":%s", folder);
    gf_env_set(env, "PATH", kept.length ? kept.data + 1 : NULL);
}

/* A value that the task has changed is its own, and stays. */
static void take_back(struct gf_env *env, const char *const (*settings)[2], size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (gf_same_text(gf_env_get(env, settings[i][0]), settings[i][1]))
            gf_env_export(env, settings[i][0], NULL);
}

_Noreturn void gf_job_exec_real(const char *name, char *const *argv, struct gf_env *env)
{
    remove_commands_from_path(env);
    take_back(env, local_launch, GF_COUNT(local_launch));
    take_back(env, unbound_launch, GF_COUNT(unbound_launch));
    for (size_t i = 0; i < GF_COUNT(default_slots); i++)
        gf_env_export(env, default_slots[i], NULL);
    for (size_t i = 0; i < GF_COUNT(binders); i++)
        gf_env_export(env, binders[i], NULL);
    gf_env_unset_matching(env, "?(*ENV_)PET_@(MASTER_PORT|RDZV_ENDPOINT)");
    if (gf_job_is_slurm_task(env))
        gf_env_set(env, "SLURM_JOB_NAME", gf_env_get(env, "GPUFARM_JOB_NAME"));
    gf_env_unset_matching(env, "GPUFARM_JOB_*");
    gf_env_unset(env, srun_guard[0]);
    gf_exec(name, argv, env);
}

static const char *temporary_folder(const struct gf_env *env)
{
    static const char *const open_mpis_order[] = {"TMPDIR", "TEMP", "TMP"};

    for (size_t i = 0; i < GF_COUNT(open_mpis_order); i++)
        if (gf_env_get(env, open_mpis_order[i]))
            return gf_env_get(env, open_mpis_order[i]);
    return "/tmp";
}

/* All of a user's Open MPI 4 programs on a host share one temporary folder, and each removes it if
 * it is empty. A task that is starting at that moment fails. An entry of ours keeps it in place.
 * Naming another folder in the environment would break tasks whose container cannot see it.
 * Failure is no error: most tasks are not MPI programs, and those that are will say why. */
char *gf_anchor_create(const struct gf_env *env)
{
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, sizeof host - 1);
    host[strcspn(host, ".")] = '\0';

    GF_AUTO_FREE char *shared = gf_format("%s/ompi.%s.%u", temporary_folder(env), host, geteuid());
    char *anchor = gf_format("%s/gpufarm.%d", shared, getpid());

    mkdir(shared, S_IRWXU);
    mkdir(anchor, S_IRWXU); /* Open MPI would delete a plain file */
    return anchor;
}

void gf_anchor_remove(char *anchor)
{
    rmdir(anchor);
    rmdir(dirname(anchor));
    free(anchor);
}
