#include "api/dialects.h"

extern const Dialect mcp_dialect;
extern const Dialect native_dialect;
extern const Dialect operator_dialect;

const Dialect *const dialects[] = {
    &native_dialect,
    &mcp_dialect,
    &operator_dialect,
    NULL,
};
