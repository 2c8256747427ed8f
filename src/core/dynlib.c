#include "core/dynlib.h"

#include <dlfcn.h>

#include "core/error.h"

gboolean dynlib_load(const char *soname, const DynlibSymbol *symbols, gsize count, GError **error)
{
    void *library = dlopen(soname, RTLD_LAZY | RTLD_LOCAL);

    if (!library)
        return error_set(error, ERROR_FAILED, "cannot load %s: %s", soname, dlerror());
    for (gsize i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i].name);

        if (!function)
            return error_set(error, ERROR_FAILED, "%s has no %s", soname, symbols[i].name);
        memcpy(symbols[i].pointer, &function, sizeof function);
    }
    return TRUE;
}
