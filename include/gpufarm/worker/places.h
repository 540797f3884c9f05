/* places.h - tells the user's files from installed software, caches and temporary files. */
#ifndef GPUFARM_PLACES_H
#define GPUFARM_PLACES_H

#include <stdbool.h>

struct gf_places;

/* All paths are absolute and plain: no ".", ".." or doubled slash. 'dir' is the task's own, or
 * NULL. It and the farm's directory are the project, which is the user's wherever it is. */
struct gf_places *gf_places_create(const char *dir);
void gf_places_destroy(struct gf_places *places);

void gf_places_add_cache(struct gf_places *places, const char *folder);
void gf_places_add_temporary(struct gf_places *places, const char *folder);

/* Looks at files only for a path through bin, lib or the like, and once for each such folder. */
bool gf_places_is_users(struct gf_places *places, const char *path);

#endif
