/* Holds direct starts equal to bash. Every test runs in a folder of its own, where the program
 * "show" prints all that a process can tell about how it was started. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/worker/direct.h"
#include "gpufarm/worker/spawn.h"
#include "unit.h"

#define PICK(choices) (choices)[rand_r(&seed) % GF_COUNT(choices)]

static char folder[] = "/tmp/gpufarm-spawn-XXXXXX";
static struct gf_spawner *spawner;
static struct gf_env env;
static struct gf_error err;
static struct gf_buffer output;
static unsigned seed;

static int by_text(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

/* SHLVL is left out: what bash makes of it depends on bash's version. */
__attribute__((constructor)) static void act_as_show(int argc, char **argv, char **envp)
{
    char input[64] = "", dir[256];
    size_t count = 0;

    if (strcmp(basename(argv[0]), "show") != 0)
        return;
    for (int i = 0; i < argc; i++)
        dprintf(1, "[%s]", argv[i]);
    while (envp[count])
        count++;
    qsort(envp, count, sizeof *envp, by_text);
    for (size_t i = 0; i < count; i++)
        dprintf(1, "%s\n", gf_starts_with(envp[i], "SHLVL=") ? "" : envp[i]);
    for (int fd = 0; fd < 3; fd++)
        dprintf(2, "%o ", fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND | O_NONBLOCK));
    dprintf(2, "%zd %s\n", read(0, input, sizeof input), getcwd(dir, sizeof dir));
    _exit(argc);
}

static pid_t start(const char *command, const char *dir, int output_fd)
{
    pid_t pid =
        gf_spawn(spawner, &(struct gf_spawn){command, dir, &env, output_fd, NULL, NULL}, &err);

    ck_assert_int_gt(pid, 0);
    return pid;
}

static const char *finish(pid_t pid, int output_fd)
{
    char path[32];
    int status;

    waitpid(pid, &status, 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", output_fd);
    gf_buffer_clear(&output);
    gf_read_file(path, SIZE_MAX, &output);
    gf_buffer_printf(&output, "exit %d", WEXITSTATUS(status));
    close(output_fd);
    return output.data;
}

static const char *run_in(const char *command, const char *dir)
{
    int fd = memfd_create("output", MFD_CLOEXEC);

    return finish(start(command, dir, fd), fd);
}

static const char *run(const char *command)
{
    return run_in(command, NULL);
}

static const char *run_bash(const char *command)
{
    int fd = memfd_create("output", MFD_CLOEXEC);
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    pid_t pid = gf_start_program((const char *[]){"bash", "-c", "--", command, NULL},
                                 env.entries.items, (int[]){null, fd, fd}, 3, &err);

    close(null);
    return finish(pid, fd);
}

static bool is_direct(const char *command)
{
    struct gf_direct direct;
    const char *reason =
        gf_spawner_open(spawner, &(struct gf_spawn){command, NULL, &env, 1, NULL, NULL}, &direct);

    gf_spawner_close(spawner);
    return !reason;
}

static void enter_folder(void)
{
    char *self = realpath("/proc/self/exe", NULL);

    ck_assert(mkdtemp(folder) && chdir(folder) == 0 && mkdir("bin", 0700) == 0 &&
              symlink(self, "bin/show") == 0);

    char *path = gf_format(".:%s/bin::/usr/bin:/bin", folder);

    spawner = gf_spawner_create();
    gf_env_init(&env, (char *[]){"SHLVL=1", "PWD=/", "PS1=x", "HOME=/home/me", "V=value", "W=a  *",
                                 "EMPTY=", "odd.name=1", NULL});
    gf_env_set(&env, "PATH", path);
    run("echo text > in; echo 'echo no interpreter line' > bin/bare; echo '#!/missing' > bin/lost;"
        "touch bin/locked; chmod +x bin/bare bin/lost");
    free(path);
    free(self);
}

static void leave_folder(void)
{
    char *command = gf_format("rm -r %s", folder);

    run(command);
    free(command);
    gf_env_free(&env);
}

static void add_random_line(struct gf_buffer *line)
{
    static const char *const prefixes[] = {
        "",         "",       "",      "",       "",       "A=1 ",   "V='x y' B=$V ",
        "A=1 A=2 ", "V+=x ",  "A=$W ", "A=~/x ", "A=b:~ ", "UID=1 ", "PATH=/ ",
        "PWD=/x ",  "'A'=1 ", "2>b ",  "A= "};
    static const char *const programs[] = {
        "show",       "show", "show", "show",   "show",   "show",  "show", "bin/show", "'sh'ow",
        "./bin/show", "bare", "lost", "locked", "absent", "./bin", "echo", "''"};
    static const char *const pieces[] = {" ",
                                         " ",
                                         " ",
                                         " ",
                                         " ",
                                         " a",
                                         "b",
                                         "-x=1",
                                         "2",
                                         "'c d'",
                                         "\"e'f\"",
                                         "\\ ",
                                         "\\\"",
                                         "''",
                                         "\"\\$\\g\"",
                                         "é",
                                         "\t",
                                         "#",
                                         "=",
                                         "!",
                                         "%",
                                         ",",
                                         "]",
                                         "}",
                                         "$V",
                                         "${V}",
                                         "\"$V\"",
                                         "'$V'",
                                         "$W",
                                         "$EMPTY",
                                         "$UNSET",
                                         " ~/",
                                         "~",
                                         "i*",
                                         "{1,2}",
                                         "\\\n",
                                         " >a ",
                                         " >>a ",
                                         " 2>b ",
                                         " &>b ",
                                         " &>>a ",
                                         " 2>&1 ",
                                         " >&2 ",
                                         " <in ",
                                         " <absent ",
                                         " >|a ",
                                         " >bin ",
                                         " >/dev/null ",
                                         " >/dev/stderr ",
                                         " 3>a ",
                                         " >&- ",
                                         " > $V ",
                                         " >no/a ",
                                         "\001"};

    gf_buffer_clear(line);
    gf_buffer_add_text(line, PICK(prefixes));
    gf_buffer_add_text(line, PICK(programs));
    gf_buffer_add_char(line, ' ');
    for (int count = rand_r(&seed) % 7; count > 0; count--)
        gf_buffer_add_text(line, PICK(pieces));
}

/* What a run printed and wrote. Its files are then put back as they were. */
static char *effects(const char *printed)
{
    static const char *const files[] = {"a", "b", "value"};

    ck_assert_ptr_eq(printed, output.data);
    for (size_t i = 0; i < GF_COUNT(files); i++) {
        gf_buffer_printf(&output, "\n%s: ", files[i]);
        if (gf_read_file(files[i], SIZE_MAX, &output) < 0)
            gf_buffer_add_text(&output, "absent");
        unlink(files[i]);
    }

    int fd = creat("a", 0600);

    dprintf(fd, "older text");
    close(fd);
    return gf_strdup(output.data);
}

START_TEST(random_lines_do_what_bash_does)
{
    struct gf_buffer line = {0};
    int direct = 0, total = 400;

    enter_folder();
    seed = gf_getenv_int("GPUFARM_TEST_SEED", 1);
    for (int i = 0; i < total; i++) {
        add_random_line(&line);
        direct += is_direct(line.data);
        free(effects(output.data));

        char *ours = effects(run(line.data));
        char *theirs = effects(run_bash(line.data));

        ck_assert_msg(strcmp(ours, theirs) == 0, "%s\ngave\n%s\nbut bash gave\n%s", line.data, ours,
                      theirs);
        free(ours);
        free(theirs);
    }
    ck_assert_int_gt(direct, total / 8);
    gf_buffer_free(&line);
    leave_folder();
}
END_TEST

START_TEST(usual_lines_need_no_shell_unless_the_environment_says_so)
{
    enter_folder();
    ck_assert(is_direct("A='1 2' show \"x y\" --out=$V/${V}.txt ~/data <in >a 2>&1 # note"));
    gf_env_set(&env, "BASH_FUNC_show%%", "() { echo function; }");
    ck_assert_str_eq(run("show"), "function\nexit 0");
    ck_assert(is_direct("cat in"));
    gf_env_set(&env, "SHELLOPTS", "xtrace");
    ck_assert_str_eq(run("cat in"), "+ cat in\ntext\nexit 0");
    leave_folder();
}
END_TEST

static void set_bash_env(const char *name, const char *text)
{
    char *path = gf_format("%s/%s", folder, name);
    char *command = gf_format("mkdir -p $(dirname %s); echo '%s' > %s", path, text, path);

    run(command);
    gf_env_set(&env, "BASH_ENV", path);
    free(command);
    free(path);
}

START_TEST(bash_env_is_skipped_only_when_it_is_an_idle_module_system)
{
    enter_folder();
    set_bash_env("lmod/init/bash", "export V=value; show() { echo function; }");
    ck_assert(is_direct("cat in"));
    ck_assert_str_eq(run("show"), "function\nexit 0");
    set_bash_env("other/init/bash", "export V=changed");
    ck_assert_str_eq(run("printenv V"), "changed\nexit 0");
    set_bash_env("own.sh", "echo ran > a");
    ck_assert_str_eq(run("cat a"), "ran\nexit 0");
    leave_folder();
}
END_TEST

START_TEST(a_directory_is_entered_or_the_task_fails)
{
    enter_folder();
    ck_assert_str_eq(run_in("cat <../in >copy", "bin"), "exit 0");
    ck_assert_str_eq(run_in("cat copy | cat", "bin"), "text\nexit 0");
    ck_assert_str_eq(run_in("printenv PWD", "/usr/."), "/usr\nexit 0");
    ck_assert_str_eq(run_in("cat in", "absent"),
                     "gpufarm: cannot enter the directory absent: No such file or directory\n"
                     "exit 126");
    leave_folder();
}
END_TEST

START_TEST(a_fifo_blocks_the_task_and_not_the_caller)
{
    int fd = memfd_create("output", MFD_CLOEXEC);

    enter_folder();
    mkfifo("pipe", 0600);

    pid_t reader = start("cat < pipe", NULL, fd);

    ck_assert_int_eq(getpgid(reader), reader);
    run("cat in > pipe");
    ck_assert_str_eq(finish(reader, fd), "text\nexit 0");
    leave_folder();
}
END_TEST

START_TEST(signals_are_neither_blocked_nor_ignored)
{
    sigset_t blocked;

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGPIPE, SIG_IGN);
    enter_folder();
    ck_assert_str_eq(run("grep -cE '^Sig(Blk|Ign):.*0000000$' /proc/self/status"), "2\nexit 0");
    leave_folder();
}
END_TEST

START_TEST(a_huge_command_runs_whole)
{
    struct gf_buffer line = {0};

    enter_folder();
    gf_buffer_printf(&line, "echo %0200000d | wc -c; echo $#", 0);
    ck_assert_str_eq(run(line.data), "200001\n0\nexit 0");
    gf_buffer_free(&line);
    leave_folder();
}
END_TEST

UNIT_MAIN("spawn", random_lines_do_what_bash_does,
          usual_lines_need_no_shell_unless_the_environment_says_so,
          bash_env_is_skipped_only_when_it_is_an_idle_module_system,
          a_directory_is_entered_or_the_task_fails, a_fifo_blocks_the_task_and_not_the_caller,
          signals_are_neither_blocked_nor_ignored, a_huge_command_runs_whole)
