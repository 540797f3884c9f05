/* Tasks' environment: the farm's own, less what would make a task believe that it is a rank. */
#include <stdlib.h>
#include <string.h>

#include "gpufarm/text.h"
#include "state.h"

static const char *const launchers_variables[] = {
    "GPUFARM_RELAUNCHED_BY", "PMI_*", "ORTE_*", "PRTE_LAUNCHED", "PRTE_MCA_rmaps_*", "SLURM_PMIX*",
    "SLURM_CPU_BIND*", "SLURM_MEM_BIND*", "SLURM_TRES_PER_TASK", "OMPI_MCA_ess*", "OMPI_MCA_orte_*",
    "OMPI_MCA_pmix", "OMPI_MCA_initial_wdir", "OMPI_MCA_num_procs", "OMPI_MCA_mpi_oversubscribe",
    "OMPI_MCA_shmem_RUNTIME_QUERY_hint", "OMPI_MCA_rmaps_*", "OMPI_MCA_hwloc_base_cpu_*",
    /* With these, a task's mpirun would spread over the whole job. SLURM_JOB_ID stays. */
    "SLURM_JOBID", "SLURM_NODELIST", "PBS_ENVIRONMENT"};

static const char *const users_mpi_prefixes[] = {"OMPI_ALLOW_", "OMPI_MCA_", "PMIX_MCA_",
                                                 "OMPI_CC=",    "OMPI_CXX=", "OMPI_FC="};

static const char *const slurm_ranks[] = {"SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID",
                                          "SLURM_GTIDS"};

static const char *const slurm_counts[] = {
    "SLURM_NTASKS",         "SLURM_NPROCS",         "SLURM_NTASKS_PER_NODE",
    "SLURM_TASKS_PER_NODE", "SLURM_NNODES",         "SLURM_JOB_NUM_NODES",
    "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES", "SLURM_STEP_TASKS_PER_NODE"};

/* A task's own mpirun, of Open MPI 4 or 5, keeps to the task's cores however few they are. */
static const char *const nested_launch[][2] = {
    {"OMPI_MCA_hwloc_base_binding_policy", "none"},
    {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
    {"PRTE_MCA_hwloc_default_binding_policy", "none"},
    {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
    {"MASTER_ADDR", "127.0.0.1"},
};

static const char *const hosts_own_variables[] = {"SLURM*",     "PBS_*", "LSB_*",    "SSH_*",
                                                  "XDG_*",      "HOST",  "HOSTNAME", "DISPLAY",
                                                  "KRB5CCNAME", "TMPDIR"};

static bool is_rank_wiring(const char *entry)
{
    for (size_t i = 0; i < GF_COUNT(users_mpi_prefixes); i++)
        if (gf_starts_with(entry, users_mpi_prefixes[i]))
            return false;
    return gf_starts_with(entry, "OMPI_") || gf_starts_with(entry, "PMIX_");
}

static void overwrite(struct gf_env *env, const char *const *names, size_t count, const char *value)
{
    for (size_t i = 0; i < count; i++)
        if (gf_env_get(env, names[i]))
            gf_env_set(env, names[i], value);
}

void gf_environment_init(struct gf_env *env, char *const *inherited)
{
    GF_ARRAY(char *) kept = {0};

    for (; *inherited; inherited++)
        if (!is_rank_wiring(*inherited))
            GF_PUSH(kept, *inherited);
    GF_PUSH(kept, NULL);
    gf_env_init(env, kept.items);
    free(kept.items);

    for (size_t i = 0; i < GF_COUNT(launchers_variables); i++)
        gf_env_unset_matching(env, launchers_variables[i]);
    overwrite(env, slurm_ranks, GF_COUNT(slurm_ranks), "0");
    overwrite(env, slurm_counts, GF_COUNT(slurm_counts), "1");
    for (size_t i = 0; i < GF_COUNT(nested_launch); i++)
        gf_env_export(env, nested_launch[i][0], nested_launch[i][1]);
}

/* mpirun gives other hosts a login environment, in which the same line could do other work. */
void gf_environment_adopt(struct gf_env *env, const struct gf_message *message)
{
    struct gf_env sent, masters;

    gf_env_unpack(&sent, message->body, message->body_size);
    gf_environment_init(&masters, sent.entries.items);
    for (size_t i = 0; i < GF_COUNT(hosts_own_variables); i++)
        gf_env_unset_matching(&masters, hosts_own_variables[i]);
    gf_env_merge(env, &masters);
    gf_env_free(&masters);
    gf_env_free(&sent);
}

static void expose_cards(struct place *place, const struct gf_agent *agent)
{
    struct gf_set slots;
    int chosen[GF_MAX_DEVICES], count = 0;

    gf_set_parse(place->slots, &slots);
    if (agent->devices->count) {
        GF_EACH (slot, &slots) {
            chosen[count] = agent->welcome->devices[slot];
            gf_set_add(&place->devices, chosen[count++]);
        }
    }
    gf_devices_expose(agent->devices, chosen, count, &place->env);
    gf_env_export_int(&place->env, "GPUFARM_GPUS", count);
}

void gf_place_init(struct place *place, const struct gf_agent *agent,
                   const struct gf_message *message)
{
    const struct gf_order *order = message->body;
    const char *users_threads = gf_env_get(&agent->env, "OMP_NUM_THREADS");

    *place = (struct place){.slot = order->slot,
                            .cores = order->cores,
                            .threads = order->threads,
                            .slots = gf_strdup(message->texts[GF_ORDER_SLOTS]),
                            .cpus = gf_strdup(message->texts[GF_ORDER_CPUS]),
                            .numa_nodes = gf_strdup(message->texts[GF_ORDER_NUMA_NODES])};
    gf_env_init(&place->env, agent->env.entries.items);
    expose_cards(place, agent);
    gf_env_export_int(&place->env, "GPUFARM_SLOT", place->slot);
    gf_env_export_int(&place->env, "GPUFARM_CORES", place->cores);
    gf_env_export_int(&place->env, "SLURM_CPUS_PER_TASK", place->threads);
    if (!users_threads)
        gf_env_export_int(&place->env, "OMP_NUM_THREADS", place->threads);
}

bool gf_place_matches(const struct place *place, const struct gf_message *message)
{
    const struct gf_order *order = message->body;

    return place->slots && place->slot == order->slot && place->threads == order->threads &&
           strcmp(place->slots, message->texts[GF_ORDER_SLOTS]) == 0 &&
           strcmp(place->cpus, message->texts[GF_ORDER_CPUS]) == 0;
}

void gf_place_free(struct place *place)
{
    free(place->slots);
    free(place->cpus);
    free(place->numa_nodes);
    gf_env_free(&place->env);
}
