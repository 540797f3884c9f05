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
        "run 1 & sleep 1",
        "nohup run & echo $! > pid",
        "tmux new-session -d run",
        "LAUNCHER_JID=1 bash -c 'run $LAUNCHER_JID'",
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
        {"bash -lc 'CUDA_VISIBLE_DEVICES=0 run'", "write: bash -lc 'run'\n"},
        {"if a; then export CUDA_VISIBLE_DEVICES=1; fi; run", "write: if a; then true; fi; run\n"},
        {"export CUDA_VISIBLE_DEVICES=0,1", "write: #GPUFARM defaults gpus=2\n"},
        {"srun -N 2 -n 8 run", "cannot span 2 nodes, so move the line to the job script"},
        {"srun -t 1-12 --mem-per-cpu 4G --gres=tmp:9 run", "task timeout=1-12:00:00' write: run\n"},
        {"srun -t30 --gpus-per-node 2 run", "task gpus=2 timeout=30m' write: run\n"},
        {"srun --export=ALL,A=1,CUDA_VISIBLE_DEVICES=0 run", "write: env A=1 run\n"},
        {"deepspeed --num_gpus 2 a.py --include x",
         "gpus=2' write: deepspeed --master_port $MASTER_PORT a.py --include x\n"},
        {"deepspeed --include=localhost:3 --master_port 1 a.py",
         "; write: deepspeed --master_port 1 a.py\n"},
        {"srun -n $N run", "write: mpirun -n $N run\n"},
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

        "mkdir -p out && cd out",
        "source env.sh",
        ". /opt/setvars.sh intel64",
        "[ -f env.sh ] && . env.sh",
        "conda activate torch",
        "eval \"$(conda shell.bash hook)\"",
        "spack env activate e",

        "ulimit -s unlimited",
        "unset A",

        "f() { run $1; }",
        "function f { run; }",
    };

    for (size_t i = 0; i < GF_COUNT(lines); i++)
        refused(lines[i], "t:1: ", "job script");
    refused("cd 'my runs'", "t:1: ", "#GPUFARM defaults dir='my runs'\n");
}

START_TEST(what_tasks_do_not_inherit_is_kept_out_of_the_job_script)
{
    static const char *const cases[][2] = {
        {"NOW=$(date) LIST=(a b)", "write: NOW=$(date) LIST=(a b); COMMAND\n"},
        {"cd \"$DIR\" || exit 1", "write: cd \"$DIR\" || exit 1 && COMMAND\n"},
        {"set -euo pipefail;", "write: set -euo pipefail; COMMAND\n"},
        {"export OUT=r$GPUFARM_TASK_ID", "_ID; COMMAND\n"},
        {"set -o pipefail", "remove the line"},
        {"exec > log 2>&1", "remove the line"},
        {"pids+=($!)", "remove the line"},
        {"alias a=b", "write the command out"},
        {"cd -", "dir=DIR"},
        {"cd /a/b/../c/./", "dir=/a/c\n"},
        {"cd ../..", "dir=../..\n"},
        {"cd .", "dir=.\n"},
    };

    for (size_t i = 0; i < GF_COUNT(cases); i++) {
        refused(cases[i][0], "t:1: ", cases[i][1]);
        ck_assert_ptr_null(strstr(problems.data, "job script"));
    }
}

START_TEST(pasted_characters_are_refused_outside_quotes)
{
    static const char *const cases[][2] = {
        {"run a\u00a0b 'c\u00a0'",
         "a no-break space outside quotes would be read as a letter; write: run a b 'c\u00a0'\n"},
        {"run a\xa0-b", "write: run a -b\n"},
        {"\u00a0", "remove the line"},
        {"run \u200ba\u3000b\u00ad", "write: run a b\n"},
        {"\033[32m# note\033[0m", "colour code"},
        {"run \033[1;33m'\033[33ma'\033(B\033[m # it's", "write: run 'a'\n"},
        {"run \u2013lr \u22121 \u2013v", "write: run --lr -1 -v\n"},
        {"run --name=\u201ca b\u201d \u2018c\u2019", "write: run --name=\"a b\" 'c'\n"},
        {"run a\rb\n", "control character"},
        {"#GPUFARM\u00a0task gpus=2\nrun", "write: #GPUFARM task gpus=2\n"},
        {"#GPUFARM task tag.a=1\u00a0gpus=2\nrun", "write: #GPUFARM task tag.a=1 gpus=2\n"},
    };

    all_refused(cases, GF_COUNT(cases));
    accepted("run 'a\u00a0b' \"\033[1m\" $'\\'\u00a0' l\u2019a a\u2013b \u00e0 # \u201c\u00a0");
    accepted("# gpufarm\u00a0runs these\nrun");
}

START_TEST(an_earlier_addition_is_not_checked_again)
{
    start_afresh();
    ck_assert_int_eq(gf_taskfile_restore(file, 1, "t", "run a\u00a0b &\n", NULL, &problems), 0);
    ck_assert_str_eq(list->tasks.items->command, "run a\u00a0b");
}

static const char *doubt_about(const char *text)
{
    const struct gf_task *task = accepted(text);

    return gf_task_doubt(task, &problems) ? problems.data : "";
}

START_TEST(cards_that_a_task_lacks_are_pointed_out)
{
    static const char *const cases[][2] = {
        {"run --device cuda:1", "; write: run --device cuda:0"},
        {"run --gpu 2 --seed 3", "; write: run --gpu 0 --seed 3"},
        {"gmx mdrun -gpu_id 1", "; write: gmx mdrun -gpu_id 0"},
        {"run trainer.devices=[3]", "; write: run trainer.devices=[0]"},
        {"run --gpu $((GPUFARM_SLOT % 4)) a", "; write: run --gpu 0 a"},
        {"run --gpu-ids 2,3", "gpus=2' write: run --gpu-ids 0,1"},
        {"sh -c 'run a=cuda:0 b=cuda:3'", "gpus=2' write: sh -c 'run a=cuda:0 b=cuda:1'"},
        {"torchrun --nproc_per_node=4 a.py", "gpus=4' write: torchrun --nproc_per_node=4 a.py"},
        {"deepspeed a.py", "write: deepspeed --master_port $MASTER_PORT a.py"},
        {"accelerate launch --num_processes 2 a.py", "gpus=2' write"},
        {"#GPUFARM task gpus=0\nrun --device cuda:0", "gpus=1' write"},
    };
    static const char *const sound[] = {
        "run --gpu 0 --device cuda:0 --gpus 1 --gpu-mem 4 --gpu -1 --device cpu gpu 2",
        "run --deepspeed ds.json",
        "apptainer exec docker://nvidia/cuda:12.2.0 run",
        "#GPUFARM task gpus=2\ntorchrun --nproc-per-node 2 a.py --device cuda:1",
        "#GPUFARM task gpus=0\ntorchrun --nproc-per-node 2 a.py",
    };

    for (size_t i = 0; i < GF_COUNT(cases); i++)
        ck_assert_msg(strstr(doubt_about(cases[i][0]), cases[i][1]), "%s gives: %s", cases[i][0],
                      gf_buffer_text(&problems));
    for (size_t i = 0; i < GF_COUNT(sound); i++)
        ck_assert_str_eq(doubt_about(sound[i]), "");
}

START_TEST(job_control_that_would_lose_work_is_refused)
{
    static const char *const cases[][2] = {
        {"a & b &", "prints: echo \"a\"; echo \"b\";\n"},
        {"cd d; a & b &", "give each a line of its own"},
        {"for i in 1 2; do run $i & done", "prints: for i in 1 2; do echo \"run $i\"; done\n"},
        {"for i in 1 2; do run $i & other; done", "give each a line of its own"},
        {"run 1 & pids+=($!)", "write: run 1\n"},
        {"bash -c 'srun a & srun b & wait'", "give each a line of its own"},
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
        {"bash -c 'run $LAUNCHER_TSK_ID'", "write: bash -c 'run $GPUFARM_TASK_ID'\n"},
        {"run $((PARALLEL_SEQ - 1)) $PARALLEL_JOBSLOT",
         "run $((GPUFARM_TASK_ID - 1)) $GPUFARM_TASK_ID\n"},
        {"run --device cuda:$((PARALLEL_JOBSLOT-1)) --gpu ${LAUNCHER_TSK_ID}",
         "run --device cuda:0 --gpu 0\n"},
        {"run ${SLURM_JOB_NAME:-a}", "write: run ${GPUFARM_JOB_NAME:-a}\n"},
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
          what_tasks_do_not_inherit_is_kept_out_of_the_job_script,
          pasted_characters_are_refused_outside_quotes, an_earlier_addition_is_not_checked_again,
          cards_that_a_task_lacks_are_pointed_out, checking_runs_nothing, plain_files_need_no_bash,
          all_problems_come_at_once_in_order)
