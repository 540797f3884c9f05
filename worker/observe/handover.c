#include "handover.h"

#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "notes.h"

#define MAX_INTERPRETERS 4
#define LOADER_BYTES 256
#define NO_LOADER 0

/* Names end before a version or a suffix, as in python3.12 and mpirun.openmpi. */
static const char interpreters[] = "python pypy platform-python bash sh dash zsh ksh csh tcsh perl";
static const char file_tools[] = "awk cat cp gawk mawk mv rm sed tee";
static const char launchers[] =
    "env find flock ionice make nice nohup numactl setsid stdbuf taskset time timeout xargs "
    "hydra_pmi_proxy mpiexec mpirun orterun prterun srun mamba micromamba pixi uv uvx";

/* These are often linked statically. They then pass the library on without loading it. */
static const char static_launchers[] = "micromamba pixi uv uvx";

union head {
    ElfW(Ehdr) elf;
    char text[2048];
};

bool gf_has_word(const char *list, const char *word, size_t length)
{
    for (size_t size; *list; list += size + (list[size] == ' ')) {
        size = strcspn(list, " ");
        if (size == length && memcmp(list, word, length) == 0)
            return true;
    }
    return false;
}

static bool is_among(const char *names, const char *path)
{
    const char *name = basename(path);

    return gf_has_word(names, name, strcspn(name, ".0123456789"));
}

bool gf_is_traced_program(const char *name)
{
    return is_among(interpreters, name) || is_among(file_tools, name);
}

/* A program that is given an interpreter, as in "nsys profile python", is a launcher too. */
static bool is_launcher(const char *path, char *const *argv)
{
    while (argv && *argv && *++argv)
        if (is_among(interpreters, *argv) || strcmp(basename(*argv), "torchrun") == 0)
            return true;
    return is_among(launchers, path);
}

/* Returns the open file, or -1. */
static int read_head(int dir_fd, const char *path, union head *head)
{
    int fd = gf_open_unnoted(dir_fd, path);

    memset(head, 0, sizeof *head);
    (void)!pread(fd, head, sizeof *head - 1, 0);
    return fd;
}

static uint64_t find_loader(int fd, const union head *head)
{
    char path[LOADER_BYTES] = "";
    struct stat file;
    ElfW(Phdr) part;
    size_t at = head->elf.e_phoff;

    for (int i = 0; i < head->elf.e_phnum && at <= sizeof *head - sizeof part; i++) {
        memcpy(&part, head->text + at, sizeof part);
        at += sizeof part;
        if (part.p_type == PT_INTERP)
            (void)!pread(fd, path, sizeof path - 1, (off_t)part.p_offset);
    }
    return *path && stat(path, &file) == 0 ? gf_facts_of(&file).inode : NO_LOADER;
}

uint64_t gf_own_loader(void)
{
    union head head;
    int fd = read_head(AT_FDCWD, "/proc/self/exe", &head);
    uint64_t loader = find_loader(fd, &head);

    close(fd);
    return loader;
}

uint64_t gf_address_loader(const char *address)
{
    const char *dash = strrchr(address, '-');

    return dash ? strtoull(dash + 1, NULL, 16) : NO_LOADER;
}

static const char *find_interpreter(char *script)
{
    if (memcmp(script, "#!", 2) != 0)
        return "/bin/sh";
    script += 2 + strspn(script + 2, " \t");
    script[strcspn(script, " \t\n")] = '\0';
    return script;
}

static struct gf_program examine(int dir_fd, const char *path, char *const *argv, uint64_t loader,
                                 int depth)
{
    union head head;
    int fd = read_head(dir_fd, path, &head);
    struct gf_program program = {.is_compiled = memcmp(head.text, ELFMAG, SELFMAG) == 0};

    if (program.is_compiled && (gf_is_traced_program(path) || is_launcher(path, argv))) {
        uint64_t needed = find_loader(fd, &head);

        program.takes_library =
            needed == NO_LOADER ? is_among(static_launchers, path) : needed == loader;
    } else if (!program.is_compiled && fd >= 0 && depth < MAX_INTERPRETERS) {
        program.takes_library =
            examine(dir_fd, find_interpreter(head.text), NULL, loader, depth + 1).takes_library;
    }
    if (fd >= 0)
        close(fd);
    return program;
}

struct gf_program gf_program_examine(int dir_fd, const char *path, char *const *argv,
                                     uint64_t loader)
{
    return examine(dir_fd, path, argv, loader, 0);
}

/* Copies the field that starts at 'from', and returns the end of the copy. */
static char *copy_field(char *to, const char *from)
{
    to = mempcpy(to, from, strcspn(from, ":"));
    *to = '\0';
    return to;
}

bool gf_address_find_notes(const char *address, char path[GF_ADDRESS_BYTES])
{
    const char *notes = strchr(address, ':'), *name = strrchr(address, ':');
    char target[GF_ADDRESS_BYTES] = "";

    if (notes == name)
        return false;
    copy_field(path, notes + 1);
    return readlink(path, target, sizeof target - 1) > 0 && strstr(target, name + 1);
}

static bool has_prefix(const char *entry, const char *prefix)
{
    return strncmp(entry, prefix, strlen(prefix)) == 0;
}

size_t gf_handover_bytes(char *const *envp)
{
    size_t bytes = 3 * sizeof *envp + sizeof GF_PRELOAD_PREFIX + GF_ADDRESS_BYTES;

    for (; *envp; envp++)
        bytes += sizeof *envp + (has_prefix(*envp, GF_PRELOAD_PREFIX) ? strlen(*envp) : 0);
    return bytes;
}

/* The library comes last, since sanitizers and allocators want to be first. */
char **gf_handover_write(char *const *envp, const char *address, void *room)
{
    char **copy = room;
    size_t count = 0, place = SIZE_MAX;

    for (; *envp; envp++) {
        if (has_prefix(*envp, GF_PRELOAD_PREFIX))
            place = count;
        if (!has_prefix(*envp, GF_ADDRESS_PREFIX))
            copy[count++] = *envp;
    }

    char *preload = (char *)(copy + count + 3);
    char *end = place < count ? stpcpy(stpcpy(preload, copy[place]), ":")
                              : stpcpy(preload, GF_PRELOAD_PREFIX);

    copy_field(end, address + strlen(GF_ADDRESS_PREFIX));
    copy[place < count ? place : count++] = preload;
    copy[count++] = (char *)address;
    copy[count] = NULL;
    return copy;
}

/* Returns whether anything of the variable is left. */
static bool remove_library(char *entry, const char *library)
{
    char *last = strrchr(entry, ':');

    if (last && strcmp(last + 1, library) == 0) {
        *last = '\0';
        return true;
    }
    return strcmp(entry + strlen(GF_PRELOAD_PREFIX), library) != 0;
}

bool gf_handover_take(char **envp, char address[GF_ADDRESS_BYTES])
{
    char library[GF_ADDRESS_BYTES], **given = envp, **kept = envp;

    while (*given && !has_prefix(*given, GF_ADDRESS_PREFIX))
        given++;
    if (!*given || strlen(*given) >= GF_ADDRESS_BYTES)
        return false;
    stpcpy(address, *given);
    copy_field(library, address + strlen(GF_ADDRESS_PREFIX));
    for (; *envp; envp++)
        if (envp != given &&
            (!has_prefix(*envp, GF_PRELOAD_PREFIX) || remove_library(*envp, library)))
            *kept++ = *envp;
    while (kept < envp)
        *kept++ = NULL;
    return true;
}
