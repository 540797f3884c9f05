/* summary.h - what the user sees of a run: an opening line, progress, and a closing summary. */
#ifndef GPUFARM_MASTER_SUMMARY_H
#define GPUFARM_MASTER_SUMMARY_H

#include "farm.h"

/* Prints the opening line. */
struct gf_summary *gf_summary_create(const struct gf_farm *farm);

/* Accepts NULL. */
void gf_summary_destroy(struct gf_summary *summary);

/* 'leftovers' names the processes that were ended after it, or is NULL. */
void gf_summary_add_attempt(struct gf_summary *summary, const struct gf_lease *lease,
                            const struct gf_attempt *attempt, const char *leftovers);

/* What a slot's health check said against it. */
void gf_summary_add_fault(struct gf_summary *summary, int host, int slot, const char *fault);

/* Tells the user, and returns the reason in words. */
const char *gf_summary_retire(struct gf_summary *summary, int host, int slot,
                              enum gf_retirement why);

void gf_summary_show_progress(struct gf_summary *summary, int64_t now_us);
void gf_summary_close(struct gf_summary *summary, int64_t now_us, int exit_status);

#endif
