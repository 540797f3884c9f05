/* packages.h - the installed packages that modules belong to, by the records of their installer. */
#ifndef GPUFARM_OBSERVE_PACKAGES_H
#define GPUFARM_OBSERVE_PACKAGES_H

struct gf_notes;
struct gf_traced;

/* Adds those of the noted modules. What it learns of a folder serves later calls, from any thread,
 * until something is installed there. */
void gf_packages_find(const struct gf_notes *notes, struct gf_traced *traced);

#endif
