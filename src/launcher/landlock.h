/* Landlock, for hosts that forbid namespaces. A failed step ends the process. */
#pragma once

#include "launcher/realm.h"

/* Ends the process, naming the remedy, if Landlock cannot keep the promises on this host. */
void landlock_require(const Realm *realm);
/*
 * Returns rules that allow reading what the layout would bind, and nothing else. If `scoped`, they
 * also keep signals among the processes that they bind.
 */
int landlock_rules(const Realm *realm, bool scoped);
void landlock_allow_reading(int rules_fd, int fd);
void landlock_allow_writing(int rules_fd, int dir_fd);
