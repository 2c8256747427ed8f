#include "local/network/ports.h"

#include "base/fd.h"
#include "core/error.h"
#include "local/network/connection.h"

enum {
    ACCEPT_AGAIN_MS = 100,
};

int port_open_socket(Gateway *self, const NetAddress *address, guint16 port, gboolean is_udp,
                     GError **error)
{
    Endpoint endpoint = { .port = port, .is_udp = is_udp };

    memcpy(endpoint.address, address, sizeof endpoint.address);
    auto_fd int fd = fiber_check(NULL) ? init_await_listener(self->init, &endpoint) : -1;

    if (fiber_check(error) && fd < 0)
        error_from_errno(error, errno, "cannot listen on port %u of the sandbox", port);
    return fiber_check(NULL) ? fd_steal(&fd) : -1;
}

static void resume_accepting(void *data)
{
    watch_set_events(((Port *)data)->watch, EPOLLIN);
}

static void on_connection(guint32 events, void *data)
{
    Port *port = data;

    if (connection_accept(port) || errno == EAGAIN || errno == ECONNABORTED)
        return;
    /* We are out of descriptors or memory, and the socket stays readable. */
    watch_set_events(port->watch, 0);
    timer_start(port->retry, ACCEPT_AGAIN_MS);
}

static Port *find_port(const Gateway *self, const NetAddress *inside, guint16 number)
{
    for (guint i = 0; i < self->ports->len; i++) {
        Port *port = self->ports->pdata[i];

        if (port->number == number && IN6_ARE_ADDR_EQUAL(&port->host->inside, inside))
            return port;
    }
    return NULL;
}

gboolean port_open(Gateway *self, const Host *host, const NetRule *rule, GError **error)
{
    Port *port = find_port(self, &host->inside, rule->port);

    if (!port) {
        int fd = port_open_socket(self, &host->inside, rule->port, FALSE, error);

        if (fd < 0)
            return FALSE;
        port = g_new(Port, 1);
        *port = (Port){ self, host, rule->port, FALSE, fd };
        port->watch = watch_new(fd, EPOLLIN, on_connection, port);
        port->retry = timer_new(resume_accepting, port);
        g_ptr_array_add(self->ports, port);
        network_count_sockets(self->network, +1);
    }
    /* `localhost` shares its listener with a rule for 127.0.0.1, and leads to ::1 as well. */
    if (rule->kind == NET_RULE_NAME)
        port->host = host;
    port->is_exact |= rule->kind != NET_RULE_WILDCARD;
    return TRUE;
}

/* A program may have connected, written and exited before the loop came round. */
void port_close(Port *port)
{
    for (int i = 0; i < GATEWAY_MAX_CONNECTIONS && connection_accept(port); i++)
        continue;
    watch_free(port->watch);
    timer_free(port->retry);
    fd_close(&port->fd);
    network_count_sockets(port->gateway->network, -1);
}
