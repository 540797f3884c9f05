/* survey.h - one vendor's cards: which this process can reach, and which it was granted. */
#ifndef GPUFARM_SURVEY_H
#define GPUFARM_SURVEY_H

#include "gpufarm/base/set.h"
#include "listing.h"

struct gf_survey {
    enum gf_vendor vendor;
    enum gf_probe_status status; /* of the attempt to list them all at once */
    char problem[320];
    int count;
    struct gf_device items[GF_MAX_DEVICES];
    int numbers[GF_MAX_DEVICES]; /* each one's index in PCI or ROCr order, or -1 */
    struct gf_set broken;        /* the numbers of cards that cannot be opened */
    char why_none[400];          /* when it has cards but none is granted */
};

/* Fills in the reachable cards of 'survey->vendor'. */
void gf_survey_take(struct gf_survey *survey);

/* Grants the cards that the NVIDIA driver shows under 'list' and the inherited order. */
void gf_survey_ask_driver(struct gf_survey *survey, const char *list);

/* Marks the cards that variables and batch systems grant. 'mixed' hosts have both vendors'. */
void gf_survey_grant(struct gf_survey *survey, bool mixed);

/* Splits a list at its commas. */
struct gf_names gf_split_names(const char *list);

#endif
