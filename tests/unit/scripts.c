#include "gpufarm/tasks/scripts.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "unit.h"

static struct gf_buffer paths;

static const char *named(const char *command, const char *dir)
{
    gf_buffer_clear(&paths);
    gf_scripts_named(command, dir, &paths);
    return gf_buffer_text(&paths);
}

static void check_lines(const char *const (*cases)[2], size_t count)
{
    for (size_t i = 0; i < count; i++)
        ck_assert_msg(strcmp(named(cases[i][0], NULL), cases[i][1]) == 0, "%s names %s",
                      cases[i][0], gf_buffer_text(&paths));
}

START_TEST(programs_and_scripts_are_found)
{
    static const char *const cases[][2] = {
        {"A=1 ./solver mesh.dat > out", "solver\n"},
        {"/venv/bin/python3.11 -u -W ignore 'my train.py' other.py", "my train.py\n"},
        {"python -m pkg.fit x.py", "pkg/fit.py\npkg/fit/__main__.py\n"},
        {"bash -euo pipefail run.sh", "run.sh\n"},
        {"Rscript --vanilla fit.R data.csv", "fit.R\n"},
        {"julia -t 4 --project=. sim.jl", "sim.jl\n"},
        {"torchrun --nproc-per-node 4 train.py", "train.py\n"},
        {"python -m torch.distributed.run --nnodes 1 train.py", "train.py\n"},
        {"timeout 1h mpirun -n 4 --hostfile ./hosts /home/me/solver", "/home/me/solver\n"},
        {"cd d && ./a; cd ../e && python b.py", "d/a\nd/../e/b.py\n"},
        {"mkdir -p out && python prep.py && ./solver", "prep.py\nsolver\n"},
    };

    check_lines(cases, GF_COUNT(cases));
    ck_assert_str_eq(named("./a; /b", "runs/1"), "runs/1/a\n/b\n");
}
END_TEST

START_TEST(data_system_programs_and_what_the_line_makes_are_left_out)
{
    static const char *const cases[][2] = {
        {"/usr/bin/gzip ./data", ""},
        {"python -c 'print(1)' data.txt", ""},
        {"bash -c ./x", ""},
        {"python $SCRIPT data.txt", ""},
        {"nvcc a.cu -o a && ./a", ""},
        {"make && ./solver", ""},
        {"bash build.sh && ./solver", "build.sh\n"},
        {"sed s/N/1/ in.py > job.py; python job.py", ""},
        {"cd $D && ./a", ""},
        {"(cd d && ./a); ./b", "d/a\n"},
        {"env -C d ./a", ""},
    };

    check_lines(cases, GF_COUNT(cases));
}
END_TEST

START_TEST(files_are_found_with_what_the_line_says_of_them)
{
    static const char *const cases[][2] = {
        {"solve --config=a.yaml < b > c 2>> d", "2a.yaml\n1b\n5c\n6d\n"},
        {"solve --out x u.dat --lr 0.1 -n 4", "4x\n3u.dat\n"},
        {"cd $D && cat ${D}.txt ${E:-e}/*.csv $UNSET/x", "1d/d.txt\n1d/e/*.csv\n"},
        {"C=c.ini; solve $C", "2c.ini\n2c.ini\n"},
        {"solve --resume in.ckpt a,b", "3in.ckpt\n3a,b\n3a\n3b\n"},
        {"make && solve < a", "3a\n"},
        {"bash -c 'cp a b' $(cat c)", "1a\n4b\n1c\n"},
        {"solve | tee -a log", "6log\n"},
        {"echo a.txt; sleep 1; rm -f b 2>&1 > /dev/null", ""},
    };
    GF_AUTO_ENV(env, ((char *[]){"D=d", NULL}));

    for (size_t i = 0; i < GF_COUNT(cases); i++) {
        gf_buffer_clear(&paths);
        gf_files_named(cases[i][0], NULL, &env, &paths);
        ck_assert_msg(strcmp(gf_buffer_text(&paths), cases[i][1]) == 0, "%s names %s", cases[i][0],
                      gf_buffer_text(&paths));
    }
}
END_TEST

UNIT_MAIN("scripts", programs_and_scripts_are_found,
          data_system_programs_and_what_the_line_makes_are_left_out,
          files_are_found_with_what_the_line_says_of_them)
