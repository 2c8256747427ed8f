/* What the parts of a gateway share: see gateway.h. */
#pragma once

#include "local/init.h"
#include "local/network/network.h"

enum {
    GATEWAY_MAX_CONNECTIONS = 128,
    GATEWAY_MAX_HOSTS = 256,
};

typedef struct {
    char *name;
    NetAddress inside; /* where the sandbox finds it */
    GArray *addresses; /* of NetAddress: where it really is */
    gint64 looked_up_us;
} Host;

/* A listener in the sandbox, which stands for one port of a host. */
typedef struct {
    Gateway *gateway;
    const Host *host;
    guint16 number;
    gboolean is_exact; /* a rule names this very host and port, so its address may be private */
    int fd;
    Watch *watch;
    Timer *retry;
} Port;

/* Its sandbox, its fiber and each of its connections hold a reference. */
struct Gateway {
    Network *network;
    Init *init; /* NULL once it is closed */
    char *id;
    Fiber *fiber; /* opens it, and then is its resolver; NULL after that */
    gboolean is_open;
    GError *failure; /* to open */
    Condition opened;

    int resolver_fd;
    Watch *resolver_watch;
    GPtrArray *hosts;
    GPtrArray *ports;
    GQueue connections; /* their fibers */

    char *trouble;
    guint troubles;
};

typedef enum {
    TROUBLE_REFUSED,
    TROUBLE_FAILED,
} Trouble;

Gateway *gateway_new(Init *init, Network *network, const char *id);
void gateway_unref(Gateway *gateway);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Gateway, gateway_unref)
/* Logs and counts it, and keeps it for the model. The text is a sentence without its full stop. */
void gateway_note(Gateway *gateway, Trouble kind, const char *format, ...) G_GNUC_PRINTF(3, 4);
Host *gateway_find_host(const Gateway *gateway, const char *name);
Host *gateway_add_host(Gateway *gateway, const char *name, NetAddress inside);
