/* What each libFuzzer target defines. scripts/fuzz builds and runs them. */
#pragma once

#include <glib.h>
#include <stddef.h>
#include <stdint.h>

/* Aborts if the input breaks a promise of the code under test; otherwise returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/*
 * Replaces GLib's, which drops its table on purpose each time that 2,048 more names have made it
 * grow. LeakSanitizer would report that at the end of a long run.
 */
const char *g_intern_string(const char *text)
{
    static GStringChunk *names;

    names = names ?: g_string_chunk_new(4096);
    return text ? g_string_chunk_insert_const(names, text) : NULL;
}
