/* gf-interpose.so - what a warm-start server cannot do in Python. It shows the server which
 * variables compiled code reads during the imports, and it keeps tasks and their exits quick. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOG_VARIABLE "GPUFARM_GETENV_LOG"

static char *look_up(const char *name)
{
    size_t length = strlen(name);

    for (char **entry = environ; length && entry && *entry; entry++) {
        if (**entry == *name && strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return *entry + length + 1;
    }
    return NULL;
}

char *getenv(const char *name)
{
    const char *log = look_up(LOG_VARIABLE);

    if (log) {
        int saved_errno = errno;
        int fd = open(log, O_WRONLY | O_APPEND | O_CLOEXEC);

        if (fd >= 0) {
            (void)!write(fd, name, strlen(name) + 1);
            close(fd);
        }
        errno = saved_errno;
    }
    return look_up(name);
}

char *secure_getenv(const char *name)
{
    return getenv(name);
}

/* The imports leave holes in the heap, so nothing pins its top, and glibc would hand a training
 * step's buffers back to the kernel after every step: a fifth of the time of a run on the CPU. */
__attribute__((constructor)) static void keep_freed_memory(void)
{
    if (look_up("MALLOC_TRIM_THRESHOLD_") || look_up("MALLOC_MMAP_THRESHOLD_") ||
        look_up("GLIBC_TUNABLES"))
        return;
    mallopt(M_MMAP_THRESHOLD, 32 << 20); /* where glibc's own adjustment ends */
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

static int is_libtorch(void *library)
{
    static _Thread_local void *latest;
    static _Thread_local int answer;
    Dl_info info;

    if (library != latest)
        answer = dladdr(library, &info) && strstr(info.dli_fname, "/libtorch_");
    latest = library;
    return answer;
}

/* Loading PyTorch registers thousands of operators, each with a destructor that unregisters it.
 * Running those would be the larger part of a warm task's overhead, and changes nothing. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
int __cxa_atexit(void (*destroy)(void *), void *object, void *library)
{
    static _Atomic(int (*)(void (*)(void *), void *, void *)) next;

    if (!next)
        next = dlsym(RTLD_NEXT, "__cxa_atexit");
    return look_up(LOG_VARIABLE) && is_libtorch(library) ? 0 : next(destroy, object, library);
}

static int real_stderr;

static void end_silence(void)
{
    dup2(real_stderr, STDERR_FILENO);
}

/* For Py_AtExit: hides what the handlers that Python calls after this one print. */
void gf_silence_until_exit(void)
{
    real_stderr = dup(STDERR_FILENO);
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    atexit(end_silence);
}
