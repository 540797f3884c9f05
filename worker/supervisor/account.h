/* account.h - the files of one task, from its line, its options and its trace.
 * The worker's loop opens an account. Only the inventory's thread does the rest, which can block.
 */
#ifndef GPUFARM_SUPERVISOR_ACCOUNT_H
#define GPUFARM_SUPERVISOR_ACCOUNT_H

#include "statement.h"

struct gf_account;

/* Each text may be NULL. */
struct gf_account_terms {
    const char *run_dir; /* borrowed for as long as the account lasts; the rest are copied */
    const char *dir;
    const char *inputs;
    const char *outputs;
    const char *scripts; /* from gf_scripts_named */
    const char *named;   /* from gf_files_named */
};

/* Takes over 'trace'. */
struct gf_account *gf_account_open(const struct gf_account_terms *terms, struct gf_trace *trace,
                                   struct gf_task_span span);
void gf_account_destroy(struct gf_account *account);

/* Asks for its files to be looked at. 'end_ns' is 0 while the task runs. */
void gf_account_want(struct gf_account *account, struct gf_stock *stock, int64_t end_ns);

/* After such a look at the files of a running task. */
void gf_account_note(struct gf_account *account, const struct gf_stock *stock);

const struct gf_task_files *gf_account_files(const struct gf_account *account);

#endif
