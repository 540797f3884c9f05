#include <stdlib.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/words.h"
#include "unit.h"

static struct gf_words words;
static struct gf_buffer out;

static const struct gf_words *split(const char *line)
{
    gf_words_split(&words, line, strlen(line));
    gf_buffer_clear(&out);
    return &words;
}

/* Each token as its kind's letter and its text, in brackets when it is literal. */
static const char *tokens(const char *line)
{
    split(line);
    for (size_t i = 0; i < words.tokens.count; i++) {
        const struct gf_token *token = &words.tokens.items[i];

        gf_buffer_add_char(&out, "warokc"[token->kind]);
        if (token->fd >= 0)
            gf_buffer_add_int(&out, token->fd);
        gf_buffer_printf(&out, token->literal ? "%s[%s]" : "%s<%s>", token->op, token->text);
    }
    return gf_buffer_text(&out);
}

static const char *programs(const char *line)
{
    split(line);
    for (struct gf_command command = {0}; gf_next_command(&words, &command);) {
        while (gf_unwrap(&command))
            continue;
        gf_buffer_printf(&out, "%s%s%s", gf_program_name(&command), command.elsewhere ? "@" : "",
                         command.then);
    }
    return gf_buffer_text(&out);
}

START_TEST(tokens_have_kinds_and_lose_their_quotes)
{
    ck_assert_str_eq(tokens("A='1 2' x B=\"\\$\\a\" a\\ b '' 2>&1 >>'o p' && y # z"),
                     "a[A=1 2]w[x]w[B=$\\a]w[a b]w[]r2>&[1]r>>[o p]o[&&]w[y]c[# z]");
    ck_assert_str_eq(tokens("x a#b $y \"$(a \")\")\" *.c ~/d e~ <(f) \\\n g"),
                     "w[x]w[a#b]w<$y>w<$(a \")\")>w<*.c>w<~/d>w[e~]w<<(f)>w[g]");
    ck_assert_int_eq(split("ab  > c d")->tokens.items[1].start, 4);
    ck_assert_int_eq(words.tokens.items[1].end, 7);
}
END_TEST

START_TEST(unfinished_lines_say_what_is_open)
{
    ck_assert_int_eq(split("echo it's")->open, '\'');
    ck_assert_int_eq(split("echo \"$(a")->open, ')');
    ck_assert_int_eq(split("echo $'a\\'")->open, '\'');
    ck_assert_int_eq(split("echo a \\")->open, '\\');
    ck_assert_int_eq(split("echo a \\\\")->open, 0);
    ck_assert_int_eq(split("echo a # it's \\")->open, 0);
}
END_TEST

START_TEST(variables_are_found_at_any_depth)
{
    split("x $A \"${B:-$C}\" $(y ${#D}) '$E' \\$F $1 $$G # $H");
    for (size_t i = 0; i < words.variables.count; i++) {
        const struct gf_mention *mention = &words.variables.items[i];

        gf_buffer_add(&out, mention->name, mention->length);
        gf_buffer_add_text(&out, mention->deferred ? "'" : "");
    }
    ck_assert_str_eq(out.data, "ABCDE'F'");
}
END_TEST

START_TEST(commands_are_found_inside_compounds_and_wrappers)
{
    ck_assert_str_eq(programs("for i in a b; do time -p x $i & done; wait"), "x&wait");
    ck_assert_str_eq(programs("if [[ a && b ]]; then (c | d); fi"), "c|d)");
    ck_assert_str_eq(programs("case $a in b|c) d;; e) f;; esac; ((g++)) || h"), "d;;f;;h");
    ck_assert_str_eq(programs("env -u A B=1 nohup timeout -k 1 5m /bin/x y"), "x");
    ck_assert_str_eq(programs("mpirun -n 4 --mca a b apptainer exec --nv -B /a i.sif ./x"), "x");
    ck_assert_str_eq(programs("srun --chdir=d x; env"), "x@;env");
}
END_TEST

START_TEST(bash_accepts_every_line_called_plain)
{
    static const char *const pieces[] = {
        " ",  " ",  " ",  " x ", "a", "b=", "2",  ";",    "&",  "|",  "<",  ">",    "(",  ")", "'",
        "\"", "\\", "\n", "$",   "{", "}",  "${", "[",    "]",  "#",  "!",  "`",    "-",  "*", "=",
        "if", "in", "do", "]]",  "+", "~",  "$'", "time", "&&", ">&", "<<", "\\\n", "{a}"};
    struct gf_buffer line = {0}, script = {0};
    struct gf_error err;
    unsigned seed = gf_getenv_int("GPUFARM_TEST_SEED", 1);

    /* One bash parses them all, as the bodies of functions that are never called. */
    while (script.length < 60000) {
        gf_buffer_clear(&line);
        for (int count = 1 + rand_r(&seed) % 9; count > 0; count--)
            gf_buffer_add_text(&line, pieces[rand_r(&seed) % GF_COUNT(pieces)]);
        if (split(line.data)->plain) {
            gf_buffer_add_text(&script, "eval 'f() { :\n'");
            gf_add_quoted(&script, line.data);
            gf_buffer_add_text(&script, "'\n}'\n");
        }
    }
    gf_buffer_clear(&out);
    ck_assert_int_eq(gf_run_program((const char *[]){"bash", "-c", script.data, NULL}, NULL,
                                    60 * GF_SECOND, &out, &err),
                     0);
    ck_assert_str_eq(gf_buffer_text(&out), "");
    ck_assert(split("A=1 x \"$B\" ${C:-d} *.e > f 2>&1 && y | z &")->plain);
    gf_buffer_free(&line);
    gf_buffer_free(&script);
}
END_TEST

UNIT_MAIN("words", tokens_have_kinds_and_lose_their_quotes, unfinished_lines_say_what_is_open,
          variables_are_found_at_any_depth, commands_are_found_inside_compounds_and_wrappers,
          bash_accepts_every_line_called_plain)
