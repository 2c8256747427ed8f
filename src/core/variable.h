/* Settings that come from the environment alone, such as credentials. */
#pragma once

/*
 * A copy of a variable without surrounding white space, since a secret that was read from a file
 * usually ends in a newline. NULL if that leaves nothing.
 */
char *variable_get(const char *name);
