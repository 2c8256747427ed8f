#include "local/network/resolver.h"

#include "core/error.h"
#include "local/network/dns.h"
#include "local/network/lookup.h"
#include "local/network/ports.h"

enum {
    /* A name that a program asks for again is looked up again after this long. */
    NAME_LIFETIME_US = 60 * G_USEC_PER_SEC,
    MADE_UP_NETWORK = 0x7f400000, /* 127.64.0.0/10 */
    MADE_UP_MASK = 0x003fffff,
};

/* The rule for the name, an exact one if there is one; or NULL. */
static const NetRule *find_rule(const GArray *rules, const char *name)
{
    const NetRule *found = NULL;

    for (guint i = 0; i < rules->len; i++) {
        const NetRule *rule = &g_array_index(rules, NetRule, i);

        if (net_rule_matches(rule, name) && (!found || rule->kind != NET_RULE_WILDCARD))
            found = rule;
    }
    return found;
}

static gboolean is_taken(const Gateway *self, const NetAddress *inside)
{
    for (guint i = 0; i < self->hosts->len; i++) {
        if (IN6_ARE_ADDR_EQUAL(&((Host *)self->hosts->pdata[i])->inside, inside))
            return TRUE;
    }
    return FALSE;
}

/* By the name, so that an address which a snapshot remembers does not lead to another host. */
static NetAddress make_up_address(const Gateway *self, const char *name)
{
    for (guint hash = g_str_hash(name);; hash++) {
        NetAddress address = net_address_from_ipv4(MADE_UP_NETWORK | (hash & MADE_UP_MASK));

        if (!is_taken(self, &address))
            return address;
    }
}

static gboolean has_public_address(const GArray *addresses)
{
    for (guint i = 0; i < addresses->len; i++) {
        if (net_address_is_public(&g_array_index(addresses, NetAddress, i)))
            return TRUE;
    }
    return FALSE;
}

static gboolean listen_for(Gateway *self, const Host *host, GError **error)
{
    const GArray *rules = self->network->rules;

    for (guint i = 0; i < rules->len; i++) {
        const NetRule *rule = &g_array_index(rules, NetRule, i);

        if (net_rule_matches(rule, host->name) && !port_open(self, host, rule, error))
            return FALSE;
    }
    return TRUE;
}

static DnsCode refuse(Gateway *self, const char *name, const char *why)
{
    gateway_note(self, TROUBLE_REFUSED, "%s is refused, because %s", name, why);
    return DNS_NO_SUCH_NAME;
}

static DnsCode fail(Gateway *self, const char *name, const GError *error)
{
    if (fiber_check(NULL))
        gateway_note(self, TROUBLE_FAILED, "cannot look up %s: %s", name, error->message);
    return error->code == ERROR_NOT_FOUND ? DNS_NO_SUCH_NAME : DNS_SERVER_FAILURE;
}

/* With DNS_OK, `*found` is the host, and its ports are listening. */
static DnsCode resolve(Gateway *self, const char *name, const Host **found)
{
    const NetRule *rule = find_rule(self->network->rules, name);
    Host *host = gateway_find_host(self, name);
    g_autoptr(GError) error = NULL;

    if (!rule)
        return refuse(self, name, "it is not an allowed host");
    if (!host &&
        (self->hosts->len >= GATEWAY_MAX_HOSTS || network_spare_sockets(self->network) <= 0))
        return refuse(self, name, "too many hosts are in use");
    if (!host || g_get_monotonic_time() - host->looked_up_us > NAME_LIFETIME_US) {
        gboolean is_exact = rule->kind != NET_RULE_WILDCARD;
        g_autoptr(GArray) addresses = lookup_addresses(self->network, name, is_exact, &error);

        if (!addresses)
            return fail(self, name, error);
        /* This only spares the program a connection: connection.c checks each address. */
        if (!is_exact && !has_public_address(addresses))
            return refuse(self, name, "its address is private");
        if (!host)
            host = gateway_add_host(self, name, make_up_address(self, name));
        g_array_unref(host->addresses);
        host->addresses = g_steal_pointer(&addresses);
        host->looked_up_us = g_get_monotonic_time();
    }
    if (!listen_for(self, host, &error))
        return fail(self, name, error);
    *found = host;
    return DNS_OK;
}

/* An allowed name has one IPv4 address here, and no other record. */
static void answer_query(Gateway *self)
{
    guint8 packet[DNS_MAX_BYTES];
    SocketAddress client;
    socklen_t client_size = sizeof client;
    ssize_t size = recvfrom(self->resolver_fd, packet, sizeof packet, 0, &client.any, &client_size);
    const Host *host = NULL;
    DnsQuery query;

    if (size < 0 || !dns_parse_query(packet, size, &query))
        return;
    DnsCode code = *query.name && query.wants_ipv4               ? resolve(self, query.name, &host)
                   : find_rule(self->network->rules, query.name) ? DNS_OK
                                                                 : DNS_NO_SUCH_NAME;

    if (fiber_check(NULL))
        sendto(self->resolver_fd, packet,
               dns_make_answer(packet, &query, code, host ? &host->inside : NULL), 0, &client.any,
               client_size);
}

/* Silent until the fiber is ready for another query. */
static void on_query(guint32 events, void *data)
{
    Gateway *self = data;

    watch_set_events(self->resolver_watch, 0);
    fiber_wake(self->fiber);
}

void resolver_serve(Gateway *self)
{
    self->resolver_watch = watch_new(self->resolver_fd, 0, on_query, self);
    while (fiber_check(NULL)) {
        watch_set_events(self->resolver_watch, EPOLLIN);
        fiber_wait();
        if (fiber_check(NULL))
            answer_query(self);
    }
}
