#include "gpufarm/worker/intent.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/files.h"
#include "gpufarm/tasks/scripts.h"
#include "spawner.h"

/* A longer script, or one that is reached through more others, counts as work unread. */
#define MAX_SCRIPT_BYTES 65536
#define MAX_SCRIPTS 8

static const char shells[] = "bash sh dash zsh ksh";

/* Commands that often surround a launch, and that are not work since they leave no result. */
static const char formalities[] =
    ": cd conda date disown echo exit export hostname mkdir ml module "
    "popd printf pushd pwd set sleep trap true ulimit umask unset";

struct reading {
    struct gf_spawner *spawner;
    const char *dir;
    int scripts_left;
    struct gf_intent intent;
};

static void read_text(struct reading *reading, const char *text, struct gf_stages *stages,
                      struct gf_buffer *scripts);

/* setsid forks only when asked to, or when it is the task's first process. */
static bool detaches(const struct gf_command *command, bool alone)
{
    const char *name = gf_program_name(command);

    if (strcmp(name, "setsid") == 0)
        return gf_has_argument(command, "@(-f|--fork)") ||
               (alone && !gf_has_argument(command, "@(-w|--wait)"));
    if (strcmp(name, "tmux") == 0)
        return gf_has_argument(command, "@(new*|split*|send*)");
    if (strcmp(name, "screen") == 0)
        return gf_has_argument(command, "-*d*");
    return gf_listed("daemonize start-stop-daemon", name);
}

static bool writes_result(const struct gf_command *command)
{
    bool writes = false;

    for (const struct gf_token *token = command->first; token < command->end; token++) {
        if (strstr(token->text, "$!"))
            return false;
        writes |= token->kind == GF_TOKEN_REDIRECTION && gf_listed("> >> >|", token->op) &&
                  !gf_starts_with(token->text, "/dev/");
    }
    return writes;
}

static bool hides_commands(const struct gf_command *command)
{
    for (const struct gf_token *token = command->first; token < command->end; token++)
        if (!token->literal && (strstr(token->text, "$(") || strchr(token->text, '`')))
            return true;
    return gf_listed(". source eval", gf_program_name(command));
}

/* What source, eval or $(...) runs is taken for set-up before a launch, and for work after one. */
static bool is_formality(const struct reading *reading, const struct gf_command *command)
{
    const char *name = gf_program_name(command);

    if (command->program && !gf_listed(formalities, name) && !gf_listed(". source eval", name))
        return false;
    return !writes_result(command) && !(reading->intent.launches && hides_commands(command));
}

/* A file that was read for an earlier task costs one stat, which matters on a slow file system. */
static const char *load(struct gf_spawner *spawner, const char *path)
{
    struct stat file;

    if (stat(path, &file) < 0 || !S_ISREG(file.st_mode) || file.st_size > MAX_SCRIPT_BYTES)
        return NULL;

    uint64_t key = gf_file_key(&file);
    struct gf_known_script *known = &spawner->scripts[key % GF_COUNT(spawner->scripts)];

    if (known->key != key) {
        known->key = gf_file_is_settled(&file) ? key : 0;
        gf_buffer_clear(&known->text);
        if (gf_read_file(path, MAX_SCRIPT_BYTES, &known->text) < 0) {
            known->key = 0;
            return NULL;
        }
    }
    return gf_buffer_text(&known->text);
}

static bool is_shell_script(const char *text, bool given_to_shell)
{
    char first_line[128];

    snprintf(first_line, sizeof first_line, "%.*s", (int)strcspn(text, "\n"), text);
    if (!given_to_shell && gf_starts_with(text, "#!"))
        return fnmatch("*[/ ]?(ba|da|z|k)sh?( *)", first_line, FNM_EXTMATCH) == 0;
    return *text && !gf_starts_with(text, "\177ELF");
}

/* Appends the text that the command has a shell run. Returns that shell's $0, or NULL. */
static const char *find_script(struct gf_spawner *spawner, const struct gf_command *command,
                               const char *scripts, struct gf_buffer *text)
{
    bool is_shell = gf_listed(shells, gf_program_name(command));
    const struct gf_token *word =
        is_shell ? gf_skip_options(command, command->program, "-o -O -eo -euo") : command->program;

    if (!word)
        return NULL;
    if (is_shell && gf_listed("-c -lc -ec -xc", word[-1].text)) {
        gf_buffer_add_text(text, word->text);
        return command->program->text;
    }

    GF_AUTO_FREE char *list = gf_strdup(scripts);
    char *rest = list, *path;

    while ((path = strsep(&rest, "\n")) && strcmp(basename(path), basename(word->text)) != 0)
        continue;

    const char *contents = path ? load(spawner, path) : NULL;

    if (!contents || !is_shell_script(contents, is_shell))
        return NULL;
    gf_buffer_add_text(text, contents);
    return word->text;
}

/* A script that launches nothing is work, whatever it holds. */
static bool launches_in_script(struct reading *reading, const struct gf_command *command,
                               const char *scripts)
{
    struct gf_intent *intent = &reading->intent;
    GF_AUTO_BUFFER(text);
    GF_AUTO_BUFFER(named);
    struct gf_stages stages = {0};
    const char *script =
        reading->scripts_left ? find_script(reading->spawner, command, scripts, &text) : NULL;
    int launches = intent->launches;

    if (script) {
        reading->scripts_left--;
        read_text(reading, gf_buffer_text(&text), &stages, &named);
        if (intent->launches > launches)
            snprintf(intent->script, sizeof intent->script, "%s", basename(script));
    }
    gf_stages_free(&stages);
    return intent->launches > launches;
}

static void note_work(struct gf_intent *intent)
{
    intent->works = true;
    intent->ends_in_launch = false;
}

static void read_stage(struct reading *reading, const struct gf_stage *stage, bool alone,
                       const char *scripts)
{
    struct gf_intent *intent = &reading->intent;
    struct gf_command command = stage->command;
    bool launches = stage->background;

    do {
        launches |= detaches(&command, alone);
    } while (gf_unwrap(&command));
    intent->disowns |= strcmp(gf_program_name(&command), "disown") == 0;
    intent->uses_tmux |= strcmp(gf_program_name(&command), "tmux") == 0;
    if (launches) {
        intent->launches++;
        *intent->script = '\0';
        intent->ends_in_launch = true;
    } else if (stage->opaque || (!is_formality(reading, &command) &&
                                 !launches_in_script(reading, &command, scripts))) {
        note_work(intent);
    }
}

static void read_text(struct reading *reading, const char *text, struct gf_stages *stages,
                      struct gf_buffer *scripts)
{
    gf_scripts_named(text, reading->dir, scripts);
    if (!gf_stages_read(stages, text))
        note_work(&reading->intent);
    for (size_t i = 0; i < stages->all.count; i++)
        if (!stages->all.items[i].compound || stages->all.items[i].opaque)
            read_stage(reading, &stages->all.items[i], stages->all.count == 1,
                       gf_buffer_text(scripts));
}

struct gf_intent gf_intent_read(struct gf_spawner *spawner, const char *command, const char *dir,
                                struct gf_buffer *scripts)
{
    struct reading reading = {spawner, dir, .scripts_left = MAX_SCRIPTS};

    gf_buffer_clear(scripts);
    read_text(&reading, command, &spawner->stages, scripts);
    return reading.intent;
}
