/* Lines that would not do what their author meant, and their valid neighbours. */
#include <unistd.h>

#include "taskfile.h"

/* Each case is a line and a part of its problem. */
static void all_refused(const char *const (*cases)[2], size_t count)
{
    for (size_t i = 0; i < count; i++)
        refused(cases[i][0], "t:1: ", cases[i][1]);
}

START_TEST(valid_lines_pass_unchanged)
{
    static const char *const lines[] = {
        "cd d && run",
        "cd d && run && cd ..",
        "cd d || exit 1; run",
        "cd d && mkdir x",
        "source env.sh; run",
        ". ./job.sh 3",
        "source job.sh > out",
        "module load cuda && run",
        "module list",
        "conda run -n e python x.py",
        "export A=1; echo $A",
        "export -p",
        "ulimit -n",
        "set | sort",
        "A=1 run",
        "A=1; exit 3",
        "exit 1",
        "exec run > log",
        "> empty",
        "eval \"run $A\"",
        "f() { run $1; }; f 1",
        "echo 'a &' \"b &\" c\\&",
        "a & b & wait",
        "server & client",
        "(daemon &)",
        "for i in 1 2; do run $i & done; wait",
        "if [[ -e a && $b =~ ^(x|y)$ ]]; then run; fi",
        "case $a in x) run;; *) :;; esac",
        "echo $(case a in a) echo b;; esac)",
        "a=(1 2); run \"${a[@]}\" <(b) <<< c",
        "[ -e a ] && run",
        "find . -exec run {} \\;",
        "echo srun CUDA_VISIBLE_DEVICES=0",
        "echo $CUDA_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES= run",
        "CUDA_VISIBLE_DEVICES=-1 run",
        "CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES%%,*} run",
        "MY_CUDA_VISIBLE_DEVICES=0 run",
        "docker run -e CUDA_VISIBLE_DEVICES=0 image",
        "srun --version",
        "command -v srun",
        "./srunner; mpirun -n 4 run",
        "echo '$LAUNCHER_JID' \\$DISBATCH_TASKID $LAUNCHER_OPTIONS",
        "LAUNCHER_JID=1; run $LAUNCHER_JID",
        "run ${LAUNCHER_JID:-$GPUFARM_TASK_ID}",
        "sh -c 'echo \"$1\"' - '$LAUNCHER_JID'",
    };

    for (size_t i = 0; i < GF_COUNT(lines); i++)
        ck_assert_str_eq(accepted(lines[i])->command, lines[i]);
    ck_assert_str_eq(accepted("(a & b) > out 2>&1 &")->command, "(a & b) > out 2>&1");
}

START_TEST(fixed_cards_and_steps_are_rewritten)
{
    static const char *const cases[][2] = {
        {"CUDA_VISIBLE_DEVICES=0 run a", "; write: run a\n"},
        {"A=1 ROCR_VISIBLE_DEVICES=\"1\" B=2 run", "write: A=1 B=2 run\n"},
        {"HIP_VISIBLE_DEVICES=$((i % 4)) run", "write: run\n"},
        {"cd d && nohup env CUDA_VISIBLE_DEVICES=3 run &", "write: cd d && nohup env run\n"},
        {"export CUDA_VISIBLE_DEVICES=2; run", "write: run\n"},
        {"(export CUDA_VISIBLE_DEVICES=2 && run)", "write: (run)\n"},
        {"export CUDA_VISIBLE_DEVICES=2", "remove the line"},
        {"CUDA_VISIBLE_DEVICES=0,1 run", "under '#GPUFARM task gpus=2' write: run\n"},
        {"mpirun -x CUDA_VISIBLE_DEVICES=0 run", "write: mpirun run\n"},
        {"APPTAINERENV_CUDA_VISIBLE_DEVICES=0 apptainer run i", "write: apptainer run i\n"},
        {"bash -lc 'CUDA_VISIBLE_DEVICES=0 run'", "write: run\n"},
        {"srun -n 1 -c 1 run -n 5", "; write: run -n 5\n"},
        {"CUDA_VISIBLE_DEVICES=0 srun -N1 -n1 --exclusive run > log 2>&1 & # first",
         "; write: run > log 2>&1\n"},
        {"time /usr/bin/srun --overlap run", "write: time run\n"},
        {"a; timeout 1h srun --gres=gpu:a100:2 -c8 run",
         "under '#GPUFARM task gpus=2 cores=8' write: a; timeout 1h run\n"},
        {"srun --ntasks 4 --gpus-per-task=1 run", "gpus=4' write: mpirun -n 4 run\n"},
        {"for i in 1 2; do srun run $i; done", "write: for i in 1 2; do run $i; done\n"},
    };

    all_refused(cases, GF_COUNT(cases));
}

START_TEST(set_up_lines_belong_in_the_job_script)
{
    static const char *const lines[] = {
        "module load cuda",
        "module purge; module load gcc 2>/dev/null",
        "ml cuda",
        "export RATE=0.1",
        "RATE=0.1",
        "NOW=$(date) LIST=(a b)",
        "cd \"$SLURM_SUBMIT_DIR\" || exit 1",
        "mkdir -p out && cd out",
        "source env.sh",
        ". /opt/setvars.sh intel64",
        "[ -f env.sh ] && . env.sh",
        "conda activate torch",
        "eval \"$(conda shell.bash hook)\"",
        "spack env activate e",
        "set -euo pipefail",
        "ulimit -s unlimited",
        "unset A",
        "exec > log 2>&1",
        "f() { run $1; }",
        "function f { run; }",
    };

    for (size_t i = 0; i < GF_COUNT(lines); i++)
        refused(lines[i], "t:1: ", "job script");
    refused("cd 'my runs'", "t:1: ", "#GPUFARM defaults dir='my runs'\n");
}

START_TEST(job_control_that_would_lose_work_is_refused)
{
    static const char *const cases[][2] = {
        {"a & b &", "write: a & b & wait\n"},
        {"for i in 1 2; do run $i & done", "& done; wait\n"},
        {"run 1 & pids+=($!)", "write: run 1\n"},
        {"wait $pid", "wait alone"},
        {"wait; run", "wait alone"},
        {"$ run 1", "write: run 1\n"},
        {"run\xc2\xa0--fast", "no-break"},
    };

    all_refused(cases, GF_COUNT(cases));
}

START_TEST(other_farms_files_get_their_equivalents)
{
    static const char *const cases[][2] = {
        {"#DISBATCH PREFIX cd out; ", "#GPUFARM defaults dir="},
        {"#DISBATCH BARRIER", "#GPUFARM barrier any\n"},
        {"#DISBATCH BARRIER CHECK", "#GPUFARM barrier\n"},
        {"#disbatch repeat 3 start 1 run", "--repeat"},
        {"#DISBATCH PERENGINE START run", "job script"},
        {"run > ${DISBATCH_TASKID_ZP}.log", "write: run > ${GPUFARM_TASK_ID}.log\n"},
        {"[@ out @] run", "dir=DIR"},
        {"[# 1, 3-5 #] run", "after=NAME"},
        {"[@ out @][# -1 #] run", "dir=DIR after=NAME"},
        {"run $LAUNCHER_JID \"$LAUNCHER_JID\"", "run $GPUFARM_TASK_ID \"$GPUFARM_TASK_ID\"\n"},
        {"bash -c 'run $LAUNCHER_TSK_ID'", "$GPUFARM_SLOT"},
        {"run $HQ_TASK_ID", "$GPUFARM_TASK_ID"},
    };

    all_refused(cases, GF_COUNT(cases));
}

START_TEST(bash_judges_the_syntax)
{
    static const char *const lines[] = {
        "touch \"b", "echo it's", "echo $(a", "echo `a",   "a &&",     "a | | b",
        "a && &",    "&",         "a >",      "done",      "echo (a)", "[[ a b ]]",
        "{ a",       "a;;",       "cat <<E",  "a; }; { b",
    };

    for (size_t i = 0; i < GF_COUNT(lines); i++) {
        char *text = gf_format("(a)\n{ a; }\n%s\n(b; c)\n", lines[i]);

        refused(text, "t:3: ", "not a whole command");
        free(text);
    }
}

START_TEST(split_commands_are_shown_whole)
{
    refused("a\nfor i in 1 2; do\n  run $i\ndone\nb\n",
            "t:2: ", "lines 2 to 4 as one: for i in 1 2; do run $i; done\n");
    refused("if a\nthen\n b $(c)\nelse\n d\nfi\n", "t:1: ", "if a; then b $(c); else d; fi\n");
    refused("a &&\n b |\n c\nd\n", "t:1: ", "a && b | c\n");
}

START_TEST(broken_lines_do_not_mend_each_other)
{
    static const char *const pairs[][2] = {
        {"echo \"a", "echo b\""}, {"{ a;", "b; }; }"},    {"(a", "b))"},
        {"echo $(a", "b)"},       {"cat <<E", "echo 'E"}, {"a; }; { b", "c); (d"},
    };

    for (size_t i = 0; i < GF_COUNT(pairs); i++) {
        char *text = gf_format("%s\n(x)\n%s\n", pairs[i][0], pairs[i][1]);

        start_afresh();
        ck_assert_int_eq(add(0, text), -1);
        expect_problem("t:1: ");
        expect_problem("t:3: ");
        free(text);
    }
}

START_TEST(checking_runs_nothing)
{
    char folder[] = "/tmp/gpufarm-unit-XXXXXX";

    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    setenv("BASH_ENV", "$(touch d)", 1);
    refused("(touch a)\necho $(touch b) > c\ntouch e; }; { :\n", "t:3: ", "not a whole command");
    ck_assert_int_eq(rmdir(folder), 0);
}

START_TEST(plain_files_need_no_bash)
{
    setenv("PATH", "/nowhere", 1);
    accepted("cd d1 && run $X \"a b\" > o1 2>&1 &\nwait\nA=1 b | c; d # e\n");
    refused("(a)", "t: ", "cannot start bash");
}

START_TEST(all_problems_come_at_once_in_order)
{
    struct gf_buffer text = {0};

    gf_buffer_add_text(&text, "#GPUFARM task after=x\necho '\033[2J\n");
    for (int i = 0; i < 1000; i++)
        gf_buffer_add_text(&text, "srun \033[2J\n");
    gf_buffer_add_text(&text, "cd d\n");
    start_afresh();
    ck_assert_int_eq(add(0, text.data), -1);
    ck_assert_uint_eq(problem_count(), 104);
    ck_assert_ptr_eq(strstr(problems.data, "t:1: unknown name"), problems.data);
    expect_problem("\nt:2: not a whole command");
    expect_problem("\nt:103: 900 more like the above, from this line on\nt:1003: 'cd d'");
    ck_assert_ptr_null(strchr(problems.data, '\033'));
    gf_buffer_free(&text);
}

UNIT_MAIN("taskfile_mistakes", valid_lines_pass_unchanged, fixed_cards_and_steps_are_rewritten,
          set_up_lines_belong_in_the_job_script, job_control_that_would_lose_work_is_refused,
          other_farms_files_get_their_equivalents, bash_judges_the_syntax,
          split_commands_are_shown_whole, broken_lines_do_not_mend_each_other,
          checking_runs_nothing, plain_files_need_no_bash, all_problems_come_at_once_in_order)
