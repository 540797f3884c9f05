/* The variables here are those that Slurm 22.05 and Open MPI 4.1 and 5.0 were seen to set. */
#include "gpufarm/batch/binding.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/batch/allocation.h"
#include "unit.h"

#define SRUN(masks)                                                                                \
    "SLURM_CPU_BIND_TYPE=mask_cpu: SLURM_CPU_BIND=quiet,mask_cpu:" masks                           \
    " SLURM_CPU_BIND_LIST=" masks " "
#define JOB(cpus, step_cpus) "SLURM_JOB_CPUS_PER_NODE=" #cpus " SLURM_CPUS_ON_NODE=" #step_cpus " "
#define MPIRUN "OMPI_COMM_WORLD_LOCAL_RANK=1 "

/* Replaces the environment with settings that are parted by spaces. */
static void set_variables(const char *settings)
{
    char *copy = gf_strdup(settings), *rest = copy;

    clearenv();
    setenv("SLURM_CONF", "/dev/null", 1);
    for (char *value; (value = strsep(&rest, " ")) && *value;) {
        const char *name = strsep(&value, "=");

        setenv(name, value, 1);
    }
    free(copy);
}

/* Two packages of four cores; core N has CPUs N and N + 8. */
static struct gf_binding facts_of(const char *settings, const char *own, const char *launcher)
{
    struct gf_binding facts = {.core_count = 8};

    for (int i = 0; i < facts.core_count; i++)
        facts.cores[i] = (struct gf_core){{i, i + 8}, 2, i / 4, i / 4};
    set_variables(settings);
    gf_set_parse("0-15", &facts.cpuset);
    gf_set_parse(own, &facts.own);
    gf_set_parse(launcher, &facts.launcher);
    return facts;
}

static void expect(struct gf_binding facts, const char *expected)
{
    struct gf_set chosen = gf_binding_choose(&facts);
    struct gf_buffer text = {0};

    gf_set_print(&chosen, &text);
    ck_assert_str_eq(text.data, expected);
    gf_buffer_free(&text);
}

START_TEST(sruns_own_binding_is_widened_to_what_the_job_holds)
{
    struct gf_binding confined = facts_of(SRUN("0x0101") JOB(8, 2), "0,8", "");

    gf_set_parse("0-3,8-11", &confined.cpuset);
    expect(confined, "0-3,8-11");
    ck_assert(!gf_binding_is_too_narrow(&confined));
    confined.cpuset = confined.own;
    ck_assert(gf_binding_is_too_narrow(&confined));
    expect(facts_of(SRUN("0x0101") JOB(16, 2), "0,8", ""), "0-15");
    expect(facts_of(SRUN("0x0101,0x0202") JOB(4, 4) "SLURM_LOCALID=1", "1,9", ""), "0-1,8-9");
    expect(facts_of(SRUN("0x0101") JOB(16, 2) "SLURM_JOB_GPUS=0,1 SLURM_GPUS_ON_NODE=1", "0,8", ""),
           "0,8");
}
END_TEST

START_TEST(a_job_without_multithreading_counts_one_cpu_a_core)
{
#define HINT "SLURM_HINT=nomultithread SLURM_THREADS_PER_CORE=1 "
    struct gf_binding confined = facts_of(SRUN("0x0001") JOB(4, 8) HINT, "0", "");

    gf_set_parse("0-3,8-11", &confined.cpuset);
    expect(confined, "0-3,8-11");
    ck_assert(!gf_binding_is_too_narrow(&confined));
    gf_set_parse("0-1,8-9", &confined.cpuset);
    ck_assert(gf_binding_is_too_narrow(&confined));
    expect(facts_of(SRUN("0x0001") JOB(8, 16) HINT, "0", ""), "0-15");
    expect(facts_of(SRUN("0x000F") JOB(4, 8) HINT, "0-3", ""), "0-3"); /* half of the host */
}
END_TEST

START_TEST(a_users_binding_under_srun_is_kept)
{
    expect(facts_of(SRUN("101,202") JOB(16, 16), "1,9", ""), "1,9");
    expect(facts_of(SRUN("0xFFFF") JOB(16, 16), "3", ""), "3");     /* taskset */
    expect(facts_of(SRUN("0x0101") JOB(16, 16), "0,8", ""), "0,8"); /* --cpu-bind=cores */
    expect(facts_of("SLURM_CPU_BIND_TYPE=map_cpu: " JOB(16, 16), "5", ""), "5");
    expect(facts_of(JOB(16, 16), "2-3", ""), "2-3");
}
END_TEST

START_TEST(mpiruns_own_binding_is_widened_to_mpiruns)
{
    expect(facts_of(MPIRUN, "1,9", "0-15"), "0-15");
    expect(facts_of(MPIRUN, "4-7,12-15", "0-15"), "0-15");
    expect(facts_of(MPIRUN, "1,9", "4-5"), "4-5");

    struct gf_binding remote = facts_of(MPIRUN JOB(16, 4), "1,9", "0-1,8-9");

    expect(remote, "0-1,8-9");
    remote.launcher_is_daemon = true;
    expect(remote, "0-15");
    set_variables(MPIRUN JOB(4, 4));
    expect(remote, "0-1,8-9");
}
END_TEST

START_TEST(a_users_binding_under_mpirun_is_kept)
{
    struct gf_binding asked = facts_of(MPIRUN, "1,9", "0-15");

    asked.launcher_asked = true;
    expect(asked, "1,9");
    expect(facts_of(MPIRUN "OMPI_MCA_hwloc_base_binding_policy=core", "1,9", "0-15"), "1,9");
    expect(facts_of(MPIRUN "OMPI_COMMAND=/usr/bin/taskset", "1,9", "0-15"), "1,9");
    expect(facts_of(MPIRUN, "2-3", "0-15"), "2-3");
}
END_TEST

static void expect_passed_on(struct gf_binding facts, const char *expected)
{
    struct gf_env env;

    gf_env_init(&env, environ);
    gf_binding_pass_on(&facts, &env);
    ck_assert_pstr_eq(gf_env_get(&env, "SLURM_CPU_BIND"), expected);
    gf_env_free(&env);
}

START_TEST(a_restart_inherits_only_the_users_binding)
{
    expect_passed_on(facts_of(SRUN("0x0101") JOB(16, 2), "0,8", ""), NULL);
    expect_passed_on(facts_of(SRUN("1,2") JOB(16, 16), "0", ""), "quiet,mask_cpu:1,2");
    expect_passed_on(facts_of(SRUN("0xFFFF") JOB(16, 16), "4-5", ""), "mask_cpu:0000000000000030");
}
END_TEST

START_TEST(a_jobs_cpus_and_memory_are_read_for_this_host)
{
#define HOSTS "SLURM_JOB_CPUS_PER_NODE=72(x2),36,48 SLURM_JOB_NUM_NODES=4 SLURM_STEP_ID=0 "
    set_variables(HOSTS "SLURM_STEP_NUM_NODES=4 SLURM_NODEID=1");
    ck_assert_int_eq(gf_allocation_cpu_count(), 72);
    set_variables(HOSTS "SLURM_STEP_NUM_NODES=4 SLURM_NODEID=3 SLURM_MEM_PER_CPU=2");
    ck_assert_int_eq(gf_allocation_cpu_count(), 48);
    ck_assert_int_eq(gf_allocation_memory_bytes(), 96 << 20);
    set_variables(HOSTS "SLURM_STEP_NUM_NODES=1 SLURM_NODEID=0");
    ck_assert_int_eq(gf_allocation_cpu_count(), 36);
}
END_TEST

UNIT_MAIN("binding", sruns_own_binding_is_widened_to_what_the_job_holds,
          a_job_without_multithreading_counts_one_cpu_a_core, a_users_binding_under_srun_is_kept,
          mpiruns_own_binding_is_widened_to_mpiruns, a_users_binding_under_mpirun_is_kept,
          a_restart_inherits_only_the_users_binding, a_jobs_cpus_and_memory_are_read_for_this_host)
