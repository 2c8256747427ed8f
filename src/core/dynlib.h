/*
 * Libraries that are loaded on first use. Linking libcurl and libmicrohttpd would add some forty
 * shared objects, and several milliseconds, to every `cinderbox run`.
 *
 *     #define CURL_FUNCTIONS(X) X(curl_easy_init) X(curl_easy_cleanup)
 *     DYNLIB_DEFINE(libcurl, "libcurl.so.4", CURL_FUNCTIONS)
 *
 * defines `gboolean libcurl_load(GError **)`, after which `libcurl.curl_easy_init()` works.
 */
#pragma once

#include <glib.h>

typedef struct {
    const char *name;
    void *pointer; /* to the function pointer to fill */
} DynlibSymbol;

gboolean dynlib_load(const char *soname, const DynlibSymbol *symbols, gsize count, GError **error);

#define DYNLIB_MEMBER(function) __typeof__(function) *function;
#define DYNLIB_SYMBOL(function) { #function, &table->function },
#define DYNLIB_DEFINE(library, soname, FUNCTIONS)                          \
    static struct {                                                        \
        FUNCTIONS(DYNLIB_MEMBER)                                           \
    } library;                                                             \
    static gboolean library##_load(GError **error)                         \
    {                                                                      \
        __typeof__(library) *table = &library;                             \
        const DynlibSymbol symbols[] = { FUNCTIONS(DYNLIB_SYMBOL) };       \
        return dynlib_load(soname, symbols, G_N_ELEMENTS(symbols), error); \
    }
