#include "backend/chain.h"

#include "core/error.h"

Backend *chain_open(const Settings *settings, GError **error)
{
    if (settings->backends && g_strv_length(settings->backends) > 1) {
        error_set(error, ERROR_INVALID, "--backend names the local back end twice");
        return NULL;
    }
    return backend_open(settings->backends ? settings->backends[0] : "local", settings, error);
}
