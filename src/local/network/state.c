#include "local/network/state.h"

#include "core/log.h"

enum {
    MAX_LOGGED_TROUBLES = 100,
};

void gateway_note(Gateway *self, Trouble kind, const char *format, ...)
{
    gboolean is_refusal = kind == TROUBLE_REFUSED;
    va_list args;

    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);

    g_free(self->trouble);
    self->trouble = is_refusal
                        ? g_strdup_printf("cinderbox: %s. %s.\n", text, self->network->description)
                        : g_strdup_printf("cinderbox: %s.\n", text);
    self->network->counts.refused += is_refusal;
    self->network->counts.failed += !is_refusal;
    if (++self->troubles <= MAX_LOGGED_TROUBLES)
        log_event(LOG_INFO, self->id, is_refusal ? "net_refused" : "net_failed", "%s", text);
}

Host *gateway_find_host(const Gateway *self, const char *name)
{
    for (guint i = 0; i < self->hosts->len; i++) {
        Host *host = self->hosts->pdata[i];

        if (g_str_equal(host->name, name))
            return host;
    }
    return NULL;
}

Host *gateway_add_host(Gateway *self, const char *name, NetAddress inside)
{
    Host host = { g_strdup(name), inside, g_array_new(FALSE, FALSE, sizeof(NetAddress)) };

    g_ptr_array_add(self->hosts, g_memdup2(&host, sizeof host));
    return self->hosts->pdata[self->hosts->len - 1];
}

static void host_free(void *data)
{
    g_autofree Host *host = data;

    g_free(host->name);
    g_array_unref(host->addresses);
}

Gateway *gateway_new(Init *init, Network *network, const char *id)
{
    Gateway gateway = { network,
                        init,
                        g_strdup(id),
                        .resolver_fd = -1,
                        .hosts = g_ptr_array_new_with_free_func(host_free),
                        .ports = g_ptr_array_new_with_free_func(g_free) };

    network->gateways++;
    return g_rc_box_dup(sizeof gateway, &gateway);
}

static void gateway_clear(void *data)
{
    Gateway *self = data;

    self->network->gateways--;
    g_free(self->id);
    g_clear_error(&self->failure);
    g_ptr_array_unref(self->hosts);
    g_ptr_array_unref(self->ports);
    g_free(self->trouble);
}

void gateway_unref(Gateway *self)
{
    g_rc_box_release_full(self, gateway_clear);
}
