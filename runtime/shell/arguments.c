#include "arguments.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/system_paths.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/scripts.h"

#define MAX_DEPTH 3

/* Programs by what they do with their operands. */
static const char indifferent[] = "echo printf true false : sleep exit test [ cd pushd popd mkdir "
                                  "rm rmdir ls chmod set export unset wait kill date seq";
static const char readers[] = "cat head tail wc grep cut paste diff cmp zcat md5sum sha256sum jq "
                              "source . cp rsync";
static const char copiers[] = "cp mv rsync ln install";

/* The words of options and names. */
static const char input_words[] = "i in input inputs infile if config conf cfg params data mesh";
static const char output_words[] =
    "o of out output outfile save log logfile cache hostfile machinefile";
static const char checkpoint_words[] =
    "ckpt ckpts checkpoint checkpoints chk cpt restart resume state";

static bool has_word(const char *name, const char *words)
{
    char word[16];

    for (size_t length; *name; name += length + (name[length] != '\0')) {
        length = strcspn(name, "-_./=0123456789");
        if (!length || length >= sizeof word)
            continue;
        *(char *)mempcpy(word, name, length) = '\0';
        if (gf_listed(words, word))
            return true;
    }
    return false;
}

static bool has_suffix(const char *path, const char *suffixes)
{
    const char *dot = strrchr(path, '.');

    return dot && gf_listed(suffixes, dot + 1);
}

bool gf_is_named_as_code(const char *path)
{
    return has_suffix(path, "py sh bash so R jl pl lua awk");
}

bool gf_is_named_as_source(const char *path)
{
    return gf_is_named_as_code(path) ||
           has_suffix(path, "yaml yml toml ini cfg conf gin nml inp in mdp");
}

bool gf_is_named_as_checkpoint(const char *path)
{
    return has_word(path, checkpoint_words) && !gf_is_named_as_source(path);
}

bool gf_is_named_as_cache(const char *path)
{
    return (has_word(path, "cache caches cached") && !gf_is_named_as_source(path)) ||
           strstr(path, "site-packages/") || strstr(path, "dist-packages/") ||
           strstr(path, "/bin/activate");
}

/* Each node has a temporary folder of its own. */
static const char *value_of(const struct gf_arguments *arguments, const char *name, size_t length)
{
    GF_AUTO_FREE char *copy = gf_format("%.*s", (int)length, name);
    const char *own =
        arguments->assigned.entries.count ? gf_env_get(&arguments->assigned, copy) : NULL;

    if (gf_listed("TMPDIR SLURM_TMPDIR LOCAL_SCRATCH", copy))
        return NULL;
    return own ? own : gf_env_get(arguments->env, copy);
}

/* Reads $NAME, ${NAME} or ${NAME:-default}, and returns what follows it; or NULL. */
static const char *expand_variable(const struct gf_arguments *arguments, const char *dollar,
                                   struct gf_buffer *out)
{
    bool is_braced = dollar[1] == '{';
    const char *name = dollar + 1 + is_braced, *end = name + gf_name_length(name);
    const char *value = end > name ? value_of(arguments, name, end - name) : NULL;

    if (is_braced && gf_starts_with(end, ":-")) {
        size_t length = strcspn(end + 2, "$}");

        if (!value || !*value)
            gf_buffer_add(out, end + 2, length);
        value = value ? value : "";
        end += 2 + length;
    }
    if (!value || (is_braced && *end != '}'))
        return NULL;
    gf_buffer_add_text(out, value);
    return end + is_braced;
}

bool gf_arguments_expand(const struct gf_arguments *arguments, const struct gf_token *word,
                         struct gf_buffer *out)
{
    const char *text = word->text;

    while (text && *text) {
        if (word->literal || *text != '$')
            gf_buffer_add_char(out, *text++);
        else
            text = expand_variable(arguments, text, out);
    }
    return text && out->length;
}

static void add_path(const struct gf_arguments *arguments, enum gf_use use, const char *dir,
                     const char *path)
{
    const char *home = gf_starts_with(path, "~/") ? value_of(arguments, "HOME", 4) : NULL;

    if (!path[strspn(path, "0123456789.,eE+-/")] || *path == '-' || strchr(path, '\n') ||
        strlen(path) >= PATH_MAX || gf_is_system_path(path) || (!dir && !home && *path != '/'))
        return;
    if (use < GF_USE_UNKNOWN &&
        (arguments->has_worked || gf_is_named_as_checkpoint(basename(path))))
        use = GF_USE_UNKNOWN;
    gf_buffer_add_char(arguments->paths, (char)use);
    gf_buffer_add_text(arguments->paths, home ? home : *path == '/' ? "" : dir);
    gf_buffer_add_text(arguments->paths, path + (home != NULL));
    gf_buffer_add_char(arguments->paths, '\n');
}

static enum gf_use use_of_value(const char *option, const char *path)
{
    if (has_word(option, checkpoint_words))
        return GF_USE_UNKNOWN;
    if (has_word(option, output_words))
        return has_word(option, input_words) ? GF_USE_UNKNOWN : GF_USE_OUTPUT;
    if (has_word(basename(path), output_words))
        return GF_USE_UNKNOWN;
    return has_word(option, input_words) || has_word(basename(path), input_words) ||
                   gf_is_named_as_source(path)
               ? GF_USE_LIKELY_READ
               : GF_USE_UNKNOWN;
}

/* Returns 0 where the program does not tell. */
static int use_of_operand(const struct gf_command *command, const struct gf_token *word)
{
    const char *name = gf_program_name(command);
    const struct gf_token *first = gf_next_word(command, command->program);

    if (!first || word <= command->program)
        return 0;
    if (strcmp(name, "tee") == 0)
        return gf_listed("-a --append", first->text) ? GF_USE_APPENDED : GF_USE_OUTPUT;
    if (gf_listed("touch truncate", name) ||
        (gf_listed(copiers, name) && !gf_next_word(command, word)))
        return GF_USE_OUTPUT;
    for (; gf_listed("sed perl", name) && first; first = gf_next_word(command, first))
        if (fnmatch("@(-*([a-zE])i*|--in-place*)", first->text, FNM_EXTMATCH) == 0)
            return GF_USE_UNKNOWN;
    return gf_listed(readers, name) ? GF_USE_READ : 0;
}

/* 'text' may be a path, "option=path", "@path" or paths with commas between them. */
static void read_word(const struct gf_arguments *arguments, const struct gf_command *command,
                      const struct gf_token *word, char *text, const char *dir)
{
    const char *option = word > command->first && *word[-1].text == '-' ? word[-1].text : "";
    char *equals = strchr(text, '=');
    int use = use_of_operand(command, word);

    if (equals && word->kind == GF_TOKEN_WORD && strpbrk(equals, "./"))
        add_path(arguments, use ? use : (int)use_of_value(option, text), dir, text);
    if (equals) {
        *equals = '\0';
        option = text;
        text = equals + 1;
    }
    text += *text == '@';
    if (strchr(text, ','))
        add_path(arguments, use ? use : (int)use_of_value(option, text), dir, text);
    for (const char *path; (path = strsep(&text, ","));)
        add_path(arguments, use ? use : (int)use_of_value(option, path), dir, path);
}

static void read_redirection(const struct gf_arguments *arguments, const char *op, const char *path,
                             const char *dir)
{
    if (strcmp(op, "<") == 0)
        add_path(arguments, GF_USE_READ, dir, path);
    else if (strstr(op, ">>") || strcmp(op, "<>") == 0)
        add_path(arguments, GF_USE_APPENDED, dir, path);
    else if (strchr(op, '>'))
        add_path(arguments, GF_USE_WRITTEN, dir, path);
}

/* The text of "bash -c" or of a substitution is a line too. Returns whether the word was one. */
static bool read_inner_line(struct gf_arguments *arguments, const struct gf_command *command,
                            const struct gf_token *word, const char *dir)
{
    const char *opening = word->literal ? NULL : strchr(word->text, '(');
    bool is_script = word > command->first && gf_listed("-c -lc -ec -xc", word[-1].text) &&
                     gf_listed("bash sh dash zsh", gf_program_name(command));

    if ((opening || is_script) && dir && arguments->depth < MAX_DEPTH) {
        arguments->depth++;
        gf_arguments_read_line(arguments, is_script ? word->text : opening, dir);
        arguments->depth--;
    }
    return opening || is_script;
}

static void assign(struct gf_arguments *arguments, const char *text)
{
    size_t length = gf_name_length(text);
    GF_AUTO_FREE char *name = gf_format("%.*s", (int)length, text);

    if (!length || text[length] != '=')
        return;
    if (!arguments->assigned.entries.count)
        gf_env_init(&arguments->assigned, NULL);
    gf_env_set(&arguments->assigned, name, text + length + 1);
}

void gf_arguments_read(struct gf_arguments *arguments, const struct gf_command *command,
                       const char *dir)
{
    const char *name = gf_program_name(command), *inner_dir = command->elsewhere ? NULL : dir;
    bool assigns = !command->program || strcmp(name, "export") == 0;
    bool is_indifferent = gf_listed(indifferent, name);
    GF_AUTO_BUFFER(text);

    for (const struct gf_token *token = command->first; token < command->end; token++) {
        bool is_redirection = token->kind == GF_TOKEN_REDIRECTION;

        gf_buffer_clear(&text);
        if (read_inner_line(arguments, command, token, inner_dir) ||
            (is_indifferent && !assigns && !is_redirection) ||
            !gf_arguments_expand(arguments, token, &text))
            continue;
        if (is_redirection) {
            read_redirection(arguments, token->op, text.data, dir);
        } else if (token != command->program) {
            if (assigns)
                assign(arguments, text.data);
            if ((command->program && token > command->program) || strpbrk(text.data, "./="))
                read_word(arguments, command, token, text.data, inner_dir);
        } else if (!token->literal && strchr(text.data, '/') && !arguments->has_worked &&
                   !gf_starts_with(basename(text.data), "python")) {
            add_path(arguments, GF_USE_READ, inner_dir, text.data);
        }
    }
    arguments->has_worked |= command->program && !is_indifferent && !gf_listed(readers, name);
}
