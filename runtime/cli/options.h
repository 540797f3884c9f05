/* options.h - gpufarm's command line. */
#ifndef GPUFARM_OPTIONS_H
#define GPUFARM_OPTIONS_H

#include <stdbool.h>

struct gf_config;
struct gf_error;

enum gf_parsed { GF_PARSED_BAD = -1, GF_PARSED_RUN, GF_PARSED_HELP, GF_PARSED_VERSION };

/* 'config' borrows from 'argv', whose order is kept. */
enum gf_parsed gf_options_parse(int argc, char **argv, struct gf_config *config,
                                struct gf_error *err);

void gf_options_print_help(void);

/* The arguments as a shell would take them, after 'program'. A command that continues a run leaves
 * out --fresh and --redo. The caller frees it. */
char *gf_options_quote(const char *program, char **argv, bool continuing);

#endif
