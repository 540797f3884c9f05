/* system.h - files, threads and other programs. */
#ifndef GPUFARM_SYSTEM_H
#define GPUFARM_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct gf_buffer;
struct gf_env;
struct gf_error;

/* For a local descriptor, which is closed when its scope ends, unless it is negative. */
#define GF_AUTO_CLOSE __attribute__((cleanup(gf_close_variable)))
void gf_close_variable(const int *fd);

/* Appends a whole file. Returns 0, or -1 with errno: EFBIG when it exceeds 'limit' bytes. */
int gf_read_file(const char *path, size_t limit, struct gf_buffer *out);
int gf_read_all(int fd, size_t limit, struct gf_buffer *out);

/* The text of a small file such as the kernel's, without a last newline; "" if it cannot be read.
 * The arguments make its path. The caller frees it. */
char *gf_read_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Appends what one read gives. Returns as read(2) does. */
ssize_t gf_read_some(int fd, struct gf_buffer *out);

/* Returns 0, or -1 with errno. */
int gf_write_all(int fd, const void *bytes, size_t size);

/* Removes as much of a folder as it can. Follows no link. */
void gf_remove_tree(const char *path);

/* Starts a thread that receives no signals. Failure ends the process, as exhausted memory does. */
pthread_t gf_start_thread(void *(*run)(void *), void *argument);

/* A condition that can be waited for until a time of gf_monotonic_us. False once that has come. */
void gf_condition_init(pthread_cond_t *condition);
bool gf_condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_us);

/* Whether the farm takes this signal as a request to stop. */
bool gf_is_stop_signal(int signal_number);

/* The path of one of the project's private programs. The caller frees it. */
char *gf_helper_path(const char *name);

/* Appends the first 'name' in the environment's PATH. False when only bash can tell. */
bool gf_find_program(const char *name, const struct gf_env *env, int dir_fd,
                     struct gf_buffer *path);

/* Starts a program from PATH in a session of its own, with default signal handling.
 * 'fds' become its descriptors 0 to count-1; -1 stands for /dev/null. A NULL 'envp' passes on
 * this process's environment. Returns its pid, or -1 with 'err' filled. */
pid_t gf_start_program(const char *const *argv, char *const *envp, const int *fds, int count,
                       struct gf_error *err);

/* Replaces this process with a program from the PATH of 'env', or exits as a shell would. */
_Noreturn void gf_exec(const char *program, char *const *argv, const struct gf_env *env);

/* Runs a program and appends what it prints, on stdout and stderr, to 'out'. Returns its exit
 * code, or -1 with 'err' filled when it could not start, was killed or ran out of time. */
int gf_run_program(const char *const *argv, char *const *envp, int64_t timeout_us,
                   struct gf_buffer *out, struct gf_error *err);

#endif
