/* A task that is an MPI program. Each rank prints how many there are, and its CPUs. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(void)
{
    static const char label[] = "Cpus_allowed_list:\t";
    char line[4096];
    int one = 1, ranks;

    MPI_Init(NULL, NULL);
    MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    FILE *status = fopen("/proc/self/status", "re");

    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, label, strlen(label)) == 0)
            printf("%d %s", ranks, line + strlen(label));
    if (status)
        fclose(status);
    return MPI_Finalize();
}
