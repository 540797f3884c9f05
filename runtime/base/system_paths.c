#include "gpufarm/base/system_paths.h"

#include <string.h>

static const char *const system_folders[] = {"/proc/",
                                             "/sys/",
                                             "/dev/",
                                             "/etc/",
                                             "/bin/",
                                             "/sbin/",
                                             "/lib/",
                                             "/lib64/",
                                             "/usr/bin/",
                                             "/usr/sbin/",
                                             "/usr/lib",
                                             "/usr/share/",
                                             "/usr/include/",
                                             "/usr/local/bin/",
                                             "/usr/local/lib",
                                             "/run/user/",
                                             "/var/cache/",
                                             "/var/spool/",
                                             "/var/lib/sss/",
                                             "/nix/",
                                             "/cvmfs/",
                                             "/usr/local/cuda",
                                             "/usr/local/share/",
                                             "/opt/rocm",
                                             "/opt/nvidia/",
                                             "/snap/",
                                             NULL};

static const char *const system_parts[] = {"/lib/python2.",
                                           "/lib/python3.",
                                           "/lib64/python3.",
                                           "/lib/pypy",
                                           "/libexec/gpufarm/",
                                           "/bin/gpufarm",
                                           NULL};

const char *gf_find_installed(const char *path)
{
    const char *folder = strstr(path, "/site-packages/");

    if (!folder)
        folder = strstr(path, "/dist-packages/");
    return folder ? strchr(folder + 1, '/') + 1 : NULL;
}

bool gf_is_system_path(const char *path)
{
    for (const char *const *folder = system_folders; *folder; folder++)
        if (strncmp(path, *folder, strlen(*folder)) == 0)
            return strncmp(path, "/dev/shm/", strlen("/dev/shm/")) != 0;
    for (const char *const *part = system_parts; *part; part++)
        if (strstr(path, *part))
            return true;
    return false;
}
