/* Finds the user's programs and scripts in a line. A wrong find would call good results stale, so
 * whatever is uncertain is left out. */
#include <stdlib.h>
#include <string.h>

#include "arguments.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/system_paths.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/scripts.h"
#include "gpufarm/tasks/words.h"

#define MAX_PATH_BYTES 1024

struct interpreter {
    const char *names;   /* without a version */
    const char *valued;  /* options that take a value */
    const char *inlined; /* options that give the program itself, so that no script follows */
    const char *suffix;  /* demanded where an unknown option's value could pass for the script */
};

static const struct interpreter interpreters[] = {
    {"python pypy ipython", "-W -X --check-hash-based-pycs", "-c -", NULL},
    {"bash sh dash zsh ksh csh tcsh", "-o -O -eo -euo -euxo", "-c -lc -ec -xc -ic -s -", NULL},
    {"Rscript", "", "-e", NULL},
    {"perl ruby node lua", "-I -r", "-e -E -ne -pe -p -n -i -pi -", NULL},
    {"julia", "", "-e -E --eval --print", ".jl"},
    {"torchrun accelerate deepspeed", "", "", ".py"},
};

static const struct interpreter *const launchers = &interpreters[GF_COUNT(interpreters) - 1];

struct search {
    struct gf_command command;
    struct gf_buffer dir;  /* empty, or ends in a slash */
    bool lost;             /* the directory is not known */
    bool may_have_built;   /* an earlier command could have made any program */
    struct gf_map touched; /* the names of the files that earlier commands were given */
    struct gf_buffer *paths;
    struct gf_arguments *arguments; /* when those are sought instead */
};

static void add_path(struct search *search, const char *path)
{
    if (!*path || strchr(path, '\n') || gf_is_system_path(path) ||
        (*path != '/' && (search->lost || search->command.elsewhere)) ||
        gf_map_get(&search->touched, gf_hash_text(basename(path), 0)))
        return;
    if (*path != '/')
        gf_buffer_add(search->paths, search->dir.data, search->dir.length);
    gf_buffer_add_text(search->paths,
                       gf_starts_with(path, "./") ? path + 1 + strspn(path + 1, "/") : path);
    gf_buffer_add_char(search->paths, '\n');
}

static void add_module(struct search *search, const char *module)
{
    static const char *const endings[] = {".py", "/__main__.py"};

    for (size_t i = 0; i < GF_COUNT(endings); i++) {
        char *path = gf_format("%s%s", module, endings[i]);

        for (size_t at = strlen(module); at-- > 0;)
            path[at] = path[at] == '.' ? '/' : path[at];
        add_path(search, path);
        free(path);
    }
}

static bool has_suffix(const char *text, const char *suffix)
{
    const char *dot = strrchr(text, '.');

    return dot && strcmp(dot, suffix) == 0;
}

static void add_script(struct search *search, const struct interpreter *interpreter)
{
    const struct gf_command *command = &search->command;
    bool takes_modules = interpreter == interpreters || interpreter == launchers;

    for (const struct gf_token *word = command->program; (word = gf_next_word(command, word));) {
        if (gf_listed(interpreter->inlined, word->text))
            return;
        if (takes_modules && gf_listed("-m -um --module", word->text)) {
            word = gf_next_word(command, word);
            if (word && gf_starts_with(word->text, "torch.distributed.")) {
                interpreter = launchers;
                continue;
            }
            if (word && word->literal)
                add_module(search, word->text);
            return;
        }
        if (gf_listed(interpreter->valued, word->text)) {
            word = gf_next_word(command, word);
        } else if (*word->text != '-' &&
                   (!interpreter->suffix || has_suffix(word->text, interpreter->suffix))) {
            if (word->literal)
                add_path(search, word->text);
            return;
        }
    }
}

static const struct interpreter *find_interpreter(const char *name)
{
    char stem[16] = "";

    memcpy(stem, name, GF_MIN(strcspn(name, "0123456789"), sizeof stem - 1));
    name += strlen(stem);
    if (name[strspn(name, "0123456789.")])
        return NULL;
    for (size_t i = 0; i < GF_COUNT(interpreters); i++) {
        if (gf_listed(interpreters[i].names, stem))
            return &interpreters[i];
    }
    return NULL;
}

static void enter(struct search *search, const char *dir)
{
    if (*dir == '/') {
        gf_buffer_clear(&search->dir);
        search->lost = false;
    }
    gf_buffer_add_text(&search->dir, dir);
    if (*dir && search->dir.data[search->dir.length - 1] != '/')
        gf_buffer_add_char(&search->dir, '/');
    search->lost |= search->dir.length > MAX_PATH_BYTES;
}

static void follow_cd(struct search *search)
{
    const struct gf_token *dir = gf_next_word(&search->command, search->command.program);
    GF_AUTO_BUFFER(path);

    if (dir && dir->literal)
        gf_buffer_add_text(&path, dir->text);
    else if (dir && search->arguments && !gf_arguments_expand(search->arguments, dir, &path))
        gf_buffer_clear(&path);
    if (path.length && !strchr("-~", *path.data) && gf_listed("&& ; ||", search->command.then))
        enter(search, path.data);
    else
        search->lost = true;
}

/* A later script of the same name as one of these arguments or outputs may be made by the line. */
static void note_touched(struct search *search)
{
    for (const struct gf_token *token = search->command.first; token < search->command.end;
         token++) {
        const char *value = strrchr(token->text, '=');

        if (token != search->command.program)
            gf_map_put(&search->touched, gf_hash_text(basename(value ? value + 1 : token->text), 0),
                       1);
    }
}

/* Builders such as make need not name what they write. */
static bool may_build(const struct gf_command *command)
{
    static const char *const signs[] = {"make",  "build", "compile", "install", "setup", "ninja",
                                        "cargo", "scons", "meson",   "git",     "tar",   "unzip",
                                        "rsync", "cc",    "++",      "clang",   "fort"};
    const struct gf_token *operand = gf_skip_options(command, command->program, "");
    const char *name = gf_program_name(command);

    if (operand && find_interpreter(name))
        name = basename(operand->text);
    for (size_t i = 0; i < GF_COUNT(signs); i++) {
        if (strstr(name, signs[i]))
            return true;
    }
    return false;
}

static void search_command(struct search *search)
{
    struct gf_command *command = &search->command;

    while (gf_unwrap(command))
        continue;

    const char *name = gf_program_name(command);
    const struct interpreter *interpreter = find_interpreter(name);
    bool own = command->program && strchr(command->program->text, '/');

    if (search->arguments)
        gf_arguments_read(search->arguments, command,
                          search->lost ? NULL : gf_buffer_text(&search->dir));
    if (strcmp(name, "cd") == 0)
        follow_cd(search);
    else if (gf_listed("pushd popd", name))
        search->lost = true;
    else if (search->arguments)
        return;
    else if (interpreter)
        add_script(search, interpreter);
    else if (own && command->program->literal && !search->may_have_built)
        add_path(search, command->program->text);
    if (*command->then) {
        note_touched(search);
        search->may_have_built |= may_build(command);
    }
}

/* A cd inside parentheses or a branch may or may not hold afterwards. */
static bool leaves_scope(const struct gf_words *words, const struct gf_command *command)
{
    for (const struct gf_token *token = command->end;
         token < words->tokens.items + words->tokens.count && gf_is_grammar(token, NULL); token++) {
        if (gf_listed(") & fi else elif done esac ;;", token->text))
            return true;
    }
    return false;
}

static void search_line(struct search search, const char *command, const char *dir)
{
    struct gf_words words = {0};
    bool moved = false;

    gf_words_split(&words, command, strlen(command));
    if (dir)
        enter(&search, dir);
    while (gf_next_command(&words, &search.command)) {
        search_command(&search);
        moved |= strcmp(gf_program_name(&search.command), "cd") == 0;
        search.lost |= moved && leaves_scope(&words, &search.command);
    }
    gf_map_free(&search.touched);
    gf_buffer_free(&search.dir);
    gf_words_free(&words);
}

void gf_scripts_named(const char *command, const char *dir, struct gf_buffer *paths)
{
    search_line((struct search){.paths = paths}, command, dir);
}

void gf_arguments_read_line(struct gf_arguments *arguments, const char *line, const char *dir)
{
    search_line((struct search){.arguments = arguments}, line, dir);
}

void gf_files_named(const char *command, const char *dir, const struct gf_env *env,
                    struct gf_buffer *paths)
{
    struct gf_arguments arguments = {.env = env, .paths = paths};

    gf_arguments_read_line(&arguments, command, dir);
    gf_env_free(&arguments.assigned);
}
