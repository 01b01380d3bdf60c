#include "ft/mesh.h"

#include "core/base/job.h"
#include "core/rpc/collective.h"
#include "ft/notification.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CONNECT_S = 30,
    /* A host that stops answering is given up after this long. Its kernel answers for a process
     * that is slow or stopped. */
    SILENCE_S = 20,
    PROBE_S = 2
};

struct address {
    uint64_t secret; /* whoever connects must know it */
    struct sockaddr_in socket;
};

struct mesh {
    MPI_Comm comm;
    int rank, size, watchdog, listener;
    struct address *address; /* by rank */
};

/* Equal for processes that reach each other on the loopback interface. */
static uint64_t network(void)
{
    struct stat space = {0};
    stat("/proc/self/ns/net", &space);
    return core_hash(&space.st_ino, sizeof space.st_ino, core_boot_id());
}

static bool is_public(const struct sockaddr *address)
{
    return address && address->sa_family == AF_INET &&
           ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 != IN_LOOPBACKNET;
}

/* The address of the host's name or, if that is a loopback address, of its first interface. */
static in_addr_t public_address(void)
{
    struct addrinfo *named = NULL;
    in_addr_t wanted = INADDR_ANY;
    if (getaddrinfo(core_host_name(), NULL, &(struct addrinfo){.ai_family = AF_INET}, &named) ==
        0) {
        wanted = ((struct sockaddr_in *)named->ai_addr)->sin_addr.s_addr;
        freeaddrinfo(named);
    }
    in_addr_t best = htonl(INADDR_LOOPBACK);
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) != 0)
        return best;
    for (const struct ifaddrs *i = interfaces; i; i = i->ifa_next) {
        if (!(i->ifa_flags & IFF_UP) || !is_public(i->ifa_addr))
            continue;
        in_addr_t address = ((struct sockaddr_in *)i->ifa_addr)->sin_addr.s_addr;
        if (address == wanted || best == htonl(INADDR_LOOPBACK))
            best = address;
    }
    freeifaddrs(interfaces);
    return best;
}

static int fail(const struct mesh *mesh, const char *what)
{
    return core_fail(MPI_ERR_OTHER, "--survive: rank %d cannot %s: %s", mesh->rank, what,
                     strerror(errno));
}

static int start_listening(struct mesh *mesh, struct address *own, bool one_network)
{
    own->socket.sin_family = AF_INET;
    own->socket.sin_addr.s_addr = one_network ? htonl(INADDR_LOOPBACK) : public_address();
    socklen_t length = sizeof own->socket;
    mesh->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (mesh->listener < 0 || bind(mesh->listener, (struct sockaddr *)&own->socket, length) != 0 ||
        listen(mesh->listener, FT_MOST_LINKS) != 0 ||
        getsockname(mesh->listener, (struct sockaddr *)&own->socket, &length) != 0 ||
        getrandom(&own->secret, sizeof own->secret, 0) != sizeof own->secret)
        return fail(mesh, "listen for its neighbours");
    return MPI_SUCCESS;
}

static void tune(int link)
{
    static const int options[][3] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},
        {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, PROBE_S},
        {IPPROTO_TCP, TCP_KEEPINTVL, PROBE_S},
        {IPPROTO_TCP, TCP_USER_TIMEOUT, SILENCE_S * 1000},
    };
    for (size_t i = 0; i < CORE_COUNT(options); i++)
        setsockopt(link, options[i][0], options[i][1], &options[i][2], sizeof(int));
}

static bool hand_over(const struct mesh *mesh, int link, int rank)
{
    return ft_notification_send(mesh->watchdog, (struct ft_notification){FT_LINK, rank, 0}, link);
}

static int link_to(const struct mesh *mesh, int rank)
{
    const struct address *peer = &mesh->address[rank];
    int link = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (link < 0)
        return fail(mesh, "make a socket");
    tune(link);
    int error = MPI_SUCCESS;
    struct ft_notification hello = {FT_HELLO, mesh->rank, peer->secret};
    if (connect(link, (const struct sockaddr *)&peer->socket, sizeof peer->socket) != 0 ||
        !ft_notification_send(link, hello, -1) || !hand_over(mesh, link, rank))
        error = fail(mesh, "connect to a neighbour by TCP");
    close(link);
    return error;
}

static bool is_readable(int socket, int seconds)
{
    errno = ETIMEDOUT;
    return poll(&(struct pollfd){socket, POLLIN, 0}, 1, seconds * 1000) > 0;
}

/* Takes one connection from a neighbour, and turns strangers away. */
static int accept_link(const struct mesh *mesh)
{
    for (bool linked = false; !linked;) {
        int link = is_readable(mesh->listener, CONNECT_S) ? accept(mesh->listener, NULL, NULL) : -1;
        if (link < 0)
            return fail(mesh, "accept a neighbour's connection");
        tune(link);
        struct ft_notification hello;
        linked = is_readable(link, CONNECT_S) &&
                 recv(link, &hello, sizeof hello, MSG_DONTWAIT) == sizeof hello &&
                 hello.value == mesh->address[mesh->rank].secret &&
                 hand_over(mesh, link, hello.rank);
        close(link);
    }
    return MPI_SUCCESS;
}

static int make_links(struct mesh *mesh)
{
    bool one_network = core_all_equal(mesh->comm, network());
    struct address own = {0};
    int error = core_agree(mesh->comm, start_listening(mesh, &own, one_network));
    if (error)
        return error;
    PMPI_Allgather(&own, sizeof own, MPI_BYTE, mesh->address, sizeof own, MPI_BYTE, mesh->comm);

    struct ft_notification hello = {FT_HELLO, mesh->rank, (uint64_t)mesh->size};
    error = ft_notification_send(mesh->watchdog, hello, -1) ? MPI_SUCCESS
                                                            : fail(mesh, "reach its watchdog");
    for (int64_t step = 1; step < mesh->size && error == MPI_SUCCESS; step *= 2)
        error = link_to(mesh, (int)((mesh->rank + step) % mesh->size));
    error = core_agree(mesh->comm, error);
    for (int64_t step = 1; step < mesh->size && error == MPI_SUCCESS; step *= 2)
        error = accept_link(mesh);
    return core_agree(mesh->comm, error);
}

int ft_mesh_join(MPI_Comm comm, int watchdog)
{
    struct mesh mesh = {.comm = comm, .watchdog = watchdog, .listener = -1};
    PMPI_Comm_rank(comm, &mesh.rank);
    PMPI_Comm_size(comm, &mesh.size);
    mesh.address = calloc((size_t)mesh.size, sizeof *mesh.address);
    int error = core_agree(comm, mesh.address ? MPI_SUCCESS : core_fail_memory());
    if (error == MPI_SUCCESS)
        error = make_links(&mesh);
    if (mesh.listener >= 0)
        close(mesh.listener);
    free(mesh.address);
    return error;
}
