AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include \
    $(MPI_CFLAGS) $(HWLOC_CFLAGS) $(CJSON_CFLAGS) $(XXHASH_CFLAGS) $(CHECK_CFLAGS)
AM_CFLAGS = -std=c11 -Wall -Wextra -Wshadow -pthread
AM_LDFLAGS = -Wl,--as-needed
ARFLAGS = cr

# One archive, from which each program takes only the modules, and so the libraries, that it uses.
noinst_LIBRARIES = libgpufarm.a
libgpufarm_a_SOURCES =
LDADD = libgpufarm.a $(CJSON_LIBS) $(XXHASH_LIBS)
UNIT_LIBS = $(LDADD) $(HWLOC_LIBS) $(CHECK_LIBS)

# Programs find their helpers relative to themselves.
helperdir = $(bindir)/../libexec/gpufarm

bin_PROGRAMS =
helper_PROGRAMS =
helper_DATA =
dist_man_MANS =
check_PROGRAMS =
check_DATA =
UNIT_TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = autogen.sh

include runtime/base/module.am
include runtime/shell/module.am
include runtime/taskfile/module.am
include runtime/scheduler/module.am
include runtime/journal/module.am
include runtime/transport/module.am
include runtime/master/module.am
include runtime/report/module.am
include runtime/cli/module.am
include worker/gpu/module.am
include worker/topology/module.am
include worker/launch/module.am
include worker/warm/module.am
include worker/supervisor/module.am
include worker/agent/module.am
include tests/tools/module.am
include tests/bench/module.am

check_PROGRAMS += $(UNIT_TESTS)
TESTS = $(UNIT_TESTS)

if !HAVE_CHECK
$(UNIT_TESTS): need-check
need-check:
	@echo "The unit tests need Check: install check or check-devel, then configure again." >&2
	@false
endif
