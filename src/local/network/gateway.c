#include "local/network/gateway.h"

#include "base/fd.h"
#include "core/error.h"
#include "local/network/dns.h"
#include "local/network/ports.h"
#include "local/network/resolver.h"

/* A program asks no resolver for an address, nor for `localhost`, so those cannot wait for one. */
static gboolean listen_without_lookup(Gateway *self, const NetRule *rule, GError **error)
{
    gboolean is_localhost = g_str_equal(rule->host, "localhost");

    if (rule->kind != NET_RULE_ADDRESS && !is_localhost)
        return TRUE;
    Host *host = gateway_find_host(self, rule->host);

    if (!host) {
        host =
            gateway_add_host(self, rule->host,
                             is_localhost ? net_address_from_ipv4(INADDR_LOOPBACK) : rule->address);
        g_array_append_val(host->addresses, host->inside);
        if (is_localhost)
            g_array_append_vals(host->addresses, &in6addr_loopback, 1);
    }
    return port_open(self, host, rule, error);
}

static gboolean open_sockets(Gateway *self, GError **error)
{
    const GArray *rules = self->network->rules;
    NetAddress resolver;

    net_address_parse(GATEWAY_RESOLVER, &resolver);
    if ((self->resolver_fd = port_open_socket(self, &resolver, DNS_PORT, TRUE, error)) < 0)
        return FALSE;
    for (guint i = 0; i < rules->len; i++) {
        if (!listen_without_lookup(self, &g_array_index(rules, NetRule, i), error))
            return FALSE;
    }
    return TRUE;
}

static void gateway_main(void *data)
{
    g_autoptr(Gateway) self = data;

    self->is_open = open_sockets(self, &self->failure);
    condition_signal(&self->opened);
    if (self->is_open)
        resolver_serve(self);
    self->fiber = NULL;
}

gboolean gateway_open(Init *init, Network *network, const char *id, GError **error)
{
    if (sandbox_has(&init->terms, GUEST_LANDLOCK))
        return error_set(error, ERROR_FAILED,
                         "--allow-net needs namespaces, and this host allows only Landlock; see "
                         "'cinderbox doctor'");
    if (init->state != INIT_READY)
        return error_set(error, ERROR_FAILED, "its init has died");
    if (!init->gateway) {
        init->gateway = gateway_new(init, network, id);
        init->gateway->fiber = fiber_start(gateway_main, g_rc_box_acquire(init->gateway));
    }
    g_autoptr(Gateway) self = g_rc_box_acquire(init->gateway);

    while (!self->is_open && !self->failure)
        condition_wait(&self->opened);
    return self->is_open ||
           error_set(error, ERROR_FAILED, "--allow-net: %s", self->failure->message);
}

void gateway_close(Gateway *self)
{
    if (!self)
        return;
    for (guint i = 0; i < self->ports->len; i++)
        port_close(self->ports->pdata[i]);
    g_clear_pointer(&self->resolver_watch, watch_free);
    fd_close(&self->resolver_fd);
    if (self->fiber)
        fiber_cancel(self->fiber);
    for (GList *link = self->connections.head; link; link = link->next)
        fiber_cancel(link->data);
    self->init = NULL;
    gateway_unref(self);
}

char *gateway_take_trouble(Gateway *self)
{
    return g_steal_pointer(&self->trouble);
}
