/* selftest.h - --self-test: a task file that tries every card, and the verdict on its run.
 * The farm in between is the ordinary one. */
#ifndef GPUFARM_SELFTEST_H
#define GPUFARM_SELFTEST_H

#include <stddef.h>

struct gf_error;
struct gf_layout;

/* A name for the task file, in a new folder below the current one. The caller frees it. */
char *gf_self_test_name(void);

/* Creates the folder and the file. Returns 0, or -1 with 'err' filled. */
int gf_self_test_write(const char *task_file, int card_count, struct gf_error *err);

/* Prints the table and returns the exit status. Removes the folder unless something failed. */
int gf_self_test_judge(const char *task_file, const char *run_dir,
                       const struct gf_layout *const *hosts, size_t host_count);

#endif
