#include "api/dialects.h"

extern const Dialect native_dialect;
extern const Dialect operator_dialect;

const Dialect *const dialects[] = {
    &native_dialect,
    &operator_dialect,
    NULL,
};
