/*
 * What each libFuzzer target defines. To build and run one:
 *
 *     CC=clang meson setup build-fuzz -Dfuzz=true -Db_sanitize=address,undefined -Db_lundef=false
 *     ninja -C build-fuzz tests/fuzz/fuzz_extract
 *     build-fuzz/tests/fuzz/fuzz_extract -dict=tests/fuzz/extract.dict -max_total_time=60
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Aborts if the input breaks a promise of the code under test; otherwise returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
