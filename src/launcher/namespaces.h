#pragma once

#include "launcher/realm.h"

/* Starts the realm in new namespaces, and returns its first process; or -1, having said why. */
pid_t namespaces_start(Realm *realm);
