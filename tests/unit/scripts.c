#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/tasks/scripts.h"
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

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");

    fputs(text, file);
    fclose(file);
}

START_TEST(only_a_change_of_content_is_a_change)
{
    struct gf_script_cache *cache = gf_script_cache_create();
    struct gf_buffer recorded = {0}, current = {0}, changed = {0};
    char path[] = "/tmp/gpufarm-script-XXXXXX";

    close(mkstemp(path));
    write_file(path, "one");
    gf_buffer_printf(&paths, "/tmp\n%s\n%s.missing\n", path, path);
    gf_scripts_hash(cache, paths.data, &recorded);
    ck_assert_int_eq(recorded.length, 16 + 1 + strlen(path) + 1);

    write_file(path, "one");
    ck_assert(!gf_scripts_compare(cache, recorded.data, &current, &changed));
    write_file(path, "two");
    ck_assert(gf_scripts_compare(cache, recorded.data, &current, &changed));
    ck_assert_str_eq(changed.data, recorded.data + 17);

    unlink(path);
    gf_buffer_clear(&current);
    ck_assert(!gf_scripts_compare(cache, recorded.data, &current, &changed));
    ck_assert_str_eq(current.data, recorded.data);
    gf_buffer_free(&recorded);
    gf_buffer_free(&current);
    gf_buffer_free(&changed);
    gf_script_cache_destroy(cache);
}
END_TEST

UNIT_MAIN("scripts", programs_and_scripts_are_found,
          data_system_programs_and_what_the_line_makes_are_left_out,
          only_a_change_of_content_is_a_change)
