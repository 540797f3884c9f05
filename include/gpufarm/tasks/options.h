/* options.h - the options of a task, each declared once.
 * gf_task_options_table drives directives, the command line, --help, the checks, and what tells
 * tasks apart. A new option needs a member in task.h and a row there; tests then ask for it in the
 * Python package and the manual. */
#ifndef GPUFARM_TASK_OPTIONS_H
#define GPUFARM_TASK_OPTIONS_H

#include <stddef.h>
#include <stdint.h>

struct gf_error;
struct gf_option;
struct gf_task_options;

/* One option's value, on its way into the object that the option's table describes. */
struct gf_input {
    const struct gf_option *option;
    const char *value; /* the object may borrow it */
    void *object;
    void *member;
    struct gf_error *err;
};

/* Returns 0, or -1 with 'err' filled. */
typedef int gf_option_setter(const struct gf_input *in);

/* An option of a task or of a command. */
struct gf_option {
    const char *name;
    const char *argument; /* as --help shows it; NULL when it takes none */
    const char *help;
    gf_option_setter *set;
    size_t offset, size; /* of its member */
    int64_t least, most; /* for a number; a time has only the first */
};

#define GF_MEMBER(type, member)                                                                    \
    .offset = offsetof(type, member), .size = sizeof(((type *)0)->member)

int gf_option_set(const struct gf_option *option, void *object, const char *value,
                  struct gf_error *err);

gf_option_setter gf_set_int, gf_set_duration;

enum {
    GF_OPTION_TEXT = 1 << 0,     /* its member points to a string */
    GF_OPTION_RESOURCE = 1 << 1, /* it changes what a task runs on, and so what its timing means */
    GF_OPTION_OF_CARD = 1 << 2,  /* it cannot go with gpus=0 */
    GF_OPTION_CLEARS = 1 << 3,   /* an empty value zeroes its member */
};

struct gf_task_option {
    struct gf_option option;
    unsigned kind;        /* of GF_OPTION_* */
    const char *synonyms; /* other programs' names for it, which get a hint; or NULL */
    const char *flag;     /* the option of gpufarm that sets its default, or NULL */
};

/* Ends with a row that has no name. */
extern const struct gf_task_option gf_task_options_table[];

#define GF_MOST_TASK_OPTIONS 64
#define GF_EACH_TASK_OPTION(row)                                                                   \
    for (const struct gf_task_option *(row) = gf_task_options_table; (row)->option.name; (row)++)

/* Sets an option that has a flag. 'options' borrows 'value'. Returns 0, or -1 with 'err' filled. */
int gf_task_option_set(const struct gf_task_option *row, struct gf_task_options *options,
                       const char *value, struct gf_error *err);

#endif
