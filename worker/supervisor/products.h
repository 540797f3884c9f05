/* products.h - lists what a successful task has left behind, and checks its outputs=. */
#ifndef GPUFARM_SUPERVISOR_PRODUCTS_H
#define GPUFARM_SUPERVISOR_PRODUCTS_H

#include "finished.h"

struct gf_buffer;

/* Appends to 'lines', as tasks/products.h describes; and to 'cause' if the task has failed after
 * all. It looks at files, and may be called by several threads. */
void gf_outputs_record(const struct gf_finished *task, struct gf_buffer *lines,
                       struct gf_buffer *cause);

#endif
