#include "backend/backend.h"

#include "backend/local.h"
#include "core/error.h"

Backend *backend_open(const char *spec, const Settings *settings, GError **error)
{
    if (g_str_equal(spec, "local"))
        return local_open(settings, error);
    error_set(error, ERROR_INVALID, "--backend takes local");
    return NULL;
}
