/* explain.h - verdicts in words. */
#ifndef GPUFARM_RESUME_EXPLAIN_H
#define GPUFARM_RESUME_EXPLAIN_H

#include "verdicts.h"

/* With 'quiet', only what needs the user's attention. */
void gf_explain_verdicts(const struct gf_verdicts *verdicts, size_t task_count, bool quiet);

/* One line of --dry-run. */
void gf_print_verdict(enum gf_verdict verdict, const char *source, const struct gf_task *task);

#endif
