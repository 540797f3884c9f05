/* Preloaded, loses the first packet that rank 1 sends once the file $LOSSY_MPI_TRIGGER exists.
 * The send reports an error, unless $LOSSY_MPI_SILENT is set. */
#include <mpi.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

int MPI_Isend(const void *bytes, int count, MPI_Datatype type, int to, int tag, MPI_Comm ranks,
              MPI_Request *request)
{
    static bool has_lost;
    const char *trigger = getenv("LOSSY_MPI_TRIGGER");

    if (has_lost || to != 0 || !trigger || access(trigger, F_OK) < 0)
        return PMPI_Isend(bytes, count, type, to, tag, ranks, request);
    has_lost = true;
    *request = MPI_REQUEST_NULL;
    return getenv("LOSSY_MPI_SILENT") ? MPI_SUCCESS : MPI_ERR_OTHER;
}
