#include "core/variable.h"

#include <glib.h>

char *variable_get(const char *name)
{
    g_autofree char *value = g_strstrip(g_strdup(g_getenv(name) ?: ""));

    return *value ? g_steal_pointer(&value) : NULL;
}
