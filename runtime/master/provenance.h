/* provenance.h - which code and settings a run used. Git is asked in a thread, beside the tasks. */
#ifndef GPUFARM_PROVENANCE_H
#define GPUFARM_PROVENANCE_H

#include <stdbool.h>

struct gf_provenance;
struct gf_run;

struct gf_provenance *gf_provenance_start(void);

/* Once it is ready, or at once with 'wait', records it, frees it and sets '*provenance' to NULL. */
void gf_provenance_record(struct gf_provenance **provenance, struct gf_run *run, bool wait);

#endif
