/* Lines, directives, dependencies and limits. */
#include <stdio.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "taskfile.h"

static struct gf_buffer text;

/* 'expected' has the commands with | after each. */
static void expect_commands(const char *content, const char *expected)
{
    struct gf_buffer found = {0};

    accepted(content);
    for (size_t i = 0; i < list->tasks.count; i++) {
        const char *command = list->tasks.items[i].command;

        gf_buffer_printf(&found, "%s|", command ? command : "barrier");
    }
    ck_assert_str_eq(gf_buffer_text(&found), expected);
    gf_buffer_free(&found);
}

/* "0>2" needs task 0's success, "0~2" only its end. */
static void expect_edges(const char *expected)
{
    struct gf_buffer found = {0};

    for (size_t i = 0; i < list->edges.count; i++) {
        const struct gf_edge *edge = &list->edges.items[i];

        gf_buffer_printf(&found, "%s%u%c%u", i ? " " : "", edge->parent, edge->any ? '~' : '>',
                         edge->child);
    }
    ck_assert_str_eq(gf_buffer_text(&found), expected);
    gf_buffer_free(&found);
}

static void repeat(const char *piece, size_t count)
{
    while (count--)
        gf_buffer_add_text(&text, piece);
}

START_TEST(any_editors_file_gives_the_same_tasks)
{
    static const char *const forms[] = {
        "a\nb\n",
        "a\nb",
        "\xef\xbb\xbf"
        "a\r\n\r\n# note\r\nb\r\n",
        "a\r\r\nb\r\n\x1a",
        "a\rb\r",
        "  a \t\n\f\n\t# note \\\n\xef\xbb\xbf"
        "b  # note\n",
        "#!/bin/bash\n#SBATCH -N2\na &\nb& # note\n",
        "\\\na\nb \\",
    };

    for (size_t i = 0; i < GF_COUNT(forms); i++)
        expect_commands(forms[i], "a|b|");
    expect_commands("", "");
    expect_commands("# nothing\nwait\n", "");
    expect_commands("touch caf\xe9 \"d #1\" e#f $# x\\ \n", "touch caf\xe9 \"d #1\" e#f $# x\\ |");
}

START_TEST(a_backslash_continues_a_line_as_in_bash)
{
    expect_commands("a \\\r\n b\\\r\nc\r\nd\r\n", "a  bc|d|");
    expect_commands("a \\\\\nb # c \\\nd\n", "a \\\\|b|d|");
    expect_commands("a \"b\\\n # c\\\n\" \\\n\nd\n", "a \"b # c\"|d|");
    expect_commands("a 'b\\\nc' \\\nd\n", "a 'b\\\nc' d|");
    expect_commands("a \"$(b 'c\\\nd' \\\n\"it's\\\n\")\"\n", "a \"$(b 'c\\\nd' \"it's\")\"|");
    ck_assert_uint_eq(accepted("\na \\\nb\nc")[1].line, 4);
    refused("a \\ \n  b\n", "t:1:", "blanks follow the backslash");
    refused("a \\\n # -x 1 \\\n -y 2\n", "t:3:", "starts with an option");
}

START_TEST(options_reach_their_tasks)
{
    const struct gf_task *tasks = accepted("a\n"
                                           "#GPUFARM defaults timeout=2h retries=1 estimate=3s\n"
                                           "#GPUFARM task name=b gpus=4 cores=24 # solver\n"
                                           "# note\n"
                                           "  #GPUFARM\ttask priority=-2 warm=no timeout=0\n"
                                           "#GPUFARM defaults retries=3 cores=2\n"
                                           "b\nc\nd\n");
    const struct gf_task_options *b = tasks[1].options, *c = tasks[2].options;

    ck_assert(tasks[0].options->gpus == 1 && !tasks[0].options->gpus_given);
    ck_assert(!tasks[0].options->timeout_us && !tasks[0].notes->estimate_us &&
              !tasks[0].notes->name);
    ck_assert(b->gpus == 4 && b->gpus_given && b->cores == 24 && b->priority == -2 && b->cold);
    ck_assert(b->timeout_us == 0 && b->retries == 3);
    ck_assert(c->timeout_us == 7200 * GF_SECOND && c->gpus == 1 && c->cores == 2 && !c->cold);
    ck_assert_int_eq(tasks[2].notes->estimate_us, 3 * GF_SECOND);
    ck_assert_ptr_eq(c, tasks[3].options);
    ck_assert_str_eq(tasks[1].notes->name, "b");
    ck_assert_int_eq(gf_taskfile_find(file, "b"), 1);
    ck_assert_int_eq(gf_taskfile_find(file, "c"), -1);
}

static void expect_cards(const char *defaults, const char *own, int gpus, int share, int64_t gib)
{
    gf_buffer_clear(&text);
    gf_buffer_printf(&text, "#GPUFARM defaults %s\n#GPUFARM task %s\na\n", defaults, own);

    const struct gf_task_options *options = accepted(text.data)->options;

    ck_assert_int_eq(options->gpus, gpus);
    ck_assert_int_eq(options->gpu_share, share);
    ck_assert_int_eq(options->gpu_memory_bytes, gib << 30);
}

START_TEST(cards_are_shared_by_fraction_or_memory)
{
    expect_cards("", "gpus=0.29", 1, 290000, 0);
    expect_cards("", "gpus=1/3", 1, 333333, 0);
    expect_cards("", "gpus=2.0", 2, GF_WHOLE_CARD, 0);
    expect_cards("", "gpu-mem=10G", 1, 0, 10);
    expect_cards("", "gpu-mem=10G gpus=.5", 1, 500000, 10);
    expect_cards("", "gpus=2 gpu-mem=10G", 2, GF_WHOLE_CARD, 10);
    expect_cards("gpu-mem=10G", "gpu-mem=20G", 1, 0, 20);
    expect_cards("gpu-mem=10G", "gpu-mem=", 1, GF_WHOLE_CARD, 0);
    expect_cards("gpu-mem=10G", "gpus=0", 0, GF_WHOLE_CARD, 0);
    refused("#GPUFARM task gpus=0 gpu-mem=1G\na", "t:1:", "gpu-mem needs a card");
}

START_TEST(values_can_hold_anything)
{
    setenv("HOME", "/home/u", 1);

    const struct gf_task *tasks =
        accepted("#GPUFARM defaults tag.a=1 tag.ab=(3,4) tag.b=x gpu-model='RTX 4090' dir=~/x\n"
                 "a\n"
                 "#GPUFARM task dir=\"a \\\"b\\\"\\n\\$\\xe9\" tag.a=it\\'s 'tag.c d'=\"#=\\n\"\n"
                 "b\n"
                 "#GPUFARM task dir= gpu-model=\n"
                 "c\n");

    ck_assert_str_eq(tasks[0].options->gpu_model, "RTX 4090");
    ck_assert_str_eq(tasks[0].options->dir, "/home/u/x");
    ck_assert_str_eq(tasks[0].notes->tags, "a=1\nab=(3,4)\nb=x\n");
    ck_assert_str_eq(tasks[1].options->dir, "a \"b\"\n$\xe9");
    ck_assert_str_eq(tasks[1].notes->tags, "ab=(3,4)\nb=x\na=it's\nc d=#=\\n\n");
    ck_assert(!tasks[2].options->dir && !tasks[2].options->gpu_model);
}

START_TEST(tags_are_limited)
{
    for (int i = 0; i <= 500; i++)
        gf_buffer_printf(&text, "#GPUFARM defaults tag.%d=x tag.0=y\n", i);
    refused(text.data, "t:501:", "over 500 tags");
}

START_TEST(bad_directives_say_what_to_write)
{
    static const char *const cases[][2] = {
        {"#GPUFARM task timout=1h", "did you mean timeout?"},
        {"#GPUFARM task gpu_mem=1G", "did you mean gpu-mem?"},
        {"#GPUFARM task cpus=2", "did you mean cores?"},
        {"#GPUFARM task colour=red", "there are name, gpus"},
        {"#GPUFARM task timeout=90", "90s for seconds"},
        {"#GPUFARM task gpus=1.5", "0.25 or 1/3"},
        {"#GPUFARM task gpus=1/0", "0.25 or 1/3"},
        {"#GPUFARM task cores=0", "from 1 to"},
        {"#GPUFARM task warm=maybe", "yes nor no"},
        {"#GPUFARM task dir=my runs", "needs quotes"},
        {"#GPUFARM task dir='my runs", "never closed"},
        {"#GPUFARM task dir=$SCRATCH/a", "cd \"$SCRATCH/a\" &&"},
        {"#GPUFARM task tag.=1", "needs a key"},
        {"#GPUFARM task name=12", "id"},
        {"#GPUFARM task name=a,b", "commas"},
        {"#GPUFARM task name=a name=b", "already has a name"},
        {"#GPUFARM defaults name=a", "#GPUFARM task name=a"},
        {"#GPUFARM default gpus=2", "did you mean defaults?"},
        {"#GPUFARM gpus=2", "#GPUFARM task gpus=2"},
        {"#GPUFARM", "there are defaults"},
        {"#GPUFARM barrier all", "barrier any"},
        {"# GPUFARM task gpus=2", "write: #GPUFARM task gpus=2"},
        {"#gpufarm barrier", "write: #GPUFARM barrier"},
        {"#GPUFARM: task gpus=2", "write: #GPUFARM task gpus=2"},
        {"b #GPUFARM task gpus=2", "a line of its own"},
        {"#GPUFARM task gpus=2\n#GPUFARM barrier", "no command follows"},
    };

    for (size_t i = 0; i < GF_COUNT(cases); i++) {
        gf_buffer_clear(&text);
        gf_buffer_printf(&text, "%s\na\n", cases[i][0]);
        refused(text.data, "t:1:", cases[i][1]);
    }
    refused("a\n#GPUFARM task gpus=2\n", "t:2:", "no command follows");
    expect_commands("# gpufarm task file\n##GPUFARM task x=1\n# gpufarm tasks.txt\na", "a|");
}

START_TEST(tasks_wait_for_names_and_barriers)
{
    accepted("#GPUFARM task after=b,c\na\n#GPUFARM task name=b\nb\n"
             "#GPUFARM task name=c after-any=b\nc\n");
    expect_edges("1>0 2>0 1~2");
    accepted("#GPUFARM task name=a\na\n#GPUFARM defaults after=a\nb\n#GPUFARM task after=\nc\nd");
    expect_edges("0>1 0>3");
    expect_commands("wait\na &\nb &\nwait\nc\n#GPUFARM barrier\nwait;\nd\nwait # end\n",
                    "a|b|barrier|c|barrier|d|");
    expect_edges("0>2 1>2 2~3 2>4 3>4 4>5");
}

START_TEST(impossible_waits_are_refused)
{
    refused("#GPUFARM task name=prep\na\n#GPUFARM defaults after=perp\nb\nc\n",
            "t:3:", "did you mean prep?");
    refused("#GPUFARM task name=a\na\n#GPUFARM task name=a\nb\n", "t:3:", "line 2");
    refused("#GPUFARM task name=a after=a\na\n", "t:2:", "a cycle: 'a' waits for 'a'");
    refused("#GPUFARM task after=b\nx\n#GPUFARM task name=a after=b\na\n"
            "#GPUFARM task name=b after-any=a\nb\n",
            "t:6:", "'b' waits for 'a', which waits for 'b'");
    refused("#GPUFARM task after=b\na\nwait\n#GPUFARM task name=b\nb\n",
            "t:2:", "waits for the barrier on line 3");
}

START_TEST(big_graphs_stay_linear)
{
    repeat("a\n", 100000);
    repeat("#GPUFARM barrier\n", 1);
    repeat("b\n", 100000);
    accepted(text.data);
    ck_assert_uint_eq(list->edges.count, 200000);

    gf_buffer_clear(&text);
    for (int i = 0; i < 100000; i++)
        gf_buffer_printf(&text, "#GPUFARM task name=n%d after=n%d\na\n", i, (i + 1) % 100000);
    refused(text.data, "t:2:", "through 100000 tasks");
}

static int allow_two_cards(void *calls, const struct gf_task_options *options, struct gf_error *err)
{
    ++*(int *)calls;
    return options->gpus > 2 ? gf_fail(err, "no node has %d cards", options->gpus) : 0;
}

START_TEST(the_caller_judges_each_set_of_options_once)
{
    static int calls;

    settings.check = allow_two_cards;
    settings.check_context = &calls;
    accepted("a\n#GPUFARM task gpus=2 dir=d\nb\n#GPUFARM task name=c dir=d gpus=2\nc\nd\n");
    ck_assert_int_eq(calls, 2);
    refused("a\n#GPUFARM task gpus=3\nb\n", "t:3:", "no node has 3 cards");
    refused("#GPUFARM defaults gpus=3\na\nb\n", "t:2:", "no node has 3 cards");
}

START_TEST(additions_stand_apart_or_leave_no_trace)
{
    accepted("#GPUFARM defaults gpus=2\n#GPUFARM task name=a\na\nwait\nb\n");
    ck_assert_int_eq(add(1, "#GPUFARM task name=c\nc\nwait\n#GPUFARM task name=a\nd\n"), -1);
    expect_problem("t:4: the name 'a' is repeated");
    ck_assert_int_eq(gf_taskfile_find(file, "c"), -1);
    ck_assert_int_eq(add(1, "#GPUFARM task name=c after=a,e\nc\n#GPUFARM task name=e\ne\nwait\nf"),
                     0);
    expect_edges("0>1 1~2 3>5 4>5 5~6 0>3 4>3");
    ck_assert(list->tasks.items[3].options->gpus == 1 && list->tasks.items[3].source == 1);
}

START_TEST(long_lines_are_kept_whole_up_to_the_limit)
{
    repeat("echo \"", 1);
    repeat("0123456789\\\n", 200000);
    repeat("\"\n", 1);
    ck_assert_uint_eq(strlen(accepted(text.data)->command), 2000007);

    gf_buffer_clear(&text);
    repeat("a\n(echo", 1);
    repeat(" 123456789", 20000);
    repeat(")", 1);
    ck_assert_uint_eq(strlen(accepted(text.data)[1].command), 200006);
    repeat(" 123456789", 1700000);
    refused(text.data, "t:2:", "longer than 16 MiB");
}

static void expect_unreadable(const char *path, const char *problem)
{
    start_afresh();
    ck_assert_int_eq(gf_taskfile_read(file, path, NULL, &problems), -1);
    ck_assert_uint_eq(problem_count(), 1);
    expect_problem(problem);
}

START_TEST(other_files_are_refused)
{
    expect_unreadable("/dev/zero", "/dev/zero:1: a NUL byte: this is a binary file");
    expect_unreadable("/", "/: cannot read it: Is a directory");
    expect_unreadable("/no/\033", "/no/\\x1b: cannot open it: No such file");
    refused("\xff\xfe"
            "a",
            "t:1:", "UTF-16");
    start_afresh();
    ck_assert_int_eq(gf_taskfile_add(file, 0, "t", "l\0s\0\n\0", 6, NULL, &problems), -1);
    expect_problem("UTF-16");
}

START_TEST(stdin_is_read_to_its_end)
{
    FILE *input = tmpfile();

    for (int i = 0; i < 30000; i++)
        fprintf(input, "run \\\r\n%d\r\n", i);
    ck_assert_int_eq(fseek(input, 0, SEEK_SET), 0);
    dup2(fileno(input), STDIN_FILENO);
    start_afresh();
    ck_assert_int_eq(gf_taskfile_read(file, "-", NULL, &problems), 0);
    ck_assert_uint_eq(list->tasks.count, 30000);
    for (size_t i = 0; i < list->tasks.count; i++) {
        if (strtoul(list->tasks.items[i].command + strlen("run "), NULL, 10) != i)
            ck_abort_msg("task %zu is %s", i, list->tasks.items[i].command);
    }
    fclose(input);
}

UNIT_MAIN("taskfile", any_editors_file_gives_the_same_tasks,
          a_backslash_continues_a_line_as_in_bash, options_reach_their_tasks,
          cards_are_shared_by_fraction_or_memory, values_can_hold_anything, tags_are_limited,
          bad_directives_say_what_to_write, tasks_wait_for_names_and_barriers,
          impossible_waits_are_refused, big_graphs_stay_linear,
          the_caller_judges_each_set_of_options_once, additions_stand_apart_or_leave_no_trace,
          long_lines_are_kept_whole_up_to_the_limit, other_files_are_refused,
          stdin_is_read_to_its_end)
