/* A traced process's start and end, and how a use of a path becomes a note. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "gpufarm/base/system_paths.h"
#include "library.h"

#define NO_FACTS ((struct gf_facts){0})

/* An older file is hardly that of a task which runs beside this one, so it is not worth reading. */
#define RECENT_SECONDS 3600

static const char cache_variables[] =
    "CUDA_CACHE_PATH CUPY_CACHE_DIR HF_DATASETS_CACHE HF_HOME HF_HUB_CACHE "
    "JAX_COMPILATION_CACHE_DIR KERAS_HOME MIOPEN_CUSTOM_CACHE_DIR MIOPEN_USER_DB_PATH MPLCONFIGDIR "
    "NUMBA_CACHE_DIR PIP_CACHE_DIR PYTHONPYCACHEPREFIX TORCHINDUCTOR_CACHE_DIR "
    "TORCH_EXTENSIONS_DIR TORCH_HOME TRANSFORMERS_CACHE TRITON_CACHE_DIR UV_CACHE_DIR "
    "XDG_CACHE_HOME XDG_CONFIG_HOME XDG_RUNTIME_DIR";

/* Launchers that are Python scripts. */
static const char environment_managers[] = "conda hatch pdm pipenv poetry";

/* The Python with which "uv run" installs a project, which reads its README and the like. */
#define UV_BUILDS "/builds-v0/"

static struct {
    char address[GF_ADDRESS_BYTES];
    struct gf_notes *notes; /* NULL unless it is traced */
    struct gf_notes *paused;
    pid_t pid;
    bool is_launcher;
    _Atomic bool has_noted;
    char bytecode_prefix[PATH_MAX];
} process;

const char *gf_own_address(void)
{
    return process.notes ? process.address : NULL;
}

bool gf_notes_own_files(void)
{
    return process.notes && !process.is_launcher;
}

static bool make_absolute(int dir_fd, const char *path, char whole[PATH_MAX])
{
    char link[32];
    ssize_t length = 0;

    if (*path != '/' && dir_fd == AT_FDCWD) {
        length = getcwd(whole, PATH_MAX) ? (ssize_t)strlen(whole) : -1;
    } else if (*path != '/') {
        snprintf(link, sizeof link, "/proc/self/fd/%d", dir_fd);
        length = readlink(link, whole, PATH_MAX);
    }
    if (length < 0 || length + strlen(path) + 2 > PATH_MAX)
        return false;
    if (length > 1)
        whole[length++] = '/';
    stpcpy(whole + length, path);
    return true;
}

/* Python opens only FOLDER/__pycache__/NAME.TAG.pyc, or PREFIX/FOLDER/NAME.TAG.pyc, when that is
 * current. Turns such a path into FOLDER/NAME.py. */
static bool find_source(char *path)
{
    static const char cache[] = "/__pycache__/";
    char *name = basename(path), *tag = strchr(name, '.'), *folder = strstr(path, cache);
    size_t prefix = strlen(process.bytecode_prefix);

    if (!tag || tag == strrchr(name, '.') || strcmp(strrchr(name, '.'), ".pyc") != 0)
        return false;
    if (folder && folder + strlen(cache) == name) {
        stpcpy(tag, ".py");
        memmove(folder + 1, name, strlen(name) + 1);
    } else if (prefix && strncmp(path, process.bytecode_prefix, prefix) == 0) {
        stpcpy(tag, ".py");
        prefix -= path[prefix - 1] == '/';
        memmove(path, path + prefix, strlen(path + prefix) + 1);
    }
    return true;
}

static bool is_module(const char *path)
{
    const char *suffix = strrchr(path, '.');

    return suffix && (strcmp(suffix, ".py") == 0 || strstr(basename(path), ".so"));
}

/* Scripts set these variables too, so only the process itself knows them. */
static void note_folders(void)
{
    char path[PATH_MAX];

    for (char **entry = environ; entry && *entry; entry++) {
        size_t length = strcspn(*entry, "=");
        enum gf_note_kind kind = gf_has_word(cache_variables, *entry, length) ? GF_NOTE_CACHE_FOLDER
                                 : gf_has_word("TMPDIR", *entry, length) ? GF_NOTE_TEMPORARY_FOLDER
                                                                         : GF_NOTE_UNFINISHED;

        if (kind && (*entry)[length] && (*entry)[length + 1] &&
            make_absolute(AT_FDCWD, *entry + length + 1, path) &&
            gf_notes_claim(process.notes, kind, path))
            gf_notes_add(process.notes, kind, path, NO_FACTS);
    }
}

/* The working directory is listed for many reasons, such as an import. */
static bool is_notable(enum gf_note_kind kind, const struct stat *file)
{
    struct stat here;

    if (kind != GF_NOTE_LIST_FOLDER)
        return S_ISREG(file->st_mode);
    return stat(".", &here) < 0 || gf_facts_of(&here).inode != gf_facts_of(file).inode;
}

static void add_note(enum gf_note_kind kind, char *path, int fd)
{
    bool is_there = kind != GF_NOTE_REMOVE;
    struct stat file;

    if (kind == GF_NOTE_READ && find_source(path))
        fd = -1;
    if (gf_find_installed(path)) {
        if (kind != GF_NOTE_READ || !is_module(path))
            return;
        kind = GF_NOTE_MODULE;
        is_there = false;
    } else if (gf_is_system_path(path)) {
        return;
    }
    if (!gf_notes_claim(process.notes, kind, path) ||
        (is_there && ((fd < 0 ? stat(path, &file) : fstat(fd, &file)) || !is_notable(kind, &file))))
        return;
    gf_notes_add(process.notes, kind, path, is_there ? gf_facts_of(&file) : NO_FACTS);
    if (!process.has_noted) {
        process.has_noted = true;
        note_folders();
    }
}

void gf_note_use(enum gf_note_kind kind, int dir_fd, const char *path, int fd)
{
    int saved_errno = errno;
    char whole[PATH_MAX];

    if (make_absolute(dir_fd, path, whole))
        add_note(kind, whole, fd);
    errno = saved_errno;
}

void gf_note_replacing(int dir_fd, const char *path)
{
    int saved_errno = errno;
    char whole[PATH_MAX];
    struct stat file;

    if (gf_notes_own_files() && path && make_absolute(dir_fd, path, whole) &&
        !gf_is_system_path(whole) && gf_notes_claim(process.notes, GF_NOTE_REPLACE, whole) &&
        stat(whole, &file) == 0 && S_ISREG(file.st_mode) && file.st_size &&
        file.st_mtime > time(NULL) - RECENT_SECONDS)
        gf_notes_add(process.notes, GF_NOTE_REPLACE, whole,
                     (struct gf_facts){.mtime_ns = gf_facts_of(&file).mtime_ns,
                                       .sample = gf_sample_file(whole, file.st_size)});
    errno = saved_errno;
}

void gf_note_rename(int old_dir_fd, const char *old_path, int new_dir_fd, const char *new_path)
{
    int saved_errno = errno;
    char both[2 * PATH_MAX];
    struct stat file;

    if (fstatat(new_dir_fd, new_path, &file, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(file.st_mode)) {
        gf_note_use(GF_NOTE_REMOVE, old_dir_fd, old_path, -1);
        gf_note_use(GF_NOTE_WRITE, new_dir_fd, new_path, -1);
    } else if (make_absolute(new_dir_fd, new_path, both) &&
               make_absolute(old_dir_fd, old_path, stpcpy(strchr(both, '\0'), "\n"))) {
        gf_notes_add(process.notes, GF_NOTE_MOVE_FOLDER, both, NO_FACTS);
    }
    errno = saved_errno;
}

static void attach(int fd)
{
    process.notes = gf_notes_map(fd);
    process.pid = getpid();
}

static void attach_to_task(void)
{
    char path[GF_ADDRESS_BYTES];
    int fd = gf_address_find_notes(process.address, path) ? open(path, O_RDWR | O_CLOEXEC) : -1;

    if (fd >= 0) {
        attach(fd);
        close(fd);
    }
}

void gf_change_address(const char *address)
{
    if (process.notes) {
        process.paused = process.notes;
        process.notes = NULL;
    }
    snprintf(process.address, sizeof process.address, "%s", address);
    attach_to_task();
    if (process.notes && process.paused) {
        gf_notes_add_all(process.notes, process.paused);
        gf_notes_unmap(process.paused);
        process.paused = NULL;
    }
}

/* Bash has a getenv of its own, which does not work yet. */
static void find_bytecode_prefix(void)
{
    static const char name[] = "PYTHONPYCACHEPREFIX=";

    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, name, strlen(name)) == 0 && (*entry)[strlen(name)])
            make_absolute(AT_FDCWD, *entry + strlen(name), process.bytecode_prefix);
}

static bool is_launcher(void)
{
    const char *started = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    char program[PATH_MAX] = "";

    if (gf_has_word(environment_managers, basename(started), strlen(basename(started))) ||
        strstr(started, UV_BUILDS))
        return true;
    if (gf_is_traced_program(program_invocation_short_name))
        return false;

    /* The caller may have chosen any argv[0]. */
    return readlink("/proc/self/exe", program, sizeof program - 1) < 0 ||
           !gf_is_traced_program(program);
}

__attribute__((constructor)) static void begin(void)
{
    int saved_errno = errno;

    if (!environ || !gf_handover_take(environ, process.address))
        return;
    process.is_launcher = is_launcher();
    find_bytecode_prefix();
    if (strchr(process.address, ':')) {
        attach_to_task();
    } else {
        close((int)strtol(basename(process.address), NULL, 10));
        attach(-1);
    }
    errno = saved_errno;
}

static int note_library(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size, (void)unused;
    if (strchr(library->dlpi_name, '/'))
        gf_note_use(GF_NOTE_READ, AT_FDCWD, library->dlpi_name, -1);
    return 0;
}

/* The loader opens extension modules unseen. In a fork, its lock may be held for ever. */
__attribute__((destructor)) static void end(void)
{
    if (!gf_notes_own_files() || process.pid != getpid())
        return;
    dl_iterate_phdr(note_library, NULL);
    if (process.has_noted)
        note_folders();
}

/* Lets a program that was built with AddressSanitizer start although this library is loaded. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
GF_EXPORTED const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
