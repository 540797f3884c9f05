#include <mpi.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/transport/network.h"

#define TAG 1
#define FINALIZE_SECONDS 20
#define FAREWELL_US (200 * GF_MILLISECOND)

struct send {
    MPI_Request request;
    void *bytes;
};

struct gf_network {
    int rank;
    int size;
    MPI_Request receipt;
    char packet[GF_PACKET_BYTES];
    GF_ARRAY(struct send) sends;
};

struct gf_network *gf_network_open(bool one_host)
{
    struct gf_network *network = gf_alloc(1, sizeof *network);
    cpu_set_t cpus;
    bool knows_cpus = sched_getaffinity(0, sizeof cpus, &cpus) == 0;
    int provided;

    /* Looking for fast networks would double the start-up. Across hosts, the site knows best. */
    if (one_host)
        setenv("OMPI_MCA_pml", "ob1", 0);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    if (knows_cpus) /* MPI may bind this process, and a restart would take that for the user's wish
                     */
        sched_setaffinity(0, sizeof cpus, &cpus);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &network->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &network->size);
    network->receipt = MPI_REQUEST_NULL;
    return network;
}

static bool is_over(struct send *send)
{
    int done = 0;

    if (MPI_Test(&send->request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done)
        return false;
    free(send->bytes);
    return true;
}

static void retire_sends(struct gf_network *network)
{
    size_t kept = 0;

    for (size_t i = 0; i < network->sends.count; i++)
        if (!is_over(&network->sends.items[i]))
            network->sends.items[kept++] = network->sends.items[i];
    network->sends.count = kept;
}

static volatile sig_atomic_t final_status;

static void give_up(int signal_number)
{
    (void)signal_number;
    _exit(final_status);
}

void gf_network_close(struct gf_network *network, bool together, int exit_status)
{
    if (!network)
        return;
    final_status = exit_status;
    signal(SIGALRM, give_up);
    alarm(FINALIZE_SECONDS);

    int64_t deadline_us = together ? GF_NEVER : gf_monotonic_us() + FAREWELL_US;

    for (retire_sends(network); network->sends.count && gf_monotonic_us() < deadline_us;
         retire_sends(network))
        gf_sleep_us(GF_MILLISECOND);
    if (!together)
        _exit(exit_status);
    if (network->receipt != MPI_REQUEST_NULL) {
        MPI_Cancel(&network->receipt);
        MPI_Wait(&network->receipt, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    alarm(0);
    free(network->sends.items);
    free(network);
}

bool gf_network_agree(bool answer)
{
    MPI_Bcast(&answer, 1, MPI_C_BOOL, 0, MPI_COMM_WORLD);
    return answer;
}

int gf_network_rank(const struct gf_network *network)
{
    return network->rank;
}

int gf_network_size(const struct gf_network *network)
{
    return network->size;
}

void gf_network_send(struct gf_network *network, int rank, const void *bytes, size_t size)
{
    struct send send = {MPI_REQUEST_NULL, memcpy(gf_realloc(NULL, size), bytes, size)};

    MPI_Isend(send.bytes, (int)size, MPI_BYTE, rank, TAG, MPI_COMM_WORLD, &send.request);
    if (!is_over(&send))
        GF_PUSH(network->sends, send);
}

const void *gf_network_receive(struct gf_network *network, int *from, size_t *size)
{
    MPI_Status status;
    int done = 0, count;

    if (network->receipt == MPI_REQUEST_NULL)
        MPI_Irecv(network->packet, GF_PACKET_BYTES, MPI_BYTE, MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD,
                  &network->receipt);

    /* Open MPI may notice a packet in one test and deliver it only in the next. */
    for (int tests = 0; tests < 2 && !done; tests++)
        if (MPI_Test(&network->receipt, &done, &status) != MPI_SUCCESS)
            return NULL;
    if (!done) {
        retire_sends(network);
        return NULL;
    }
    MPI_Get_count(&status, MPI_BYTE, &count);
    *from = status.MPI_SOURCE;
    *size = count;
    return network->packet;
}

const char *gf_network_version(void)
{
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;

    MPI_Get_library_version(version, &length);
    version[strcspn(version, ",\n")] = '\0';
    return version;
}
