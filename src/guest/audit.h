#pragma once

/*
 * Ends the template if its forks would share a live kernel object: it must have one thread, only
 * the descriptors that it started with, and no shared mapping that is or could become writable.
 */
void audit_template(void);
