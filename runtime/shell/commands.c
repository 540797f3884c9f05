/* Walks a line's simple commands and sees through the programs that only run another. */
#include <string.h>

#include "gpufarm/batch/syntax.h"
#include "gpufarm/tasks/words.h"

struct wrapper {
    const char *names;
    const char *verbs;     /* one of which must follow, or NULL */
    const char *valued;    /* its options that take a value; NULL stands for srun's */
    const char *elsewhere; /* those that change the directory */
    int operands;          /* between the options and the command */
};

static const struct wrapper wrappers[] = {
    {"env", NULL, "-u --unset -C --chdir", "-C --chdir", 0},
    {"exec", NULL, "-a", "", 0},
    {"command nohup setsid", NULL, "", "", 0},
    {"time", NULL, "-f --format -o --output", "", 0},
    {"timeout", NULL, "-k --kill-after -s --signal", "", 1},
    {"nice ionice", NULL, "-n --adjustment -c --class --classdata", "", 0},
    {"stdbuf", NULL, "-i -o -e", "", 0},
    {"taskset", NULL, "", "", 1},
    {"numactl", NULL, "-C -N -m -i -p --physcpubind --cpunodebind --membind --interleave", "", 0},
    {GF_MPIRUN_NAMES, NULL, GF_MPIRUN_VALUED_OPTIONS, GF_MPIRUN_DIRECTORY_OPTIONS, 0},
    {"srun", NULL, NULL, "-D --chdir", 0},
    {"apptainer singularity", "exec",
     "-B --bind --mount -H --home -o --overlay -W --workdir -S --scratch --env --env-file --app "
     "--no-mount --pwd --cwd",
     "--pwd --cwd", 1},
    {"conda mamba micromamba", "run", "-n --name -p --prefix --cwd", "--cwd", 0},
    {"uv poetry pixi pipenv", "run",
     "-p --python --with --with-requirements --project --extra --group --env-file -e --environment "
     "--manifest-path --directory",
     "--directory", 0},
    {"nsys", "profile", "-o --output -t --trace -f --force-overwrite -s --sample --stats", "", 0},
};

static bool in_command(const struct gf_token *token)
{
    return token->kind == GF_TOKEN_WORD || token->kind == GF_TOKEN_ASSIGNMENT ||
           token->kind == GF_TOKEN_REDIRECTION;
}

bool gf_next_command(const struct gf_words *words, struct gf_command *command)
{
    if (!words->tokens.count)
        return false;

    const struct gf_token *end = words->tokens.items + words->tokens.count;
    const struct gf_token *token = command->end ? command->end : words->tokens.items;

    while (token < end && !in_command(token))
        token++;
    *command = (struct gf_command){.first = token};
    for (; token < end && in_command(token); token++) {
        if (!command->program && token->kind == GF_TOKEN_WORD)
            command->program = token;
    }
    command->end = token;
    command->then = token < end && token->kind == GF_TOKEN_OPERATOR ? token->text : "";
    return command->first < end;
}

const struct gf_token *gf_next_word(const struct gf_command *command, const struct gf_token *token)
{
    while (token && ++token < command->end) {
        if (token->kind == GF_TOKEN_WORD)
            return token;
    }
    return NULL;
}

const char *gf_program_name(const struct gf_command *command)
{
    return command->program ? basename(command->program->text) : "";
}

const struct gf_token *gf_skip_options(const struct gf_command *command,
                                       const struct gf_token *token, const char *valued)
{
    while ((token = gf_next_word(command, token)) && token->text[0] == '-') {
        if (strcmp(token->text, "--") == 0)
            return gf_next_word(command, token);

        int values =
            valued ? gf_listed(valued, token->text) : !gf_srun_read_option(token->text).value;

        while (values--)
            token = gf_next_word(command, token);
    }
    return token;
}

/* Recognises both "--option" and "--option=value". */
static bool names_option(const char *options, const char *word)
{
    char name[32] = "";

    memcpy(name, word, GF_MIN(strcspn(word, "="), sizeof name - 1));
    return gf_listed(options, name);
}

static const struct gf_token *wrapped_by(const struct wrapper *wrapper,
                                         const struct gf_command *command)
{
    const struct gf_token *token = command->program;

    if (wrapper->verbs) {
        token = gf_skip_options(command, token, "");
        if (!token || !gf_listed(wrapper->verbs, token->text))
            return NULL;
    }
    token = gf_skip_options(command, token, wrapper->valued);
    for (int i = 0; i < wrapper->operands; i++)
        token = gf_next_word(command, token);
    while (token && token->text[gf_name_length(token->text)] == '=')
        token = gf_next_word(command, token);
    return token;
}

bool gf_unwrap(struct gf_command *command)
{
    const char *name = gf_program_name(command);

    for (const struct wrapper *wrapper = wrappers; wrapper < wrappers + GF_COUNT(wrappers);
         wrapper++) {
        const struct gf_token *inner =
            gf_listed(wrapper->names, name) ? wrapped_by(wrapper, command) : NULL;

        if (!inner)
            continue;
        for (const struct gf_token *token = command->program; token < inner; token++)
            command->elsewhere |= names_option(wrapper->elsewhere, token->text);
        command->program = inner;
        return true;
    }
    return false;
}
