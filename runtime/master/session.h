/* session.h - this farm's hold on the run directory: its lock, its journal and its mailbox.
 * Everything is checked before anything is written. From then on, every record that is applied to
 * the run goes into the journal. */
#ifndef GPUFARM_MASTER_SESSION_H
#define GPUFARM_MASTER_SESSION_H

#include "farm.h"

/* Creates the farm's remaining parts, records the plan and welcomes the ranks. Returns -1 if it
 * has, and otherwise the exit status of a run that is over already. */
int gf_session_begin(struct gf_farm *farm);

/* Closes whatever was opened, so that another farm may have the run. Returns 'exit_status', or
 * GF_EXIT_BROKEN if records were lost. */
int gf_session_end(struct gf_farm *farm, int exit_status);

#endif
