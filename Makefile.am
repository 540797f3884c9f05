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
UNIT_TESTS =
CLEANFILES =
EXTRA_DIST = autogen.sh CONTRIBUTING.md pytest.ini docs examples python scripts \
    tests/bench tests/conftest.py tests/e2e tests/fixtures tests/fuzz tests/programs \
    tests/requirements.txt tests/tools

include runtime/base/module.am
include runtime/batch/module.am
include runtime/shell/module.am
include runtime/files/module.am
include runtime/taskfile/module.am
include runtime/cluster/module.am
include runtime/policy/module.am
include runtime/scheduler/module.am
include runtime/run/module.am
include runtime/journal/module.am
include runtime/rundir/module.am
include runtime/transport/module.am
include runtime/resume/module.am
include runtime/master/module.am
include runtime/selftest/module.am
include runtime/report/module.am
include runtime/cli/module.am
include worker/gpu/module.am
include worker/topology/module.am
include worker/observe/module.am
include worker/launch/module.am
include worker/warm/module.am
include worker/supervisor/module.am
include worker/agent/module.am
include tests/tools/module.am
include tests/bench/module.am
include share/module.am

# Whole folders are copied, with whatever has been run or built in them.
dist-hook:
	chmod -R u+w $(distdir)
	find $(distdir) \( -name __pycache__ -o -name '*.egg-info' -o -name .deps \) -prune -exec rm -rf {} +
	rm -rf $(distdir)/examples/*.run $(distdir)/python/build

print-cppflags:
	@echo -I$(abs_srcdir)/include $(AM_CPPFLAGS) \
	    '-DPACKAGE_NAME="$(PACKAGE_NAME)"' '-DPACKAGE_VERSION="$(PACKAGE_VERSION)"'

check_PROGRAMS += $(UNIT_TESTS)
TESTS = $(UNIT_TESTS)

if !HAVE_CHECK
$(UNIT_TESTS): need-check
need-check:
	@echo "The unit tests need Check: install check or check-devel, then configure again." >&2
	@false
endif
