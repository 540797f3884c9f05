#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/cpus.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/transport/network.h"

/* A packet's tag is its number between the two ranks. Every MPI allows this many. */
#define TAGS 32768
#define BROKEN (-1)

#define AGREEMENT_US (120 * GF_SECOND)
#define FINALIZE_SECONDS 20
#define FAREWELL_US (200 * GF_MILLISECOND)

struct send {
    MPI_Request request;
    void *bytes;
    int rank;
};

/* The next tag in each direction, or BROKEN. */
struct link {
    int out, in;
};

struct gf_network {
    int rank;
    int size;
    struct link *links;
    MPI_Request receipt;
    char packet[GF_PACKET_BYTES];
    GF_ARRAY(struct send) sends;
};

struct gf_network *gf_network_open(bool one_host)
{
    struct gf_network *network = gf_alloc(1, sizeof *network);
    struct gf_set cpus = gf_cpus_of_thread(0);
    int provided;

    /* Looking for fast networks would double the start-up. Across hosts, the site knows best. */
    if (one_host)
        setenv("OMPI_MCA_pml", "ob1", 0);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);

    /* MPI may bind this process, and a restart would take that for the user's wish. */
    gf_bind_thread(0, &cpus);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &network->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &network->size);
    network->links = gf_alloc(network->size, sizeof *network->links);
    network->receipt = MPI_REQUEST_NULL;
    return network;
}

/* 'error' is that of starting the send. */
static bool is_over(struct gf_network *network, struct send *send, int error)
{
    char cause[MPI_MAX_ERROR_STRING] = "";
    int done = 0, length;

    if (!error && !(error = MPI_Test(&send->request, &done, MPI_STATUS_IGNORE)) && !done)
        return false;
    if (error && network->links[send->rank].out != BROKEN) {
        MPI_Error_string(error, cause, &length);
        gf_say("rank %d cannot send to rank %d any more: %s", network->rank, send->rank, cause);
        network->links[send->rank].out = BROKEN;
    }
    free(send->bytes);
    return true;
}

static void retire_sends(struct gf_network *network)
{
    size_t kept = 0;

    for (size_t i = 0; i < network->sends.count; i++)
        if (!is_over(network, &network->sends.items[i], MPI_SUCCESS))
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
    free(network->links);
    free(network);
}

bool gf_network_agree(bool answer)
{
    int64_t deadline_us = gf_monotonic_us() + AGREEMENT_US;
    MPI_Request request;
    int done = 0, error = MPI_Ibcast(&answer, 1, MPI_C_BOOL, 0, MPI_COMM_WORLD, &request);

    while (!error && !(error = MPI_Test(&request, &done, MPI_STATUS_IGNORE)) && !done &&
           gf_monotonic_us() < deadline_us)
        gf_sleep_us(GF_MILLISECOND / 4);
    if (error || !done) {
        gf_say("MPI has started, but its ranks cannot reach each other");
        _exit(GF_EXIT_BROKEN);
    }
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
    struct link *link = &network->links[rank];

    if (link->out == BROKEN)
        return;

    struct send send = {MPI_REQUEST_NULL, memcpy(gf_realloc(NULL, size), bytes, size), rank};
    int error =
        MPI_Isend(send.bytes, (int)size, MPI_BYTE, rank, link->out, MPI_COMM_WORLD, &send.request);

    link->out = (link->out + 1) % TAGS;
    if (!is_over(network, &send, error))
        GF_PUSH(network->sends, send);
}

/* Messages span packets, so nothing after a missing one could be understood. */
static bool is_in_order(struct gf_network *network, const MPI_Status *status)
{
    int *expected = &network->links[status->MPI_SOURCE].in;

    if (*expected != BROKEN && *expected != status->MPI_TAG)
        gf_say("rank %d has missed a packet from rank %d, and cannot hear it any more",
               network->rank, status->MPI_SOURCE);
    *expected = *expected == status->MPI_TAG ? (*expected + 1) % TAGS : BROKEN;
    return *expected != BROKEN;
}

const void *gf_network_receive(struct gf_network *network, int *from, size_t *size)
{
    MPI_Status status;
    int done = 0, count;

    if (network->receipt == MPI_REQUEST_NULL)
        MPI_Irecv(network->packet, GF_PACKET_BYTES, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG,
                  MPI_COMM_WORLD, &network->receipt);

    /* Open MPI may notice a packet in one test and deliver it only in the next. */
    for (int tests = 0; tests < 2 && !done; tests++)
        if (MPI_Test(&network->receipt, &done, &status) != MPI_SUCCESS)
            return NULL;
    if (!done || !is_in_order(network, &status)) {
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
